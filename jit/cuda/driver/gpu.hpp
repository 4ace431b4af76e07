#pragma once

#include "jit/cuda/driver/driver.hpp"

#include <kfuse/occupancy.hpp>

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace kfuse::jit::cuda {

std::vector<kfuse::cuda::DeviceProperties> query_devices(const Driver& driver);

/// One device, in its primary context, which is the one that PyTorch and the runtime API use.
class Gpu {
 public:
  Gpu(const Driver& loaded, int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  /// Makes the context current on this thread, and then puts back whichever the host had. That is
  /// one call of the driver if the host has it current, and none inside another of these.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    const Gpu* outer_;
    bool pushed_ = false;
  };

  /// The same, for calls that are no part of any stream's capture. Without it a wait, a query or an
  /// allocation would spoil a capture that any thread has begun in CUDA's default mode.
  class Relaxed {
   public:
    explicit Relaxed(const Gpu& gpu);
    Relaxed(const Relaxed&) = delete;
    Relaxed& operator=(const Relaxed&) = delete;
    ~Relaxed();

   private:
    const Driver& driver_;
    Current current_;
    int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED, and then the mode that it replaced.
  };

  /// Calls the host's code with the context current. It may make another one current.
  void lend_context(const std::function<void()>& host_code) const;
  /// Whether the host had the context current when a `Current` last looked, on this thread.
  [[nodiscard]] bool was_current() const;

  /// For clean-ups, which cannot throw: calls the driver if it can still be called, and keeps any
  /// failure for `raise_deferred`.
  void clean_up(const auto& action) noexcept {
    deferring([&] {
      const Relaxed relaxed(*this);
      action();
    });
  }
  /// The same, with nothing made current.
  void deferring(const auto& action) noexcept {
    if (!Driver::is_usable()) return;
    try {
      action();
    } catch (...) {
      defer(std::current_exception());
    }
  }
  void raise_deferred();

  [[nodiscard]] Handle context() const { return context_; }
  /// Whether it is of a green context on this device, which shares the primary one's modules.
  [[nodiscard]] bool has_green_stream(Handle stream) const;
  /// The graph of what `work` queues on the stream that it is given.
  [[nodiscard]] std::shared_ptr<void> capture(const std::function<void(Handle)>& work);

  const Driver& driver;
  const int index;
  const kfuse::cuda::DeviceProperties properties;
  const int l2_bytes;
  const bool has_pools;
  const bool has_clusters;

 private:
  void defer(std::exception_ptr failure) noexcept;

  Handle context_ = nullptr;
  std::mutex mutex_;
  std::exception_ptr deferred_;
};

/// A point in a stream. The context must be current, but for the destructor.
class Event {
 public:
  enum class Timing : std::uint8_t { off, on };

  explicit Event(Gpu& gpu, Timing timing = Timing::off);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record(Handle stream) const;
  /// After what is queued on every stream of the device, the host's too. None may be capturing.
  void record_everywhere() const;
  /// What is queued on the stream from now on comes after this point.
  void hold_back(Handle stream) const;
  /// Throws if the driver cannot say.
  [[nodiscard]] bool has_passed() const;
  void wait() const;
  /// Waits for this one. Both must have timing.
  [[nodiscard]] double seconds_since(const Event& start) const;

 private:
  Gpu& gpu_;
  Handle handle_ = nullptr;
};

}  // namespace kfuse::jit::cuda
