#pragma once

#include <cstdint>
#include <mutex>

namespace kfuse::runtime::profiling {

/// A mutex that `fork` waits for, so that the child finds it free and its data whole. Whoever holds
/// one may not call the host, make or destroy another, or take one whose rank is not later.
class ForkSafeMutex : public std::mutex {
 public:
  enum class Rank : std::uint8_t { subscription, instruments, listener, peaks };

  explicit ForkSafeMutex(Rank rank);
  ~ForkSafeMutex();

 private:
  Rank rank_;
};

}  // namespace kfuse::runtime::profiling
