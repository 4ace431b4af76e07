#pragma once

#include <atomic>

namespace kfuse::jit::cpu {

/// Lets a tile that is long by itself give up when its launch is interrupted.
struct Stop {
  /// Any thread may ask, and once one has been told, all are.
  bool is_due() {
    if (!has_come && is_interrupted != nullptr && is_interrupted()) has_come = true;
    return has_come;
  }

  bool (*is_interrupted)() = nullptr;
  std::atomic<bool> has_come = false;
};

}  // namespace kfuse::jit::cpu
