#pragma once

// Times what an engine runs, and hands the records to whoever listens.

#include "runtime/profiling/listener.hpp"
#include "runtime/profiling/nvtx.hpp"
#include "runtime/profiling/peaks.hpp"

#include <atomic>
#include <list>
#include <memory>
#include <vector>

namespace kfuse::runtime::profiling {

/// Thread-safe.
class Instruments {
 public:
  class Probe;

  Instruments(Devices& devices, const Environment& environment);

  /// Whether a Probe would have anyone to tell.
  [[nodiscard]] bool are_on() const { return on_.load(std::memory_order_relaxed); }
  void add(std::shared_ptr<Listener> listener);
  void remove(const Listener& listener);

  /// For work that was timed elsewhere.
  void submit(Sample sample);
  void spend(double ProfileTotals::* total, double seconds) noexcept;
  /// Hands on the launches that a GPU has finished.
  void poll();
  /// Waits for those that are queued, and hands them on.
  void flush();
  /// Does what the listeners could not do under the lock. Call it with none held, and outside any
  /// evaluation.
  void follow_up() {
    if (has_follow_ups_.load(std::memory_order_relaxed)) run_follow_ups();
  }

  Peaks peaks;
  jit::Clock clock;  ///< Tests replace it, before anyone listens.

 private:
  using Listeners = std::vector<std::shared_ptr<Listener>>;

  struct Timed {
    Sample sample;
    std::shared_ptr<jit::Stopwatch> stopwatch;  ///< Null if it could not be timed.
    std::shared_ptr<const Listeners> audience;
  };
  /// Lists, so that an entry can be moved out and destroyed after unlocking.
  struct Lane {
    std::int64_t track = 0;
    std::list<Timed> queued;
  };

  void set_listeners(Listeners listeners, std::shared_ptr<const Listeners>& replaced);
  void enqueue(const jit::Queue& queue, Timed&& timed);
  void collect(Lane& lane, std::list<Timed>& done);
  void deliver(Timed& timed) noexcept;
  void tell(const Listeners& audience, const Sample& sample) noexcept;
  void run_follow_ups();

  const Nvtx* nvtx_;
  std::atomic<bool> on_;
  std::atomic<bool> has_follow_ups_ = false;
  std::atomic<std::size_t> queued_count_ = 0;
  cache::ForkSafeMutex mutex_;
  std::shared_ptr<const Listeners> listeners_;  // Null if there are none.
  Listeners follow_ups_;
  std::map<const jit::Queue*, Lane> lanes_;
};

/// Times some work from its construction to `finish`. Work that throws leaves no record. Nothing
/// here throws, since it stands between writes that must all happen or none.
class Instruments::Probe {
 public:
  /// `describe` fills in the Sample, all but its times. No queue means work of the host's thread.
  Probe(Instruments& instruments, jit::Queue* queue,
        const std::function<void(Sample&)>& describe) noexcept;
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  void finish() noexcept;

 private:
  Instruments& instruments_;
  jit::Queue* queue_;
  Undisturbed undisturbed_;
  Timed timed_;
  bool in_range_ = false;
};

}  // namespace kfuse::runtime::profiling
