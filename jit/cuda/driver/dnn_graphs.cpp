#include "jit/cuda/driver/dnn_graphs.hpp"

namespace kfuse::jit::cuda::dnn {
namespace {

constexpr int cross_correlation = 1;
constexpr int add_mode = 0;
constexpr int at_least_mode = 303;
constexpr std::size_t first_with_masked_attention = 92100;

/// Its kind of descriptor, and the attribute for alpha. Those for beta and the geometry follow.
struct Operation {
  int kind;
  int alpha;
  std::array<int, 3> tensors;
};
constexpr std::array<Operation, 3> convolution_operations = {
    {{10, 700, {704, 703, 705}}, {12, 706, {710, 709, 711}}, {11, 712, {716, 715, 717}}}};

int code_of(DType dtype) {
  return dtype == DType::float32   ? 0
         : dtype == DType::float64 ? 1
         : dtype == DType::float16 ? 2
                                   : 9;
}

Convolution::Tensor row_major(std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) {
  return {{a, b, c, d}, {b * c * d, c * d, d, 1}};
}

}  // namespace

Descriptor Graph::make(int kind) {
  Descriptor made(library_, kind);
  descriptors.push_back(made.held);
  return made;
}

Descriptor Graph::add_tensor(DType dtype, const Convolution::Tensor& layout, Lies where) {
  return make(tensor)
      .set(data_type, of_dtype, code_of(dtype))
      .set(dimensions, of_int64, layout.extents)
      .set(strides, of_int64, layout.strides)
      .set(unique_id, of_int64, where == Lies::nowhere ? ++latest_virtual_id_ : ++tensor_count)
      .set(byte_alignment, of_int64, Convolution::alignment)
      .set(is_virtual, of_bool, where == Lies::nowhere)
      .set(is_by_value, of_bool, where == Lies::on_host)
      .finish();
}

std::optional<Descriptor> Graph::graph_of(std::span<const Descriptor> operations) {
  std::vector<Handle> handles;
  for (const Descriptor& each : operations) {
    if (!each.try_to_finish()) return std::nullopt;
    handles.push_back(each.held.get());
  }
  Descriptor graph = make(operation_graph).set(graph_operations, of_descriptor, handles);
  if (handle_ != nullptr) graph.set(graph_handle, of_handle, handle_);
  return graph.try_to_finish() ? std::optional(graph) : std::nullopt;
}

Graph::Graph(const Functions& library, Handle handle, const Convolution& convolution)
    : may_use_tensor_cores(convolution.dtype != DType::float32),
      library_(library),
      handle_(handle) {
  const DType dtype = convolution.dtype;
  const Convolution::Tensor& result = convolution.tensors[2];
  const Descriptor x = add_tensor(dtype, convolution.tensors[0], Lies::on_device);
  const Descriptor w = add_tensor(dtype, convolution.tensors[1], Lies::on_device);
  const Descriptor y = add_tensor(dtype, result, Lies::on_device);
  // It has the result's dtype, so that it is rounded before the bias is added.
  const Descriptor sums = convolution.has_bias ? add_tensor(dtype, result, Lies::nowhere) : y;
  const Operation& names = convolution_operations[static_cast<std::size_t>(convolution.kind)];
  const Descriptor geometry =
      make(dnn::convolution)
          .set(compute_type, of_dtype, code_of(dtype == DType::float64 ? dtype : DType::float32))
          .set(mode, of_mode, cross_correlation)
          .set(spatial_dimensions, of_int64, std::int64_t{std::ssize(convolution.strides)})
          .set(pre_paddings, of_int64, convolution.before)
          .set(post_paddings, of_int64, convolution.after)
          .set(dilations, of_int64, convolution.dilations)
          .set(filter_strides, of_int64, convolution.strides)
          .finish();
  std::vector<Descriptor> operations;
  operations.push_back(make(names.kind)
                           .set(names.tensors[0], x)
                           .set(names.tensors[1], w)
                           .set(names.tensors[2], sums)
                           .set(names.alpha, of_double, 1.0)
                           .set(names.alpha + 1, of_double, 0.0)
                           .set(names.alpha + 2, geometry));
  if (convolution.has_bias) {
    Convolution::Tensor bias{std::vector<std::int64_t>(result.extents.size(), 1),
                             std::vector(result.extents.size(), result.extents[1])};
    std::swap(bias.extents[1], bias.strides[1]);
    const Descriptor addition = make(pointwise)
                                    .set(pointwise_mode, of_pointwise_mode, add_mode)
                                    .set(pointwise_type, of_dtype, code_of(DType::float32))
                                    .finish();
    operations.push_back(make(pointwise_operation)
                             .set(pointwise_function, addition)
                             .set(pointwise_x, sums)
                             .set(pointwise_b, add_tensor(dtype, bias, Lies::on_device))
                             .set(pointwise_y, y));
  }
  if (const std::optional<Descriptor> graph = graph_of(operations)) whole.emplace(*graph);
}

Graph::Graph(const Functions& library, Handle handle, const Attention& attention)
    : library_(library), handle_(handle) {
  if (library.version() < first_with_masked_attention) return;
  const auto& [dtype, batch, heads, key_heads, queries, keys, width, value_width, is_causal] =
      attention;
  Descriptor operation = make(attention_operation);
  for (int attribute = attention_q;
       const Convolution::Tensor& layout :
       {row_major(batch, heads, queries, width), row_major(batch, key_heads, keys, width),
        row_major(batch, key_heads, keys, value_width),
        row_major(batch, heads, queries, value_width)})
    operation.set(attribute++, add_tensor(dtype, layout, Lies::on_device));
  const auto number = [&] {
    return add_tensor(DType::float32, row_major(1, 1, 1, 1), Lies::on_host);
  };
  operation.set(attention_scale, number());
  if (is_causal) {
    const Convolution::Tensor scores = row_major(batch, heads, queries, keys);
    Descriptor mask = make(band_mask_operation)
                          .set(band_fill, number())
                          .set(band_comparison, of_pointwise_mode, at_least_mode);
    for (const auto& [role, end] : {std::pair(band_x, subgraph_input), {band_y, subgraph_output}}) {
      mask.set(role, add_tensor(DType::float32, scores, Lies::nowhere));
      operation.set(end, of_int64, latest_virtual_id_);
    }
    const std::optional<Descriptor> masking = graph_of({&mask, 1});
    if (!masking) return;
    operation.set(attention_subgraph, *masking);
  }
  if (const std::optional<Descriptor> graph = graph_of({&operation, 1})) whole.emplace(*graph);
}

}  // namespace kfuse::jit::cuda::dnn
