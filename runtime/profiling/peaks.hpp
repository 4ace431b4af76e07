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
  std::optional<DevicePeak> measure(const std::string& device);
  /// For listeners and reports. They never measure, which would stall the program and swell it.
  [[nodiscard]] std::optional<DevicePeak> known(const std::string& device);

 private:
  struct Entry {
    std::optional<DevicePeak> peak;
    pid_t measuring_in = 0;  ///< Not a flag, which a forked child would wait on for ever.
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
