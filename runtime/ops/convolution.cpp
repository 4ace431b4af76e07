// A convolution ties an image, weights and a result together. Each of the three ops here gives one
// of those from the other two, so the gradients of each are the other two ops.

#include "ir/convolution.hpp"

#include "runtime/ops/define.hpp"

#include <array>

namespace kfuse {
namespace {

// Of a stride, a dilation or a padding. An offset made from them then cannot overflow.
constexpr std::int64_t longest_reach = 1 << 28;

/// The arguments that the three share. Each list has an entry for each of the image's axes.
struct Sliding {
  const Dims& stride;
  const Dims& before;
  const Dims& after;  ///< If it is negative, the windows stop short of the image's end.
  const Dims& dilation;
  std::int64_t groups;

  void check(std::string_view name, const Shape& x, const Shape& other) const {
    if (x.size() < 3 || x.size() > 2 + ir::most_window_axes || other.size() != x.size()) {
      ir::fail(ErrorCode::invalid_shape,
               "{}: shapes {} and {} must both have 3, 4 or 5 axes. The image needs its batch "
               "axis, as in [batch, channels, height, width].",
               name, x, other);
    }
    const auto check_list = [&](const char* what, const Dims& list, std::int64_t least) {
      const auto fits = [&](std::int64_t n) { return n >= least && n <= longest_reach; };
      if (list.size() == x.size() - 2 && std::ranges::all_of(list, fits)) return;
      ir::fail(ErrorCode::invalid_argument,
               "{}: the {} is {}. For shape {} it needs {} of {} to 2^28.", name, what, list, x,
               x.size() == 3 ? "one number" : fmt::format("one number, or {},", x.size() - 2),
               std::max<std::int64_t>(least, 0));
    };
    check_list("stride", stride, 1);
    check_list("dilation", dilation, 1);
    check_list("padding", before, 0);
    check_list("padding", after, -longest_reach);
    if (groups < 1 || x[1] % groups != 0) {
      ir::fail(ErrorCode::invalid_argument,
               "{}: {} groups do not divide the {} channels of shape {}", name, groups, x[1], x);
    }
  }

  /// From a window's first tap to its last.
  [[nodiscard]] std::int64_t span(std::string_view name, const Shape& weights,
                                  std::size_t i) const {
    const std::int64_t taps = weights[2 + i];
    if (taps < 1 || taps > longest_reach) {
      ir::fail(ErrorCode::invalid_shape,
               "{}: a window of shape {} must have 1 to 2^28 elements along each axis", name,
               weights);
    }
    return (taps - 1) * dilation[i] + 1;
  }

