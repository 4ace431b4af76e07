#pragma once

// The Listener behind a Monitor: it sorts samples into windows, and keeps the alerts and metrics.

#include "cache/fork_safe_mutex.hpp"
#include "runtime/profiling/tallies.hpp"
#include "runtime/profiling/window.hpp"

#include <map>
#include <tuple>

namespace kfuse::runtime::profiling {

class Watcher final : public Listener {
 public:
  struct Watched {
    Window window;
    Peaks* peaks = nullptr;
    std::int64_t last_operation = 0;
  };
  /// The kernel's id and name, the device and the size class.
  using Key = std::tuple<std::uint64_t, std::string, std::string, std::int64_t>;

  /// All that `clear` forgets.
  struct Findings {
    std::map<Key, Watched, std::less<>> windows;
    std::deque<Alert> untaken;
    std::deque<Alert> unannounced;  ///< To the callback.
    LiveMetrics metrics;            ///< Without what follows from the times.
    BusyTime busy;
    Spending spending;
  };

  bool hear(const Sample& sample) override;
  void miss() noexcept override;
  void follow_up() override;
  void set_running(bool running, double now) override;

  cache::ForkSafeMutex mutex;  ///< Guards the rest.
  MonitorOptions options;
  std::shared_ptr<const Monitor::Callback> callback;
  Findings findings;
  WallTime wall;

 private:
  Watched& window_for(const LaunchRecord& record);
  void keep(const Alert& alert);
};

}  // namespace kfuse::runtime::profiling
