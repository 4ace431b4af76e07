#pragma once

// Where the time went.

#include <kfuse/engine.hpp>
#include <kfuse/export.hpp>
#include <kfuse/launch_record.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse {

/// All the launches of one kernel or external op on one device, or all its compilations.
struct KernelProfile {
  RecordKind kind = RecordKind::kernel;
  std::string name;
  std::uint64_t kernel_id = 0;
  std::string device;
  std::int64_t launches = 0;
  double total_seconds = 0;
  double mean_seconds = 0;
  double min_seconds = 0;
  double max_seconds = 0;
  std::optional<std::int64_t> total_bytes;
  Throughput throughput;  ///< Total work over total time.
};

struct DeviceProfile {
  std::string device;
  double busy_seconds = 0;  ///< Launches that overlap count once.
  double utilization = 0;   ///< That over the wall time.
  Throughput throughput;    ///< While kernels ran.
  std::optional<DevicePeak> peak;
};

struct ProfileTotals {
  double wall_seconds = 0;  ///< While the profiler ran, or a GPU finished what it had been given.
  std::int64_t launches = 0;
  double kernel_seconds = 0;
  std::int64_t external_calls = 0;
  double external_seconds = 0;
  std::int64_t compilations = 0;
  double compile_seconds = 0;
  std::int64_t bytes = 0;
  std::optional<double> last_kernel_seconds;
  std::int64_t dropped_records = 0;   ///< Pushed out by later ones. They still count in all totals.
  std::int64_t untimed_launches = 0;  ///< They count in nothing else.

  // The host's own time, added up over its threads. It leaves out compiling and running kernels.
  double record_seconds = 0;  ///< Checking ops and noting them.
  double plan_seconds = 0;    ///< Gathering what is pending, and finding or making its plan.
  double launch_seconds = 0;  ///< Binding and queueing kernels, which is all that a replay does.
};

/// While it lives, the ops that this thread records carry its name into profiles, whenever they
/// run. One inside another gives "outer/inner". It changes nothing that is fused or computed, and
/// any thread may destroy it.
class KFUSE_API Label {
 public:
  /// The name is from 1 to 1,024 bytes long.
  [[nodiscard]] explicit Label(std::string_view name);
  ~Label();
  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;

 private:
  std::shared_ptr<void> entered_;
};

/// Records what an engine runs, on any thread, while it is started. Each Profiler has records of
/// its own, so several can overlap. Thread-safe. Copies refer to the same one, which stops with the
/// last of them.
///
/// Reading it waits for the GPU launches that it has yet to hear of. Shares of a device's peak are
/// absent until `Engine::peak` or `Engine::set_peak` has been called.
class KFUSE_API Profiler {
  struct State;

 public:
  /// Starts the profiler. When the last Scope ends, it is again as it was before the first.
  class KFUSE_API Scope {
   public:
    explicit Scope(const Profiler& profiler);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::shared_ptr<State> state_;
  };

  static constexpr std::int64_t default_max_records = 100'000;

  /// It is not started. It keeps the latest `max_records` records.
  explicit Profiler(const Engine& engine, std::int64_t max_records = default_max_records);
  // No moves are declared, so no Profiler is ever left empty.
  Profiler(const Profiler&) = default;
  Profiler& operator=(const Profiler&) = default;
  ~Profiler() = default;

  /// Records another engine's work too.
  void add_engine(const Engine& engine) const;

  void start() const;
  void stop() const;
  [[nodiscard]] bool is_running() const;
  void clear() const;

  /// In the order in which they were heard of.
  [[nodiscard]] std::vector<LaunchRecord> records() const;
  /// By total time, longest first.
  [[nodiscard]] std::vector<KernelProfile> kernels() const;
  [[nodiscard]] std::vector<DeviceProfile> devices() const;
  [[nodiscard]] ProfileTotals totals() const;

  /// The totals, the devices, the labels, and the ten kernels that took longest with their shapes.
  [[nodiscard]] std::string summary() const;
  /// Writes the records in Chrome's trace format, which Perfetto opens.
  void save_trace(const std::string& path) const;

 private:
  std::shared_ptr<State> state_;
};

/// Times what a context's device does between two points: with events on a GPU, and with the clock
/// on the CPU. It evaluates nothing. For one thread at a time.
class KFUSE_API Timer {
 public:
  explicit Timer(const Context& context);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Neither waits. Starting again forgets the last time.
  void start();
  void stop();
  /// Whether it has been stopped, and the device has got that far.
  [[nodiscard]] bool is_ready() const;
  /// Waits until it is ready.
  [[nodiscard]] double seconds();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kfuse
