#pragma once

#include "runtime/lazy/handles.hpp"

namespace kfuse::test {

/// Takes the place of an engine's clock, which it must outlive. Time passes only as it is read.
struct FakeClock {
  void install(const Engine& engine) {
    runtime::Handles::state(engine).instruments.clock = [this] {
      ++reads;
      return std::exchange(now, now + step);
    };
  }

  double now = 1000;
  double step = 0;  ///< So this is what a launch on the CPU takes.
  std::int64_t reads = 0;
};

}  // namespace kfuse::test
