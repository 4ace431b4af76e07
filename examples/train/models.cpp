#include "examples/train/models.hpp"

#include <cmath>
#include <limits>

namespace train {
namespace {

using kfuse::DType;
using Layer = std::function<Var(const Var&)>;

/// Makes layers, and keeps a list of their parameters.
struct Layers {
  Var weight(std::int64_t rows, std::int64_t columns) {
    const Tensor key = engine.tensor<std::int64_t>({1, std::ssize(parameters)});
    return add(random_normal(key, {rows, columns}) / std::sqrt(rows));
  }
  Var filled(std::int64_t count, double value) {
    return add(engine.full({count}, value, DType::float32));
  }
  Var add(Tensor value) { return parameters.emplace_back(Var::parameter(std::move(value))); }

  Layer linear(std::int64_t from, std::int64_t to) {
    const Var w = weight(from, to);
    return [w, b = filled(to, 0)](const Var& x) { return matmul(x, w) + b; };
  }
  Layer norm(std::int64_t width) {
    const Var gain = filled(width, 1);
    return [gain, b = filled(width, 0)](const Var& x) { return normalize(x) * gain + b; };
  }
  Layer convolution(std::int64_t from, std::int64_t to) {
    const Var w = weight(9 * from, to);
    return [w, b = filled(to, 0)](const Var& x) { return convolve_3x3(x, w) + b; };
  }

  Layer attention(const TransformerSizes& sizes) {
    const std::int64_t width = sizes.width;
    const std::array project = {linear(width, width), linear(width, width), linear(width, width)};
    return [sizes, project, out = linear(width, width), engine = engine](const Var& x) {
      const std::int64_t head_width = sizes.width / sizes.heads;
      const auto heads = [&](const Layer& layer, const kfuse::Dims& order) {
        return permute(reshape(layer(x), {-1, sizes.positions, sizes.heads, head_width}), order);
      };
      const Var queries = heads(project[0], {0, 2, 1, 3});
      const Var keys = heads(project[1], {0, 2, 3, 1});
      const Var values = heads(project[2], {0, 2, 1, 3});
      const Tensor place = engine.arange(sizes.positions);
      const Var future(where(expand_dims(place, 1) < place,
                             engine.full({}, -std::numeric_limits<float>::infinity()), 0));
      const Var shares = softmax(matmul(queries, keys) * (1 / std::sqrt(head_width)) + future);
      return out(reshape(permute(matmul(shares, values), {0, 2, 1, 3}), x.shape()));
    };
  }

  /// `x + second(gelu(first(x)))`, after `x + attention(x)`, each on a normalized `x`.
  Layer block(const TransformerSizes& sizes) {
    const std::array parts = {norm(sizes.width), attention(sizes), norm(sizes.width),
                              linear(sizes.width, 4 * sizes.width),
                              linear(4 * sizes.width, sizes.width)};
    return [parts](const Var& x) {
      const Var mixed = x + parts[1](parts[0](x));
      return mixed + parts[4](gelu(parts[3](parts[2](mixed))));
    };
  }

  kfuse::Engine engine;
  std::vector<Var> parameters;
};

Var through(const std::vector<Layer>& layers, Var x) {
  for (const Layer& layer : layers) x = layer(x);
  return x;
}

}  // namespace

Model make_mlp(const kfuse::Engine& engine, const std::vector<std::int64_t>& widths) {
  Layers make{engine};
  std::vector<Layer> layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) layers.emplace_back([](const Var& x) { return relu(x); });
    layers.push_back(make.linear(widths[i - 1], widths[i]));
  }
  return {make.parameters, [layers](const Tensor& batch) { return through(layers, Var(batch)); }};
}

Model make_cnn(const kfuse::Engine& engine, std::int64_t side, std::int64_t classes) {
  Layers make{engine};
  const Layer shrink = [](const Var& x) { return max_pool_2x2(relu(x)); };
  const Layer flatten = [](const Var& x) { return reshape(x, {x.shape()[0], -1}); };
  const std::vector layers = {make.convolution(1, 16),
                              shrink,
                              make.convolution(16, 32),
                              shrink,
                              flatten,
                              make.linear(side * side * 2, classes)};
  return {make.parameters, [layers](const Tensor& batch) { return through(layers, Var(batch)); }};
}

Model make_transformer(const kfuse::Engine& engine, const TransformerSizes& sizes) {
  Layers make{engine};
  const Var meanings = make.weight(sizes.vocabulary, sizes.width);
  const Var places = make.weight(sizes.positions, sizes.width);
  std::vector<Layer> layers;
  layers.reserve(static_cast<std::size_t>(sizes.layers) + 2);
  for (std::int64_t i = 0; i < sizes.layers; ++i) layers.push_back(make.block(sizes));
  layers.push_back(make.norm(sizes.width));
  layers.push_back(make.linear(sizes.width, sizes.vocabulary));
  return {make.parameters, [=](const Tensor& tokens) {
            return through(layers,
                           reshape(embedding(meanings, tokens) + places, {-1, sizes.width}));
          }};
}

Adam::Adam(const std::vector<Var>& parameters, double rate, Update update)
    : rate_(rate), update_(update) {
  for (const Var& parameter : parameters) {
    const auto zeros = [&value = parameter.value()] {
      return value.engine().full(value.shape(), 0.0, value.dtype());
    };
    slots_.push_back({parameter, zeros(), zeros()});
  }
}

void Adam::step() {
  ++steps_;
  const double rate = rate_ * std::sqrt(1 - std::pow(0.99, steps_)) / (1 - std::pow(0.9, steps_));
  std::vector<kfuse::Assignment> writes;
  const auto update = [&](Tensor& state, Tensor value) {
    if (update_ == Update::in_place) {
      writes.emplace_back(state, std::move(value));
    } else {
      state = std::move(value);
    }
  };
  for (Slot& slot : slots_) {
    Tensor& weight = slot.parameter.value();
    const Tensor gradient = slot.parameter.take_gradient();
    const Tensor mean = slot.mean * 0.9 + gradient * 0.1;
    const Tensor mean_square = slot.mean_square * 0.99 + gradient * gradient * 0.01;
    update(weight, weight - mean * rate / (sqrt(mean_square) + 1e-8));
    update(slot.mean, mean);
    update(slot.mean_square, mean_square);
  }
  if (!writes.empty()) slots_[0].mean.engine().eval_into(writes);
}

}  // namespace train
