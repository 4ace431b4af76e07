#pragma once

// How a workload is timed, on any device.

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

void add_host_time_benchmarks();

}  // namespace kfuse::bench