  /// How many windows fit along each axis.
  [[nodiscard]] Dims places(std::string_view name, const Shape& x, const Shape& weights) const {
    Dims counts;
    for (std::size_t i = 0; i < stride.size(); ++i) {
      const std::int64_t padded = before[i] + x[2 + i] + after[i];
      if (padded < span(name, weights, i)) {
        ir::fail(ErrorCode::invalid_shape,
                 "{}: axis {} of shape {} has {} elements with its padding, and a window of the "
                 "weights {} spans {}",
                 name, 2 + i, x, padded, weights, span(name, weights, i));
      }
      counts.push_back((padded - span(name, weights, i)) / stride[i] + 1);
    }
    return counts;
  }
};

/// [a, groups * b, ...] as [a, groups, b, ...], or likewise along the first axis.
Tensor in_groups(Tensor x, std::size_t axis, std::int64_t groups) {
  const Shape shape = x.shape();
  return reshape(std::move(x), spliced(shape, axis, 1, {groups, shape[axis] / groups}));
}

Tensor out_of_groups(Tensor x, std::size_t axis) {
  const Shape shape = x.shape();
  return reshape(std::move(x), spliced(shape, axis, 2, shape[axis] * shape[axis + 1]));
}

/// Puts the first three axes in another order.
Tensor reordered(Tensor x, Dims order) {
  while (order.size() < x.ndim()) order.push_back(order.size());
  return permute_dims(std::move(x), order);
}

/// The Graph's conv. `window` gives the ir::Window of each axis.
Tensor record_windows(std::string_view name, Tensor x, Tensor w, const Dims& extents,
                      const auto& window) {
  std::array<ir::Window, ir::most_window_axes> windows;
  for (std::size_t i = 0; i < extents.size(); ++i) windows[i] = window(i);
  std::array operands = {std::move(x), std::move(w)};
  const ir::Operation& image = operation_of(name, operands[0]);
  const ir::Operation& weights = operation_of(name, operands[1]);
  const ir::Operation operation =
      ir::infer_conv(name, image, weights, extents, std::span(windows).first(extents.size()));
  const bool has_terms = ir::element_count(image.shape) > 0 && ir::element_count(weights.shape) > 0;
  return record_product(name, operation, operands, has_terms);
}

Tensor record_conv(Tensor x, Tensor w, const Dims& stride, const Dims& before, const Dims& after,
                   const Dims& dilation, std::int64_t groups) {
  constexpr std::string_view name = "conv";
  const Sliding how{stride, before, after, dilation, groups};
  const Shape image = operation_of(name, x).shape;
  const Shape weights = operation_of(name, w).shape;
  how.check(name, image, weights);
  if (weights[1] != image[1] / groups || weights[0] % groups != 0) {
    ir::fail(
        ErrorCode::invalid_shape,
        "conv: the weights {} do not fit shape {} in {} group{}. They need to be [outputs, {}, "
        "...], with as many outputs in each group.",
        weights, image, groups, groups == 1 ? "" : "s", image[1] / groups);
  }
  const auto window = [&](std::size_t i) { return ir::Window{-before[i], stride[i], dilation[i]}; };
  return out_of_groups(
      record_windows(name, in_groups(std::move(x), 1, groups), in_groups(std::move(w), 0, groups),
                     how.places(name, image, weights), window),
      1);
}

Tensor record_conv_transpose(Tensor x, Tensor w, const Dims& stride, const Dims& before,
                             const Dims& after, const Dims& dilation, std::int64_t groups) {
  constexpr std::string_view name = "conv_transpose";
  const Sliding how{stride, before, after, dilation, groups};
  const Shape given = operation_of(name, x).shape;
  const Shape weights = operation_of(name, w).shape;
  how.check(name, given, weights);
  if (weights[0] != given[1]) {
    ir::fail(ErrorCode::invalid_shape,
             "conv_transpose: the weights {} do not fit shape {}. They need to be [{}, outputs of "
             "a group, ...].",
             weights, given, given[1]);
  }
  Dims extents;
  for (std::size_t i = 0; i < stride.size(); ++i) {
    const Size whole = Size(given[2 + i] - 1) * stride[i] + how.span(name, weights, i);
    extents.push_back(whole - before[i] - after[i]);
    if (extents[i] >= 0) continue;
    ir::fail(ErrorCode::invalid_shape,
             "conv_transpose: the padding takes {} elements off axis {}, which for shape {} and "
             "weights {} has {}",
             before[i] + after[i], 2 + i, given, weights, whole.example());
  }
  const auto window = [&](std::size_t i) {
    return ir::Window{before[i], 1, -dilation[i], stride[i]};
  };
  return out_of_groups(
      record_windows(name, in_groups(std::move(x), 1, groups),
                     reordered(in_groups(std::move(w), 0, groups), {0, 2, 1}), extents, window),
      1);
}

/// The gradient of a conv's weights, whose shape is given, from that of its result. The batch takes
/// the part of the channels, and the result's places that of the taps.
Tensor record_conv_weights(Tensor x, Tensor g, const Shape& weights, const Dims& stride,
                           const Dims& before, const Dims& after, const Dims& dilation,
                           std::int64_t groups) {
  constexpr std::string_view name = "conv_weights";
  const Sliding how{stride, before, after, dilation, groups};
  const Shape image = operation_of(name, x).shape;
  const Shape result = operation_of(name, g).shape;
  how.check(name, image, weights);
  if (weights[1] != image[1] / groups || weights[0] % groups != 0 ||
      result != spliced(how.places(name, image, weights), 0, 0, {image[0], weights[0]})) {
    ir::fail(ErrorCode::invalid_shape, "{}: no conv of shape {} with weights {} gives shape {}",
             name, image, weights, result);
  }
  const auto window = [&](std::size_t i) { return ir::Window{-before[i], dilation[i], stride[i]}; };
  Tensor sums = record_windows(name, reordered(in_groups(std::move(x), 1, groups), {2, 1, 0}),
                               reordered(in_groups(std::move(g), 1, groups), {1, 2, 0}),
                               spliced(weights, 0, 2, {}), window);
  return out_of_groups(reordered(std::move(sums), {1, 2, 0}), 0);
}

void conv_gradient(Backward& back, const Tensor& x, const Tensor& w, const Dims& stride,
                   const Dims& before, const Dims& after, const Dims& dilation,
                   std::int64_t groups);
void conv_transpose_gradient(Backward& back, const Tensor& x, const Tensor& w, const Dims& stride,
                             const Dims& before, const Dims& after, const Dims& dilation,
                             std::int64_t groups);
void conv_weights_gradient(Backward& back, const Tensor& x, const Tensor& g, const Shape& weights,
                           const Dims& stride, const Dims& before, const Dims& after,
                           const Dims& dilation, std::int64_t groups);

const Definition conv_op("conv", record_conv, conv_gradient);
const Definition conv_transpose_op("conv_transpose", record_conv_transpose,
                                   conv_transpose_gradient);
const Definition conv_weights_op("conv_weights", record_conv_weights, conv_weights_gradient);

/// The transposed conv that has the shape of the image `x`.
Tensor spread_over(const Tensor& x, const Tensor& g, const Tensor& w, const Sliding& how) {
  Dims after;
  for (std::size_t i = 0; i < how.stride.size(); ++i) {
    const auto axis = static_cast<std::int64_t>(2 + i);
    const Size whole = (extent(g, axis) - 1) * how.stride.extent(i) +
                       (extent(w, axis) - 1) * how.dilation.extent(i) + 1;
    after.push_back(whole - how.before.extent(i) - extent(x, axis));
  }
  return conv_transpose_op(g, w, how.stride, how.before, after, how.dilation, how.groups);
}

void conv_gradient(Backward& back, const Tensor& x, const Tensor& w, const Dims& stride,
                   const Dims& before, const Dims& after, const Dims& dilation,
                   std::int64_t groups) {
  back.give(x,
            [&] { return spread_over(x, back.g, w, {stride, before, after, dilation, groups}); });
  back.give(w, [&] {
    return conv_weights_op(x, back.g, w.shape(), stride, before, after, dilation, groups);
  });
}

void conv_transpose_gradient(Backward& back, const Tensor& x, const Tensor& w, const Dims& stride,
                             const Dims& before, const Dims& after, const Dims& dilation,
                             std::int64_t groups) {
  back.give(x, [&] { return conv_op(back.g, w, stride, before, after, dilation, groups); });
  back.give(w, [&] {
    return conv_weights_op(back.g, x, w.shape(), stride, before, after, dilation, groups);
  });
}

void conv_weights_gradient(Backward& back, const Tensor& x, const Tensor& g,
                           const Shape& /*weights*/, const Dims& stride, const Dims& before,
                           const Dims& after, const Dims& dilation, std::int64_t groups) {
  back.give(x,
            [&] { return spread_over(x, g, back.g, {stride, before, after, dilation, groups}); });
  back.give(g, [&] { return conv_op(x, back.g, stride, before, after, dilation, groups); });
}

/// The options as lists with an entry for each axis, if they are right.
struct ConvLists {
  ConvLists(std::string_view name, const Tensor& x, const ConvOptions& options)
      : rank(std::max<std::size_t>(operation_of(name, x).shape.size(), 3) - 2),
        stride(for_each_axis(options.stride)),
        dilation(for_each_axis(options.dilation)),
        before(for_each_axis(options.padding)),
        after(for_each_axis(options.padding_after.value_or(options.padding))) {
    for (std::size_t i = 0; i < after.size(); ++i) {
      if (after.extent(i).example() < 0)
        ir::fail(ErrorCode::invalid_argument, "{}: the padding {} is negative", name,
                 to_string(after));
    }
  }

