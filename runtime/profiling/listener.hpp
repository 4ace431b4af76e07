#pragma once

#include <kfuse/profiler.hpp>

namespace kfuse::runtime::profiling {

class Peaks;

inline constexpr std::size_t max_name_bytes = 1024;

/// A record, and what only the engine knows beside it.
struct Sample {
  LaunchRecord record;  ///< Its throughput is left empty.
  /// What its time should grow with: bytes moved, or else an external op's operands' bytes.
  double weight = 1;
  double instructions = 0;     ///< See fusion::Work.
  Peaks* peaks = nullptr;      ///< Of the engine that ran it.
  bool wants_caption = false;  ///< Whether the label and the shapes are worth writing.

  [[nodiscard]] double start() const { return record.start_seconds.value_or(0); }
  [[nodiscard]] double end() const { return start() + record.seconds; }
};

/// Hears of all that starts while it is added to an engine's Instruments. On a GPU that may be
/// after it has been removed.
class Listener {
 public:
  virtual ~Listener() = default;

  /// Called under the engine's lock for these, so it must be quick and call neither the host nor
  /// the engine. Its own mutex has the rank `listener`. Returns whether it wants `follow_up`.
  virtual bool hear(const Sample& sample) = 0;
  [[nodiscard]] virtual bool wants_captions() const { return false; }
  /// As `hear`, for a launch that could not be timed.
  virtual void miss() noexcept {}
  /// The same for some of the host's own time.
  virtual void spend(double ProfileTotals::* /*total*/, double /*seconds*/) noexcept {}
  /// Called between evaluations, with no lock held.
  virtual void follow_up() {}
  /// Called by a Subscription, with each change.
  virtual void set_running(bool /*running*/, double /*now*/) {}
};

}  // namespace kfuse::runtime::profiling
