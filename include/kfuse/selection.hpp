#pragma once

// Letting the engine choose where each kernel runs. Devices are named "cpu", "cuda:0", or as a
// host's executor names itself.

#include <kfuse/export.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kfuse {

namespace runtime {
class EngineState;
}  // namespace runtime

/// In each, the time includes moving the inputs there and the results back.
enum class Strategy : std::uint8_t {
  off,               ///< Work runs where its tensors are.
  fastest,           ///< The least time: as measured, or else as the calibration suggests.
  balanced,          ///< The least time over the share of the device's memory that stays free.
  energy_efficient,  ///< The least time x power.
  prefer,            ///< The preferred device, or the fastest for what that cannot run.
};

struct SelectionConfig {
  Strategy strategy = Strategy::off;
  std::string preferred = {};
  /// The devices to choose from. Empty means the CPU, every GPU and every executor.
  std::vector<std::string> devices = {};
  /// Power by device, in place of NVML's figure or the default.
  std::map<std::string, double> watts = {};

  bool operator==(const SelectionConfig&) const = default;
};

/// What one kernel or external op has to do, whatever the device.
struct WorkloadProfile {
  std::string name;
  std::uint64_t kernel_id = 0;  ///< As in a LaunchRecord.
  std::int64_t elements = 0;
  std::int64_t bytes = 0;  ///< Read and written.
  /// Absent for an external op.
  std::optional<double> estimated_flops_per_byte = {};
  /// The results that need nothing from each other: elements, or the rows of a reduction.
  std::int64_t parallelism = 0;
};

/// What the calibration measured, on float32 adds and multiplies.
struct DeviceScore {
  std::string device;
  double launch_seconds = 0;
  double gb_per_second = 0;
  double gflop_per_second = 0;
  /// Between the CPU's memory and a GPU's: the time for the smallest copy, and the rate of a large.
  std::optional<double> copy_seconds = {};
  std::optional<double> copy_gb_per_second = {};

  /// The geometric mean of GB/s and GFLOP/s.
  [[nodiscard]] KFUSE_API double score() const;
};

/// The runs of one kernel on one device, with sizes within a factor of two.
struct PerformanceEntry {
  std::string device;
  std::string name;
  std::uint64_t kernel_id = 0;
  std::int64_t runs = 0;
  std::int64_t bytes = 0;  ///< Of the latest run.
  double seconds = 0;      ///< The median of the last five runs, scaled to `bytes`.
};

/// The times of real runs, which are noted while selection is on. Thread-safe. Copies refer to the
/// same database.
class KFUSE_API PerformanceDatabase {
 public:
  [[nodiscard]] std::vector<PerformanceEntry> entries() const;
  [[nodiscard]] std::optional<PerformanceEntry> find(const WorkloadProfile& workload,
                                                     const std::string& device) const;
  /// The device that has run it quickest, moving the data apart.
  [[nodiscard]] std::optional<std::string> best_device(const WorkloadProfile& workload) const;

  /// As JSON, with the calibration. A file that was there stays whole if this fails.
  void save(const std::string& path) const;
  /// Adds the file's figures, in place of any for the same things. A bad file changes nothing.
  void load(const std::string& path) const;
  /// Forgets the runs, and keeps the calibration.
  void clear() const;

 private:
  friend class Engine;
  explicit PerformanceDatabase(std::shared_ptr<runtime::EngineState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<runtime::EngineState> state_;
};

}  // namespace kfuse
