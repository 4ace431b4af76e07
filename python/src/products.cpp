#include "python/src/bindings.hpp"

#include <nanobind/stl/pair.h>

namespace kfuse::python {
namespace {

/// As much as keeps the image's size at a stride of 1. An odd one goes at the far end.
void pad_to_same(const Tensor& weight, ConvOptions& options) {
  const Dims& dilation = options.dilation;
  Dims after;
  options.padding = {};
  for (std::size_t i = 0; i + 2 < weight.ndim() && !dilation.empty(); ++i) {
    const Size reach = (weight.shape().extent(2 + i) - 1) * dilation[i % dilation.size()];
    options.padding.push_back(reach / 2);
    after.push_back(reach - reach / 2);
  }
  options.padding_after = after;
}

/// A number, a word, or for each axis a number or a pair.
void set_padding(const char* op, nb::handle given, const Tensor& weight, ConvOptions& options) {
  if (nb::isinstance<nb::str>(given)) {
    const std::string word = nb::str(given).c_str();
    const bool has_steps = std::ranges::any_of(options.stride, [](auto n) { return n != 1; });
    if (word == "same" && !has_steps) return pad_to_same(weight, options);
    if (word == "valid") return;
    throw Error(ErrorCode::invalid_argument,
                std::string(op) + ": the padding is " + repr_of(given) +
                    R"(. It may be numbers, "valid", or with a stride of 1 "same".)");
  }
  if (!nb::isinstance<nb::tuple>(given) && !nb::isinstance<nb::list>(given)) {
    options.padding = to_dims(given);
    return;
  }
  Dims after;
  options.padding = {};
  for (const nb::handle item : given) {
    const Dims ends = to_dims(item);
    if (ends.empty() || ends.size() > 2) {
      throw Error(ErrorCode::invalid_argument, std::string(op) + ": the padding " + repr_of(given) +
                                                   " needs a number or a pair for each axis");
    }
    options.padding.push_back(ends.extent(0));
    after.push_back(ends.extent(-1));
  }
  options.padding_after = after;
}

struct ConvCall {
  ConvCall(const char* op, const TensorLike& image, const TensorLike& weights,
           const std::optional<TensorLike>& bias, nb::handle stride, nb::handle padding,
           nb::handle dilation, std::int64_t groups)
      : x(to_tensor(image, {weights})),
        weight(to_tensor(weights, {image})),
        options{.stride = to_dims(stride), .dilation = to_dims(dilation), .groups = groups} {
    if (bias) options.bias = to_tensor(*bias, {image, weights});
    set_padding(op, padding, weight, options);
  }

