#pragma once

#include "cache/fork_safe_mutex.hpp"
#include "fusion/lower/kernel_plan.hpp"

#include <kfuse/tuning.hpp>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>

namespace kfuse::runtime {

class Services;

/// It is kept on disk as its bytes.
struct Winner {
  std::int64_t usual_nanoseconds = 0;
  std::int64_t nanoseconds = 0;
  ir::Tuning::Steps steps{};
};

/// The schedules that an engine has been tuned to. Thread-safe.
class Tunings {
 public:
  /// What a winner holds for. It holds at any address, and for any scalars.
  static std::string key(const fusion::KernelPlan& kernel, const ir::Arguments& arguments);

  [[nodiscard]] std::optional<Winner> find(Device device, std::string key) const;
  void add(Device device, std::string key, const Winner& winner);
  /// Sets the arguments' tuning.
  void apply(Device device, const fusion::KernelPlan& kernel, ir::Arguments& arguments) const {
    arguments.tuning = {};
    if (!has_any_.load(std::memory_order_relaxed)) return;
    arguments.tuning.steps = find(device, key(kernel, arguments)).value_or(Winner{}).steps;
  }

 private:
  mutable cache::ForkSafeMutex mutex_;
  std::unordered_map<std::string, Winner> winners_;
  std::atomic<bool> has_any_ = false;
};

/// While it lives, the kernels that this thread is about to run are tuned first.
class TuningScope {
 public:
  /// Null stands for every engine.
  explicit TuningScope(const Services* engine);
  TuningScope(const TuningScope&) = delete;
  TuningScope& operator=(const TuningScope&) = delete;
  ~TuningScope();

  /// Null unless this thread is tuning the engine.
  static TuningScope* of(const Services& engine) {
    return open != nullptr && (open->only_ == nullptr || open->only_ == &engine) ? open : nullptr;
  }
  [[nodiscard]] bool has_met(Services& engine, Device device, const std::string& key) const;
  void add(Services& engine, Device device, const std::string& key, TunedKernel kernel);

  TuningReport report;

 private:
  struct Met {
    std::shared_ptr<const void> engine;
    std::set<std::string> keys;
  };

  static inline thread_local TuningScope* open = nullptr;

  const Services* only_;
  std::map<Services*, Met> met_;
};

}  // namespace kfuse::runtime
