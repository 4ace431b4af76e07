#pragma once

#include <kfuse/kfuse.hpp>

#include <gtest/gtest.h>

namespace kfuse::test {

/// It is enough to be shared among threads. Returns whether the result is right.
inline bool does_large_work(const Engine& engine) {
  return sum(engine.arange(0, 2'000'000) & 1).item<std::int64_t>() == 1'000'000;
}

/// Runs one of 3^10 different kernels.
inline void run_kernel(const Tensor& x, int which) {
  Tensor y = x;
  std::int32_t expected = 3;
  for (int digit = 0; digit < 10; ++digit, which /= 3) {
    y = which % 3 == 0 ? y + 1 : which % 3 == 1 ? y ^ 5 : y - 2;
    expected = which % 3 == 0 ? expected + 1 : which % 3 == 1 ? expected ^ 5 : expected - 2;
  }
  ASSERT_EQ(y.item<std::int32_t>(), expected);
}

}  // namespace kfuse::test
