#include "bench/workloads.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

namespace kfuse::bench {
namespace {

using enum Input;

Tensor row_mean(Tensor x) { return mean(std::move(x), -1, keepdims); }

Tensors plain_softmax(const Tensors& in) { return {softmax(in[0])}; }
Tensors masked_softmax(const Tensors& in) { return {softmax(in[0] * 0.125 + in[1])}; }

Tensors spelled_softmax(const Tensors& in) {
  const Tensor e = exp(in[0] - max(in[0], -1, keepdims));
  return {e / sum(e, -1, keepdims)};
}

Tensors spelled_layer_norm(const Tensors& in) {
  const Tensor centred = in[0] - row_mean(in[0]);
  return {centred / sqrt(row_mean(centred * centred) + 1e-5) * in[1] + in[2]};
}

Tensors layer_norm_gradient(const Tensors& in) {
  const Tensor centred = in[0] - row_mean(in[0]);
  const Tensor scale = rsqrt(row_mean(centred * centred) + 1e-5);
  const Tensor unit = centred * scale;
  const Tensor upstream = in[1] * in[2];
  return {(upstream - row_mean(upstream) - unit * row_mean(upstream * unit)) * scale};
}

Tensors adam(const Tensors& in) {
  const Tensor m = in[2] * 0.9 + in[1] * 0.1;
  const Tensor v = in[3] * 0.999 + in[1] * in[1] * 0.001;
  return {in[0] - (m / 0.1) / (sqrt(v / 0.001) + 1e-8) * 1e-3, m, v};
}

Tensors rotary(const Tensors& in) {
  const std::int64_t half = in[0].shape().back() / 2;
  const Tensor turned =
      concat({-slice(in[0], {{}, {.start = half}}), slice(in[0], {{}, {.stop = half}})}, -1);
  return {in[0] * in[1] + turned * in[2]};
}

Tensors black_scholes(const Tensors& in) {
  const auto normal = [](Tensor x) { return (erf(std::move(x) / std::numbers::sqrt2) + 1) * 0.5; };
  constexpr double rate = 0.02;
  constexpr double volatility = 0.3;
  const Tensor spread = sqrt(in[2]) * volatility;
  const Tensor d1 = (log(in[0] / in[1]) + in[2] * (rate + volatility * volatility / 2)) / spread;
  return {in[0] * normal(d1) - in[1] * exp(in[2] * -rate) * normal(d1 - spread)};
}

}  // namespace

std::vector<Workload> core_workloads() {
  using In = const Tensors&;
  return {
      {"chain",
       {matrix, matrix, matrix},
       [](In in) { return Tensors{relu(in[0] * in[1] + in[2]) * 0.5 - in[0]}; }},
      {"bias_gelu",
       {matrix, vector},
       [](In in) { return Tensors{gelu(in[0] + in[1], Approximate::tanh)}; }},
      {"swiglu", {matrix, matrix}, [](In in) { return Tensors{silu(in[0]) * in[1]}; }},
      {"softmax", {matrix}, plain_softmax},
      {"masked_softmax", {matrix, vector}, masked_softmax},
      {"add_layernorm",
       {matrix, matrix, vector, vector},
       [](In in) { return Tensors{layer_norm(in[0] + in[1], in[2], in[3])}; }},
      {"rmsnorm",
       {matrix, vector},
       [](In in) { return Tensors{in[0] * rsqrt(row_mean(in[0] * in[0]) + 1e-6) * in[1]}; }},
      {"col_sum", {matrix, matrix}, [](In in) { return Tensors{sum(in[0] * in[1], 0)}; }},
  };
}

std::vector<Workload> wider_workloads() {
  using In = const Tensors&;
  std::vector<Workload> all = {
      {"softmax_axis0", {matrix}, [](In in) { return Tensors{softmax(in[0], 0)}; }},
      {"softmax_half_1e9", {matrix, mask}, masked_softmax},
      {"softmax_half_inf", {matrix, infinite_mask}, masked_softmax},
      {"softmax_spelled", {matrix}, spelled_softmax},
      {"layernorm_spelled", {matrix, vector, vector}, spelled_layer_norm},
      {"layernorm_gradient", {matrix, matrix, vector}, layer_norm_gradient},
      {"adam", {matrix, matrix, matrix, positive}, adam},
      {"rotary", {matrix, vector, vector}, rotary, DType::float32, 128},
      {"add_transposed",
       {matrix, transposed},
       [](In in) { return Tensors{in[0] + permute_dims(in[1], {1, 0})}; }},
      {"sum_all", {matrix}, [](In in) { return Tensors{sum(in[0])}; }},
      {"black_scholes", {positive, positive, positive}, black_scholes, DType::float32, 1024, 32},
  };
  for (const std::int64_t columns : {7, 49, 197, 50257}) {
    all.push_back(
        {"softmax_" + std::to_string(columns), {matrix}, plain_softmax, DType::float32, columns});
  }
  for (const Workload& core : core_workloads()) {
    if (core.name != "bias_gelu" && core.name != "softmax" && core.name != "add_layernorm")
      continue;
    for (const DType dtype : {DType::bfloat16, DType::float16, DType::float64}) {
      all.push_back(
          {core.name + "_" + std::string(name_of(dtype)), core.inputs, core.record, dtype});
    }
  }
  return all;
}

std::vector<Workload> all_workloads() {
  std::vector<Workload> all = core_workloads();
  std::ranges::copy(wider_workloads(), std::back_inserter(all));
  return all;
}

Tensors make_inputs(const Engine& engine, const Workload& workload, std::int64_t rows,
                    std::int64_t columns) {
  // Drawing is slower than any kernel, so large inputs repeat, with a period that no shape shares.
  static const std::vector<float> draws = [] {
    std::vector<float> values(1'000'003);
    std::mt19937 generator(1);
    std::normal_distribution<float> normal;
    for (float& value : values) value = normal(generator);
    return values;
  }();
  Tensors inputs;
  std::size_t next = 0;
  for (const Input kind : workload.inputs) {
    const bool is_matrix = kind == matrix || kind == positive || kind == transposed;
    std::vector<float> values(static_cast<std::size_t>(is_matrix ? rows * columns : columns));
    const float masked = kind == mask ? -1e9F : -std::numeric_limits<float>::infinity();
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = draws[next++ % draws.size()];
      if (kind == positive) values[i] = std::abs(values[i]) + 0.5F;
      if (kind == mask || kind == infinite_mask) values[i] = 2 * i < values.size() ? 0 : masked;
    }
    const Shape shape = !is_matrix           ? Shape{columns}
                        : kind == transposed ? Shape{columns, rows}
                                             : Shape{rows, columns};
    inputs.push_back(astype(engine.tensor(values, shape), workload.dtype));
  }
  engine.eval(inputs);
  return inputs;
}

}  // namespace kfuse::bench
