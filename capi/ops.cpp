// The C ABI for the ops.

#include "capi/bridge.hpp"

#include <kfuse/detail/op_lists.hpp>

using namespace kfuse;
using namespace kfuse::capi;

namespace {

Axes axes_from(const int64_t* axes, size_t count) {
  return count == KFUSE_ALL_AXES ? Axes::all() : Axes(dims_from(axes, count));
}
KeepDims keep_from(bool keep) { return keep ? KeepDims::yes : KeepDims::no; }

template <class T>
std::optional<T> maybe(const T* pointer) {
  return pointer != nullptr ? std::optional(*pointer) : std::nullopt;
}
std::optional<Tensor> maybe(const kfuse_tensor* tensor) {
  return tensor != nullptr ? std::optional(tensor->value) : std::nullopt;
}
std::optional<Operand> maybe(const kfuse_operand& operand) {
  return operand.kind != KFUSE_OPERAND_NONE ? std::optional(from(operand)) : std::nullopt;
}

std::vector<Slice> slices_from(const kfuse_range* ranges, size_t count) {
  std::vector<Slice> slices;
  if (count > max_rank)
    ir::fail(ErrorCode::invalid_shape, "{} ranges were given, and the most is 8", count);
  for (const kfuse_range& range : list(ranges, count, "the list of ranges"))
    slices.push_back({range.start, range.stop, range.step});
  return slices;
}

/// A list with a number for each axis of an image, or null.
Dims for_image(const kfuse_tensor* x, const int64_t* numbers, const Dims& usual) {
  return numbers != nullptr && from(x).ndim() > 2 ? dims_from(numbers, from(x).ndim() - 2) : usual;
}

ConvOptions conv_options(const kfuse_tensor* x, const kfuse_tensor* bias, const int64_t* stride,
                         const int64_t* padding, const int64_t* padding_after,
                         const int64_t* dilation, int64_t groups) {
  const Dims before = for_image(x, padding, 0);
  return {maybe(bias),
          for_image(x, stride, 1),
          before,
          for_image(x, padding_after, before),
          for_image(x, dilation, 1),
          groups};
}

Packing packing_from(bool halves) { return halves ? Packing::halves : Packing::pairs; }

SortOrder order_from(bool descending) {
  return descending ? SortOrder::descending : SortOrder::ascending;
}

}  // namespace

#define KFUSE_RETURN(expression) return produce_tensor(__func__, out, [&] { return expression; })

#define KFUSE_UNARY(name, ...)                                           \
  kfuse_status kfuse_##name(const kfuse_tensor* x, kfuse_tensor** out) { \
    KFUSE_RETURN(kfuse::name(from(x)));                                  \
  }
#define KFUSE_BINARY(name, ...)                                                     \
  kfuse_status kfuse_##name(kfuse_operand a, kfuse_operand b, kfuse_tensor** out) { \
    KFUSE_RETURN(kfuse::name(from(a), from(b)));                                    \
  }
#define KFUSE_REDUCTION(name, ...)                                                    \
  kfuse_status kfuse_##name(const kfuse_tensor* x, const int64_t* axes, size_t count, \
                            bool keepdims, kfuse_tensor** out) {                      \
    KFUSE_RETURN(kfuse::name(from(x), axes_from(axes, count), keep_from(keepdims)));  \
  }

// The header's parameter hides the C++ constant of that name, which is not wanted here.
#pragma GCC diagnostic ignored "-Wshadow"

KFUSE_UNARY_OPS(KFUSE_UNARY)
KFUSE_BINARY_OPS(KFUSE_BINARY)
KFUSE_REDUCTION_OPS(KFUSE_REDUCTION)

kfuse_status kfuse_clip(const kfuse_tensor* x, kfuse_operand min, kfuse_operand max,
                        kfuse_tensor** out) {
  KFUSE_RETURN(clip(from(x), maybe(min), maybe(max)));
}

