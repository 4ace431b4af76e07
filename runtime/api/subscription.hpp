#pragma once

#include "runtime/lazy/engine_state.hpp"

namespace kfuse::runtime::profiling {

/// Joins a Listener to some engines, which it keeps alive, while it is running. Thread-safe.
class Subscription {
 public:
  Subscription(EngineState& engine, std::shared_ptr<Listener> listener);
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() { set_running(false); }

  void add_engine(EngineState& engine);
  void set_running(bool running);
  [[nodiscard]] bool is_running() const { return running_; }
  void enter_scope();
  void leave_scope();

  /// Brings the listener up to date: with what has finished, or with all that is queued.
  void poll();
  void flush();
  [[nodiscard]] double now() const { return clock_(); }

 private:
  void switch_to(bool running);
  void catch_up(void (Instruments::*how)());

  const std::shared_ptr<Listener> listener_;
  const jit::Clock& clock_;
  cache::ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<EngineState>> engines_;
  std::atomic<bool> running_ = false;
  int scopes_ = 0;
  bool ran_before_scopes_ = false;
};

}  // namespace kfuse::runtime::profiling
