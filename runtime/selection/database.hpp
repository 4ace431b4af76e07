#pragma once

// What real runs and the calibration have shown about each device.

#include "cache/fork_safe_mutex.hpp"
#include "runtime/profiling/listener.hpp"

#include <kfuse/selection.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse::runtime {

/// Thread-safe. Once it is full, the kernels that ran longest ago make room.
class Database final : public profiling::Listener {
 public:
  static constexpr std::size_t most_kernels = 16384;
  static constexpr std::size_t recent_runs = 5;

  struct Key {
    std::uint64_t kernel_id;
    int size_class;

    auto operator<=>(const Key&) const = default;
  };
  static Key key_of(std::uint64_t kernel_id, std::int64_t bytes);

  struct Runs {
    std::string device;
    std::int64_t count = 0;
    std::int64_t bytes = 0;                ///< Of the latest.
    std::vector<double> seconds_per_byte;  ///< Of the last few, oldest first.
  };
  struct Kernel {
    std::string name;
    std::vector<Runs> runs;    ///< One for each device.
    std::int64_t choices = 0;  ///< Made by this process.
    std::uint64_t last_use = 0;
  };
  struct Contents {
    std::map<Key, Kernel> kernels;
    std::map<std::string, DeviceScore, std::less<>> scores;
  };

  struct Timing {
    std::int64_t runs = 0;
    double seconds = 0;  ///< At the size that was asked about.
  };

  bool hear(const profiling::Sample& sample) override;
  [[nodiscard]] Timing timing(std::uint64_t kernel_id, std::int64_t bytes,
                              std::string_view device) const;
  /// How often a device had been chosen for the kernel at this size before now.
  std::int64_t choices(std::uint64_t kernel_id, std::int64_t bytes, bool add_one);
  /// Of one kernel and size class, or of all.
  [[nodiscard]] std::vector<PerformanceEntry> entries(std::optional<Key> only = {}) const;

  void set_score(const DeviceScore& score);
  [[nodiscard]] std::optional<DeviceScore> score(std::string_view device) const;

  [[nodiscard]] Contents contents() const;
  void merge(const Contents& more);
  void clear_runs();

 private:
  Kernel& use(Key key);

  mutable cache::ForkSafeMutex mutex_;
  Contents contents_;
  std::uint64_t uses_ = 0;
};

/// The stored form. Both throw errors that name the file.
void save_database(const Database::Contents& contents, const std::string& path);
Database::Contents load_database(const std::string& path);
std::string format_database(const Database::Contents& contents);
Database::Contents parse_database(std::string_view json);

}  // namespace kfuse::runtime
