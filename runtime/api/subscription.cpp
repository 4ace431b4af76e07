#include "runtime/api/subscription.hpp"

#include <algorithm>

namespace kfuse::runtime::profiling {

Subscription::Subscription(EngineState& engine, std::shared_ptr<Listener> listener)
    : listener_(std::move(listener)),
      clock_(engine.instruments.clock),
      engines_{engine.shared_from_this()} {}

void Subscription::add_engine(EngineState& engine) {
  const std::shared_ptr<EngineState> shared = engine.shared_from_this();
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(engines_, shared) > 0) return;
  engines_.push_back(shared);
  if (running_) engine.instruments.add(listener_);
}

void Subscription::switch_to(bool running) {
  if (running_.exchange(running) == running) return;
  listener_->set_running(running, now());
  for (const std::shared_ptr<EngineState>& engine : engines_)
    running ? engine->instruments.add(listener_) : engine->instruments.remove(*listener_);
}

void Subscription::set_running(bool running) {
  const std::lock_guard lock(mutex_);
  switch_to(running);
}

void Subscription::enter_scope() {
  const std::lock_guard lock(mutex_);
  if (scopes_++ == 0) ran_before_scopes_ = running_;
  switch_to(true);
}

void Subscription::leave_scope() {
  const std::lock_guard lock(mutex_);
  if (--scopes_ == 0) switch_to(ran_before_scopes_);
}

void Subscription::catch_up(void (Instruments::*how)()) {
  std::vector<std::shared_ptr<EngineState>> engines;
  {
    const std::lock_guard lock(mutex_);
    engines = engines_;
  }
  for (const std::shared_ptr<EngineState>& engine : engines) {
    (engine->instruments.*how)();
    engine->instruments.follow_up();
  }
}

void Subscription::poll() { catch_up(&Instruments::poll); }
void Subscription::flush() { catch_up(&Instruments::flush); }

}  // namespace kfuse::runtime::profiling