kfuse_status kfuse_where(const kfuse_tensor* condition, kfuse_operand a, kfuse_operand b,
                         kfuse_tensor** out) {
  KFUSE_RETURN(where(from(condition), from(a), from(b)));
}

kfuse_status kfuse_stop_gradient(const kfuse_tensor* x, kfuse_tensor** out) {
  KFUSE_RETURN(stop_gradient(from(x)));
}

kfuse_status kfuse_astype(const kfuse_tensor* x, kfuse_dtype dtype, kfuse_tensor** out) {
  KFUSE_RETURN(astype(from(x), dtype_from(dtype)));
}

kfuse_status kfuse_gelu(const kfuse_tensor* x, kfuse_approximate approximate, kfuse_tensor** out) {
  KFUSE_RETURN(gelu(from(x), enum_from(approximate, Approximate::tanh, "approximation")));
}

kfuse_status kfuse_var(const kfuse_tensor* x, const int64_t* axes, size_t count, bool keepdims,
                       double correction, kfuse_tensor** out) {
  KFUSE_RETURN(var(from(x), axes_from(axes, count), keep_from(keepdims), correction));
}

kfuse_status kfuse_argmax(const kfuse_tensor* x, const int64_t* axis, bool keepdims,
                          kfuse_tensor** out) {
  KFUSE_RETURN(argmax(from(x), maybe(axis), keep_from(keepdims)));
}

kfuse_status kfuse_argmin(const kfuse_tensor* x, const int64_t* axis, bool keepdims,
                          kfuse_tensor** out) {
  KFUSE_RETURN(argmin(from(x), maybe(axis), keep_from(keepdims)));
}

kfuse_status kfuse_softmax(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out) {
  KFUSE_RETURN(softmax(from(x), axis));
}

kfuse_status kfuse_log_softmax(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out) {
  KFUSE_RETURN(log_softmax(from(x), axis));
}

kfuse_status kfuse_layer_norm(const kfuse_tensor* x, const kfuse_tensor* weight,
                              const kfuse_tensor* bias, double eps, kfuse_tensor** out) {
  KFUSE_RETURN(layer_norm(from(x), maybe(weight), maybe(bias), eps));
}

kfuse_status kfuse_rms_norm(const kfuse_tensor* x, const kfuse_tensor* weight, double eps,
                            kfuse_tensor** out) {
  KFUSE_RETURN(rms_norm(from(x), maybe(weight), eps));
}

kfuse_status kfuse_reshape(const kfuse_tensor* x, const int64_t* shape, size_t ndim,
                           kfuse_tensor** out) {
  KFUSE_RETURN(reshape(from(x), dims_from(shape, ndim)));
}

kfuse_status kfuse_broadcast_to(const kfuse_tensor* x, const int64_t* shape, size_t ndim,
                                kfuse_tensor** out) {
  KFUSE_RETURN(broadcast_to(from(x), dims_from(shape, ndim)));
}

kfuse_status kfuse_permute_dims(const kfuse_tensor* x, const int64_t* axes, size_t count,
                                kfuse_tensor** out) {
  KFUSE_RETURN(permute_dims(from(x), dims_from(axes, count)));
}

kfuse_status kfuse_squeeze(const kfuse_tensor* x, const int64_t* axes, size_t count,
                           kfuse_tensor** out) {
  KFUSE_RETURN(squeeze(from(x), axes_from(axes, count)));
}

kfuse_status kfuse_flip(const kfuse_tensor* x, const int64_t* axes, size_t count,
                        kfuse_tensor** out) {
  KFUSE_RETURN(flip(from(x), axes_from(axes, count)));
}

kfuse_status kfuse_matrix_transpose(const kfuse_tensor* x, kfuse_tensor** out) {
  KFUSE_RETURN(matrix_transpose(from(x)));
}

kfuse_status kfuse_expand_dims(const kfuse_tensor* x, int64_t axis, kfuse_tensor** out) {
  KFUSE_RETURN(expand_dims(from(x), axis));
}

