#pragma once

// How a workload is checked and timed, on any device.

#include "bench/workloads.hpp"

#include <algorithm>
#include <chrono>

namespace kfuse::bench {

inline std::int64_t bytes_of(const Tensors& tensors) {
  std::int64_t bytes = 0;
  for (const Tensor& tensor : tensors)
    bytes += tensor.size() * static_cast<std::int64_t>(size_of(tensor.dtype()));
  return bytes;
}

/// Whether the results are what float64 gives, to within the dtype's precision.
inline bool is_accurate(const Engine& engine, const Workload& workload, const Tensors& inputs) {
  Tensors wide;
  for (const Tensor& input : inputs) wide.push_back(astype(input, DType::float64));
  const Tensors results = workload.record(inputs);
  engine.eval(results);
  const Tensors exact = workload.record(wide);
  const double tolerance = workload.dtype == DType::bfloat16  ? 2e-2
                           : workload.dtype == DType::float16 ? 2e-3
                                                              : 1e-5;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor error =
        max(abs(astype(results[i], DType::float64) - exact[i])) / max(abs(exact[i]));
    if (!(error.item<double>() <= tolerance)) return false;
  }
  return true;
}

/// Microseconds per call, with the time that `finish` then takes.
double time_calls(int calls, const auto& call, const auto& finish) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  finish();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         calls;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace kfuse::bench