  [[nodiscard]] Dims for_each_axis(const Dims& given) const {
    Dims list = given;
    while (given.size() == 1 && list.size() < rank) list.push_back(given.extent(0));
    return list;
  }

  std::size_t rank;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};

Tensor with_bias(std::string_view name, Tensor y, const std::optional<Tensor>& bias) {
  if (!bias) return y;
  const Shape& given = operation_of(name, *bias).shape;
  const std::int64_t channels = operation_of(name, y).shape[1];
  if (given != Shape{channels}) {
    ir::fail(ErrorCode::invalid_shape, "{}: the bias has shape {}, and the result has {} channels",
             name, given, channels);
  }
  Tensor by_channel = *bias;
  while (by_channel.ndim() + 1 < y.ndim()) by_channel = expand_dims(std::move(by_channel), -1);
  return std::move(y) + std::move(by_channel);
}

}  // namespace

Tensor conv(Tensor x, Tensor weight, const ConvOptions& options) {
  const ConvLists lists("conv", x, options);
  return with_bias("conv",
                   conv_op(std::move(x), std::move(weight), lists.stride, lists.before, lists.after,
                           lists.dilation, options.groups),
                   options.bias);
}

Tensor conv_transpose(Tensor x, Tensor weight, const ConvOptions& options,
                      const Dims& output_padding) {
  const ConvLists lists("conv_transpose", x, options);
  const Dims added = lists.for_each_axis(output_padding);
  Dims after;
  for (std::size_t i = 0; i < lists.after.size(); ++i) {
    const bool fits = added.size() == lists.rank && added.extent(i % lists.rank).example() >= 0;
    if (!fits) {
      ir::fail(ErrorCode::invalid_argument,
               "conv_transpose: the output_padding {} must be one number of 0 or more, or {}",
               to_string(output_padding), lists.rank);
    }
    after.push_back(lists.after.extent(i) - added.extent(i % lists.rank));
  }
  return with_bias("conv_transpose",
                   conv_transpose_op(std::move(x), std::move(weight), lists.stride, lists.before,
                                     after, lists.dilation, options.groups),
                   options.bias);
}

}  // namespace kfuse
