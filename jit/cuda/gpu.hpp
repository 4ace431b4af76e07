#pragma once

#include "jit/cuda/driver.hpp"

#include <kfuse/occupancy.hpp>

#include <exception>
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

  /// Makes the context current on this thread, and then puts back whichever the host had.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
  };

  /// For clean-ups, which cannot throw: calls the driver if it can still be called, and keeps any
  /// failure for `raise_deferred`.
  void clean_up(const auto& action) noexcept {
    if (!Driver::is_usable()) return;
    try {
      const Current current(*this);
      action();
    } catch (...) {
      defer(std::current_exception());
    }
  }
  void raise_deferred();

  [[nodiscard]] Handle context() const { return context_; }

  const Driver& driver;
  const int index;
  const kfuse::cuda::DeviceProperties properties;
  const int l2_bytes;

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
  /// What is queued on the stream from now on comes after this point.
  void hold_back(Handle stream) const;
  /// True after a fault of the device too, since nothing more will run.
  [[nodiscard]] bool has_passed() const;
  void wait() const;
  /// Waits for this one. Both must have timing.
  [[nodiscard]] double seconds_since(const Event& start) const;

 private:
  Gpu& gpu_;
  Handle handle_ = nullptr;
};

}  // namespace kfuse::jit::cuda
