#pragma once

#include "jit/cuda/memory/memory.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

/// Memory that consumers have given back, and may still have work queued on. kfuse cannot know all
/// their streams, nor whether those still exist, so it has to follow the whole device. That spoils
/// any capture that it has not been told of, so it is put off while little is waiting. Thread-safe.
class Exports {
 public:
  Exports(Gpu& gpu, Streams& streams, std::size_t most_bytes)
      : gpu_(gpu), streams_(streams), most_bytes_(most_bytes) {}

  /// It calls no driver, since a consumer may let go in a capture, or in a callback of a stream's.
  void add(std::shared_ptr<Buffer> buffer);
  /// Lets go of them all, in order after the stream, which is put after everything. That has to be
  /// left for another time during a capture. It may call the host.
  void collect(const SharedStream& stream) noexcept;
  /// The same, if they are past their bound.
  void collect_if_many(const SharedStream& stream) noexcept {
    if (bytes_ > most_bytes_ || count_ > most_count) collect(stream);
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t most_count = 1024;

  Gpu& gpu_;
  Streams& streams_;
  const std::size_t most_bytes_;
  std::atomic<std::size_t> bytes_ = 0;
  std::atomic<std::size_t> count_ = 0;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Buffer>> returned_;
};

}  // namespace kfuse::jit::cuda