kfuse_status kfuse_slice(const kfuse_tensor* x, const kfuse_range* ranges, size_t count,
                         kfuse_tensor** out) {
  KFUSE_RETURN(slice(from(x), slices_from(ranges, count)));
}

kfuse_status kfuse_slice_update(const kfuse_tensor* x, const kfuse_range* ranges, size_t count,
                                kfuse_operand update, kfuse_tensor** out) {
  KFUSE_RETURN(slice_update(from(x), slices_from(ranges, count), from(update)));
}

kfuse_status kfuse_concat(kfuse_tensor* const* tensors, size_t count, int64_t axis,
                          kfuse_tensor** out) {
  KFUSE_RETURN(concat(tensors_from(tensors, count), axis));
}

kfuse_status kfuse_stack(kfuse_tensor* const* tensors, size_t count, int64_t axis,
                         kfuse_tensor** out) {
  KFUSE_RETURN(stack(tensors_from(tensors, count), axis));
}

kfuse_status kfuse_take(const kfuse_tensor* x, const kfuse_tensor* indices, int64_t axis,
                        kfuse_tensor** out) {
  KFUSE_RETURN(take(from(x), from(indices), axis));
}

kfuse_status kfuse_take_along_axis(const kfuse_tensor* x, const kfuse_tensor* indices, int64_t axis,
                                   kfuse_tensor** out) {
  KFUSE_RETURN(take_along_axis(from(x), from(indices), axis));
}

kfuse_status kfuse_sliding_window(const kfuse_tensor* x, int64_t size, int64_t axis, int64_t step,
                                  kfuse_tensor** out) {
  KFUSE_RETURN(sliding_window(from(x), size, axis, step));
}

kfuse_status kfuse_repeat(const kfuse_tensor* x, int64_t count, int64_t axis, kfuse_tensor** out) {
  KFUSE_RETURN(repeat(from(x), count, axis));
}

kfuse_status kfuse_tile(const kfuse_tensor* x, const int64_t* counts, size_t ndim,
                        kfuse_tensor** out) {
  KFUSE_RETURN(tile(from(x), dims_from(counts, ndim)));
}

kfuse_status kfuse_roll(const kfuse_tensor* x, int64_t shift, int64_t axis, kfuse_tensor** out) {
  KFUSE_RETURN(roll(from(x), shift, axis));
}

kfuse_status kfuse_pad(const kfuse_tensor* x, const int64_t* before, const int64_t* after,
                       size_t ndim, kfuse_pad_mode mode, kfuse_operand value, kfuse_tensor** out) {
  KFUSE_RETURN(pad(from(x), dims_from(before, ndim), dims_from(after, ndim),
                   enum_from(mode, PadMode::wrap, "mode of padding"),
                   value.kind == KFUSE_OPERAND_NONE ? Scalar(0) : scalar_from(value)));
}

#define KFUSE_SCAN(name)                                                                          \
  kfuse_status kfuse_##name(const kfuse_tensor* x, int64_t axis, bool backward,                   \
                            kfuse_tensor** out) {                                                 \
    KFUSE_RETURN(                                                                                 \
        kfuse::name(from(x), axis, backward ? ScanDirection::backward : ScanDirection::forward)); \
  }
#define KFUSE_SCATTER(name)                                                           \
  kfuse_status kfuse_##name(const kfuse_tensor* x, const kfuse_tensor* indices,       \
                            kfuse_operand values, int64_t axis, kfuse_tensor** out) { \
    KFUSE_RETURN(kfuse::name(from(x), from(indices), from(values), axis));            \
  }
#define KFUSE_RANDOM(name)                                                              \
  kfuse_status kfuse_##name(const kfuse_tensor* key, const int64_t* shape, size_t ndim, \
                            kfuse_dtype dtype, kfuse_tensor** out) {                    \
    KFUSE_RETURN(kfuse::name(from(key), dims_from(shape, ndim), dtype_from(dtype)));    \
  }

