#pragma once

#include "jit/cuda/driver/gpu.hpp"
#include "jit/stopwatch.hpp"

#include <memory>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

/// One device's timing events, and their place on the host's clock. Thread-safe.
class Timing {
 public:
  explicit Timing(Gpu& gpu) : gpu_(gpu) {}

  /// The stream must last until it is stopped, and the clock until it is read.
  std::shared_ptr<Stopwatch> start(Handle stream, const Clock& clock);

 private:
  class Watch;
  using Mark = std::shared_ptr<const Event>;

  Mark mark(Handle stream);
  Span place(const Mark& begin, const Mark& end, double queued, double now);

  Gpu& gpu_;
  std::mutex pool_mutex_;
  std::vector<std::unique_ptr<Event>> idle_;
  std::mutex anchor_mutex_;
  Mark anchor_;  // The last event that was read. It goes back to the pool, so it comes after that.
  double anchor_time_ = 0;
};

}  // namespace kfuse::jit::cuda
