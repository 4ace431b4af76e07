#pragma once

#include "cache/fork_safe_mutex.hpp"
#include "runtime/system/devices.hpp"

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

namespace kfuse::runtime::profiling {

/// The peak of each of an engine's devices, by name: stated, or measured once. Thread-safe.
class Peaks {
 public:
  explicit Peaks(Devices& devices) : devices_(devices) {}

  void set(const std::string& device, DevicePeak peak);
  /// Measures it if need be, and throws if that fails. Nothing for a device that the engine has not
  /// opened, or if it would have to be measured inside something that this thread is timing.
  std::optional<DevicePeak> get(const std::string& device);
  /// The same for a report, which goes on without it. A failure is not tried again.
  std::optional<DevicePeak> find(const std::string& device);
  /// Why `find` gave nothing, if measuring failed.
  [[nodiscard]] std::string failure(const std::string& device);

  /// For a Listener, which cannot measure. If this gives nothing, `measure_wanted` will.
  std::optional<DevicePeak> want(const std::string& device);
  void measure_wanted();

 private:
  struct Entry {
    std::optional<DevicePeak> peak;
    std::string failure;
    pid_t measuring_in = 0;  ///< Not a flag, which a forked child would wait on for ever.
    bool wanted = false;
  };

  Devices& devices_;
  cache::ForkSafeMutex mutex_;
  std::map<std::string, Entry> entries_;
};

/// While one lives, this thread measures no peak and calls no alert callback.
class Undisturbed {
 public:
  Undisturbed();
  Undisturbed(const Undisturbed&) = delete;
  Undisturbed& operator=(const Undisturbed&) = delete;
  ~Undisturbed();

  static bool on_this_thread();
};

}  // namespace kfuse::runtime::profiling