  Tensor x;
  Tensor weight;
  ConvOptions options;
};

void bind_convolutions(nb::module_& module) {
  module.def(
      "conv",
      [](const TensorLike& x, const TensorLike& weight, const std::optional<TensorLike>& bias,
         const AxesLike& stride, const Anything& padding, const AxesLike& dilation,
         std::int64_t groups) {
        ConvCall call("conv", x, weight, bias, stride, padding, dilation, groups);
        return conv(std::move(call.x), std::move(call.weight), call.options);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1,
      "As PyTorch's conv1d, conv2d and conv3d. x is [batch, channels, image...], and weight is "
      "[outputs, channels / groups, window...].\n\n"
      "The padding may also be \"same\", \"valid\", or a pair (before, after) for each axis.");
  module.def(
      "conv_transpose",
      [](const TensorLike& x, const TensorLike& weight, const std::optional<TensorLike>& bias,
         const AxesLike& stride, const Anything& padding, const AxesLike& output_padding,
         std::int64_t groups, const AxesLike& dilation) {
        ConvCall call("conv_transpose", x, weight, bias, stride, padding, dilation, groups);
        return conv_transpose(std::move(call.x), std::move(call.weight), call.options,
                              to_dims(output_padding));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "As PyTorch's conv_transpose1d, 2d and 3d. weight is [channels, outputs / groups, "
      "window...].");
}

Packing to_packing(const std::string& name) {
  if (name == "pairs" || name == "halves")
    return name == "pairs" ? Packing::pairs : Packing::halves;
  throw Error(ErrorCode::invalid_argument,
              "the packing is \"" + name + "\", and must be pairs or halves");
}

Quantized to_quantized(const Beside& all, const TensorLike& values, const TensorLike& scales,
                       const std::optional<TensorLike>& offsets, int bits,
                       const std::string& packing) {
  return {to_tensor(values, all), to_tensor(scales, all),
          offsets ? std::optional(to_tensor(*offsets, all)) : std::nullopt, bits,
          to_packing(packing)};
}

void bind_quantization(nb::module_& module) {
  module.def(
      "quantize",
      [](const TensorLike& x, int bits, std::optional<std::int64_t> group_size,
         const std::string& packing) {
        const Quantized made = quantize(to_tensor(x), bits, group_size, to_packing(packing));
        return std::pair(made.values, made.scales);
      },
      "x"_a, nb::kw_only(), "bits"_a = 8, "group_size"_a = nb::none(), "packing"_a = "pairs",
      "Values, and a scale for each group along the last axis, by default for each row.\n\n"
      "With 4 bits a byte has two neighbours, or with packing=\"halves\" one from each half of its "
      "group.");
  module.def(
      "dequantize",
      [](const TensorLike& values, const TensorLike& scales,
         const std::optional<TensorLike>& offsets, int bits, const std::string& packing) {
        return dequantize(to_quantized({values, scales}, values, scales, offsets, bits, packing));
      },
      "values"_a, "scales"_a, "offsets"_a = nb::none(), nb::kw_only(), "bits"_a = 8,
      "packing"_a = "pairs",
      "step * scale + offset. An 8-bit value is its own step, and a 4-bit one's is 8 less.");
  module.def(
      "quantized_matmul",
      [](const TensorLike& x, const TensorLike& values, const TensorLike& scales,
         const std::optional<TensorLike>& offsets, int bits, const std::string& packing) {
        const Beside all = {x, values, scales};
        return quantized_matmul(to_tensor(x, all),
                                to_quantized(all, values, scales, offsets, bits, packing));
      },
      "x"_a, "values"_a, "scales"_a, "offsets"_a = nb::none(), nb::kw_only(), "bits"_a = 8,
      "packing"_a = "pairs",
      "x @ dequantize(values, scales, offsets).mT, with the weights unpacked in registers.");
}

}  // namespace

Tensor multiply_matrices(const TensorLike& a, const TensorLike& b) {
  return matmul(to_tensor(a, {b}), to_tensor(b, {a}));
}

void bind_products(nb::module_& module) {
  bind_convolutions(module);
  bind_quantization(module);
  module.def("matmul", multiply_matrices, "x1"_a, "x2"_a,
             "x1 @ x2, as in NumPy. Sums are taken in float32 or wider.");
  module.def(
      "attention",
      [](const TensorLike& q, const TensorLike& k, const TensorLike& v,
         const std::optional<TensorLike>& mask, bool causal, std::optional<double> scale) {
        const Beside all = {q, k, v, mask.value_or(q)};
        return attention(to_tensor(q, all), to_tensor(k, all), to_tensor(v, all),
                         mask ? std::optional(to_tensor(*mask, all)) : std::nullopt,
                         causal ? Causal::yes : Causal::no, scale);
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "mask"_a = nb::none(), "causal"_a = false,
      "scale"_a = nb::none(),
      "softmax(q @ k.mT * scale + mask) @ v, on axes [..., heads, positions, width].\n\n"
      "k and v may have fewer heads. A bool mask is true for what is seen. With causal, the "
      "queries "
      "are the last positions of the keys.");
}

}  // namespace kfuse::python