KFUSE_SCAN(cumulative_sum)
KFUSE_SCAN(cumulative_prod)
KFUSE_SCATTER(scatter)
KFUSE_SCATTER(scatter_add)
KFUSE_SCATTER(index_put)
KFUSE_SCATTER(index_add)
KFUSE_RANDOM(random_uniform)
KFUSE_RANDOM(random_normal)

kfuse_status kfuse_matmul(const kfuse_tensor* a, const kfuse_tensor* b, kfuse_tensor** out) {
  KFUSE_RETURN(matmul(from(a), from(b)));
}

kfuse_status kfuse_conv(const kfuse_tensor* x, const kfuse_tensor* weight, const kfuse_tensor* bias,
                        const int64_t* stride, const int64_t* padding, const int64_t* padding_after,
                        const int64_t* dilation, int64_t groups, kfuse_tensor** out) {
  KFUSE_RETURN(conv(from(x), from(weight),
                    conv_options(x, bias, stride, padding, padding_after, dilation, groups)));
}

kfuse_status kfuse_conv_transpose(const kfuse_tensor* x, const kfuse_tensor* weight,
                                  const kfuse_tensor* bias, const int64_t* stride,
                                  const int64_t* padding, const int64_t* padding_after,
                                  const int64_t* dilation, int64_t groups,
                                  const int64_t* output_padding, kfuse_tensor** out) {
  KFUSE_RETURN(
      conv_transpose(from(x), from(weight),
                     conv_options(x, bias, stride, padding, padding_after, dilation, groups),
                     for_image(x, output_padding, 0)));
}

kfuse_status kfuse_quantize(const kfuse_tensor* x, int32_t bits, int64_t group_size, bool halves,
                            kfuse_tensor** out) {
  return guard(__func__, [&] {
    fill_results(out, 2, [&] {
      const Quantized made =
          quantize(from(x), bits, group_size != 0 ? std::optional(group_size) : std::nullopt,
                   packing_from(halves));
      return std::vector{made.values, made.scales};
    });
  });
}

kfuse_status kfuse_dequantize(const kfuse_tensor* values, const kfuse_tensor* scales,
                              const kfuse_tensor* offsets, int32_t bits, bool halves,
                              kfuse_tensor** out) {
  KFUSE_RETURN(
      dequantize({from(values), from(scales), maybe(offsets), bits, packing_from(halves)}));
}

kfuse_status kfuse_quantized_matmul(const kfuse_tensor* x, const kfuse_tensor* values,
                                    const kfuse_tensor* scales, const kfuse_tensor* offsets,
                                    int32_t bits, bool halves, kfuse_tensor** out) {
  KFUSE_RETURN(quantized_matmul(
      from(x), {from(values), from(scales), maybe(offsets), bits, packing_from(halves)}));
}

kfuse_status kfuse_attention(const kfuse_tensor* q, const kfuse_tensor* k, const kfuse_tensor* v,
                             const kfuse_tensor* mask, bool causal, const double* scale,
                             kfuse_tensor** out) {
  KFUSE_RETURN(attention(from(q), from(k), from(v), maybe(mask),
                         causal ? kfuse::Causal::yes : kfuse::Causal::no,
                         scale != nullptr ? std::optional(*scale) : std::nullopt));
}

kfuse_status kfuse_sort(const kfuse_tensor* x, int64_t axis, bool descending, kfuse_tensor** out) {
  KFUSE_RETURN(kfuse::sort(from(x), axis, order_from(descending)));
}

kfuse_status kfuse_argsort(const kfuse_tensor* x, int64_t axis, bool descending,
                           kfuse_tensor** out) {
  KFUSE_RETURN(argsort(from(x), axis, order_from(descending)));
}

kfuse_status kfuse_top_k(const kfuse_tensor* x, int64_t k, int64_t axis, bool largest,
                         kfuse_tensor** out) {
  return guard(__func__, [&] {
    fill_results(out, 2, [&] {
      const TopK top = top_k(from(x), k, axis, order_from(largest));
      return std::vector{top.values, top.indices};
    });
  });
}
