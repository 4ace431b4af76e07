#include "bench/workloads.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace kfuse::bench {
namespace {

using enum Input;

Tensor gelu_tanh(Tensor x) { return gelu(std::move(x), Approximate::tanh); }
Tensor row_sum(Tensor x) { return sum(std::move(x), -1, keepdims); }
Tensor row_mean(Tensor x) { return mean(std::move(x), -1, keepdims); }
Tensor row_max(Tensor x) { return max(std::move(x), -1, keepdims); }
Tensor transpose(Tensor x) { return permute_dims(std::move(x), {1, 0}); }
Tensor join_rows(Tensor left, Tensor right) {
  return concat({std::move(left), std::move(right)}, -1);
}
Tensor columns(Tensor x, std::int64_t start, std::int64_t stop) {
  return slice(std::move(x), {{}, {start, stop}});
}

Workload workload(const char* name, std::vector<Input> inputs, DType dtype, std::int64_t width,
                  auto expression) {
  return {name, std::move(inputs), expression, expression, dtype, width};
}

Plain plain(const Tensor& x) {
  const std::int64_t width = x.ndim() == 0 ? 1 : x.shape().back();
  const auto holding = [&](auto values) {
    return Plain(x.size() / width, width,
                 [width, values = std::move(values)](std::int64_t i, std::int64_t j) {
                   return values[static_cast<std::size_t>(i * width + j)];
                 });
  };
  return x.dtype() == DType::float64 ? holding(x.to_vector<double>())
                                     : holding(astype(x, DType::float32).to_vector<float>());
}

/// Over a grid of 61 by 61 elements that takes in the corners, relative to the largest.
double error_of(const Plain& result, const Plain& exact) {
  constexpr std::int64_t steps = 60;
  double error = 0;
  double largest = 0;
  for (std::int64_t row = 0; row <= steps; ++row) {
    for (std::int64_t column = 0; column <= steps; ++column) {
      const std::int64_t i = (exact.rows - 1) * row / steps;
      const std::int64_t j = (exact.columns - 1) * column / steps;
      const double difference = std::abs(result(i, j) - exact(i, j));
      if (std::isnan(difference)) return difference;
      error = std::max(error, difference);
      largest = std::max(largest, std::abs(exact(i, j)));
    }
  }
  return error / largest;
}

}  // namespace

#include "workloads.inc"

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

bool is_accurate(const Engine& engine, const Workload& workload, const Tensors& inputs) {
  const Tensors results = workload.record(inputs);
  engine.eval(results);
  std::vector<Plain> given;
  std::ranges::transform(inputs, std::back_inserter(given), plain);
  const double tolerance = workload.dtype == DType::bfloat16  ? 2e-2
                           : workload.dtype == DType::float16 ? 2e-3
                                                              : 1e-5;
  return std::ranges::equal(results, workload.judge(given), [&](const Tensor& a, const Plain& b) {
    return a.size() == b.rows * b.columns && error_of(plain(a), b) <= tolerance;
  });
}

}  // namespace kfuse::bench
