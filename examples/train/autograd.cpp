#include "examples/train/autograd.hpp"

#include <ranges>

namespace train {
namespace {

using kfuse::keepdims;

/// Undoes a broadcast.
Tensor sum_to(Tensor gradient, const Shape& shape) {
  const Shape wide = gradient.shape();
  if (wide == shape) return gradient;
  const std::size_t added = wide.size() - shape.size();
  kfuse::Dims axes;
  for (std::size_t axis = 0; axis < wide.size(); ++axis) {
    if (axis < added || shape[axis - added] != wide[axis])
      axes.push_back(static_cast<std::int64_t>(axis));
  }
  return reshape(sum(std::move(gradient), axes), shape);
}

Tensor unchanged(const Tensor& gradient) { return gradient; }

/// A row for each pixel, with the nine around it.
Tensor patches_of(Tensor images) {
  const std::int64_t channels = images.shape()[3];
  Tensor padded = pad(std::move(images), {0, 1, 1, 0}, {0, 1, 1, 0});
  Tensor windows = sliding_window(sliding_window(std::move(padded), 3, 1), 3, 2);
  return reshape(permute_dims(std::move(windows), {0, 1, 2, 4, 5, 3}), {-1, 9 * channels});
}

}  // namespace

Var::Var(Tensor value) : state_(std::make_shared<State>()) { state_->value = std::move(value); }

Var::Var(Tensor value, std::vector<Operand> operands) : Var(std::move(value)) {
  std::erase_if(operands, [](const Operand& each) { return !each.var.state_->needs_gradient; });
  state_->needs_gradient = !operands.empty();
  state_->operands = std::move(operands);
}

Var Var::parameter(Tensor value) {
  Var made(std::move(value));
  made.state_->needs_gradient = true;
  return made;
}

void Var::list(std::vector<Var>& tape) const {
  if (state_->operands.empty() || std::exchange(state_->is_listed, true)) return;
  for (const Operand& operand : state_->operands) operand.var.list(tape);
  tape.push_back(*this);
}

void Var::backward() const {
  std::vector<Var> tape;
  list(tape);
  state_->gradient = value().engine().full(shape(), 1.0, value().dtype());
  for (; !tape.empty(); tape.pop_back()) {
    const Tensor gradient = tape.back().take_gradient();
    for (const auto& [var, rule] : std::exchange(tape.back().state_->operands, {})) {
      Tensor part = sum_to(rule(gradient), var.shape());
      Tensor& total = var.state_->gradient;
      total = total.defined() ? std::move(total) + std::move(part) : std::move(part);
    }
  }
}

Var operator+(const Var& a, const Var& b) {
  return {a.value() + b.value(), {{a, unchanged}, {b, unchanged}}};
}

Var operator-(const Var& a, const Var& b) {
  return {a.value() - b.value(), {{a, unchanged}, {b, [](const Tensor& g) { return -g; }}}};
}

Var operator*(const Var& a, const Var& b) {
  return {a.value() * b.value(),
          {{a, [b](const Tensor& g) { return g * b.value(); }},
           {b, [a](const Tensor& g) { return g * a.value(); }}}};
}

Var operator*(const Var& a, double factor) {
  return {a.value() * factor, {{a, [factor](const Tensor& g) { return g * factor; }}}};
}

Var relu(const Var& x) {
  return {relu(x.value()), {{x, [x](const Tensor& g) { return where(x.value() > 0, g, 0); }}}};
}

Var gelu(const Var& x) {
  const Tensor gate = sigmoid(x.value() * 1.702);
  const auto rule = [x, gate](const Tensor& g) {
    return g * gate * (1 + x.value() * 1.702 * (1 - gate));
  };
  return {x.value() * gate, {{x, rule}}};
}

Var matmul(const Var& a, const Var& b) {
  return {matmul(a.value(), b.value()),
          {{a, [b](const Tensor& g) { return matmul(g, matrix_transpose(b.value())); }},
           {b, [a](const Tensor& g) { return matmul(matrix_transpose(a.value()), g); }}}};
}

Var reshape(const Var& x, const Shape& shape) {
  const auto rule = [old = x.shape()](const Tensor& g) { return reshape(g, old); };
  return {reshape(x.value(), shape), {{x, rule}}};
}

Var permute(const Var& x, const kfuse::Dims& axes) {
  kfuse::Dims back = axes;
  for (std::int64_t place = 0; const std::int64_t axis : axes)
    back[static_cast<std::size_t>(axis)] = place++;
  const auto rule = [back](const Tensor& g) { return permute_dims(g, back); };
  return {permute_dims(x.value(), axes), {{x, rule}}};
}

Var embedding(const Var& table, const Tensor& rows) {
  const auto rule = [shape = table.shape(), rows](const Tensor& g) {
    return index_add(g.engine().full(shape, 0.0, g.dtype()), rows, g);
  };
  return {take(table.value(), rows, 0), {{table, rule}}};
}

Var softmax(const Var& x) {
  const Tensor y = softmax(x.value());
  return {y, {{x, [y](const Tensor& g) { return y * (g - sum(g * y, -1, keepdims)); }}}};
}

Var normalize(const Var& x) {
  const Tensor centred = x.value() - mean(x.value(), -1, keepdims);
  const Tensor scale = rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
  const Tensor y = centred * scale;
  const auto rule = [y, scale](const Tensor& g) {
    return scale * (g - mean(g, -1, keepdims) - y * mean(g * y, -1, keepdims));
  };
  return {y, {{x, rule}}};
}

Var cross_entropy(const Var& logits, const Tensor& labels) {
  const Tensor logs = log_softmax(logits.value());
  const Tensor is_right = expand_dims(labels, -1) == labels.engine().arange(logits.shape().back());
  const double share = 1.0 / static_cast<double>(labels.size());
  const auto rule = [logs, is_right, share](const Tensor& g) {
    return (exp(logs) - astype(is_right, g.dtype())) * (g * share);
  };
  return {sum(where(is_right, logs, 0)) * -share, {{logits, rule}}};
}

Var convolve_3x3(const Var& images, const Var& weight) {
  const Shape given = images.shape();
  const std::int64_t channels = weight.shape()[1];
  const Tensor patches = patches_of(images.value());
  const auto to_images = [=](const Tensor& g) {
    Tensor turned = flip(reshape(weight.value(), {9, given[3], channels}), 0);
    turned = reshape(matrix_transpose(std::move(turned)), {9 * channels, given[3]});
    return reshape(matmul(patches_of(g), std::move(turned)), given);
  };
  const auto to_weight = [=](const Tensor& g) {
    return matmul(matrix_transpose(patches), reshape(g, {-1, channels}));
  };
  return {reshape(matmul(patches, weight.value()), {given[0], given[1], given[2], channels}),
          {{images, to_images}, {weight, to_weight}}};
}

Var max_pool_2x2(const Var& images) {
  const Shape given = images.shape();
  const Tensor blocks =
      reshape(images.value(), {given[0], given[1] / 2, 2, given[2] / 2, 2, given[3]});
  const Tensor largest = max(blocks, {2, 4}, keepdims);
  const auto rule = [=](const Tensor& g) {
    return reshape(where(blocks == largest, reshape(g, largest.shape()), 0), given);
  };
  return {squeeze(largest, {2, 4}), {{images, rule}}};
}

}  // namespace train
