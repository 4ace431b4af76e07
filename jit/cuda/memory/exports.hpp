#pragma once

#include "jit/cuda/memory/memory.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

/// Memory that consumers have given back, and may still have work queued on. kfuse cannot know all
/// their streams, nor whether those still exist, so it follows the whole device once. Thread-safe.
class Exports {
 public:
  Exports(Gpu& gpu, Streams& streams) : gpu_(gpu), streams_(streams) {}

  /// It calls no driver, since a consumer may let go in a capture, or in a callback of a stream's.
  void add(std::shared_ptr<Buffer> buffer);
  /// Lets go of them all, in order after the stream, which is put after everything. That has to be
  /// left for another time during a capture. It may call the host.
  void collect(const SharedStream& stream) noexcept;

 private:
  Gpu& gpu_;
  Streams& streams_;
  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Buffer>> returned_;
};

}  // namespace kfuse::jit::cuda
