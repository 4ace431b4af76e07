#pragma once

#include "runtime/profiling/instruments.hpp"
#include "runtime/selection/choice.hpp"
#include "runtime/system/devices.hpp"

namespace kfuse::runtime {

/// An engine's selection config, executors and performance database. Thread-safe.
class Selector {
 public:
  /// Scores a place by running ops there, which is beyond this layer. Nothing if it cannot run
  /// them.
  using Calibrate = std::optional<DeviceScore> (*)(const Place&, EngineOptions);

  Selector(Devices& devices, profiling::Instruments& instruments)
      : devices_(devices), instruments_(instruments) {}

  [[nodiscard]] bool is_on() const { return on_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::shared_ptr<const Roster> roster() const;

  // If either of these throws, nothing has changed but the calibration.
  void set_config(const SelectionConfig& config, Calibrate calibrate);
  void add_executor(experimental::Executor executor, Calibrate calibrate);
  /// For the calibration's own engine: sends everything there, and calibrates nothing.
  void send_all_to(const Place& executor);

  std::vector<DeviceScore> calibrate_afresh(Calibrate calibrate);

  const std::shared_ptr<Database> database = std::make_shared<Database>();

 private:
  void change(Calibrate calibrate, const std::function<void(Roster&)>& edit);
  /// Does nothing, and returns false, if the roster is no longer `expected`.
  bool replace(const std::shared_ptr<const Roster>& expected, Roster next);
  [[nodiscard]] std::vector<Place> open_places(const Roster& roster);
  [[nodiscard]] Place open_place(const Roster& roster, const std::string& name);

  Devices& devices_;
  profiling::Instruments& instruments_;
  std::atomic<bool> on_ = false;
  mutable cache::ForkSafeMutex mutex_;
  std::shared_ptr<const Roster> roster_ = std::make_shared<const Roster>();
};

}  // namespace kfuse::runtime
