#include "runtime/lazy/handles.hpp"

#include <kfuse/profiler.hpp>

namespace kfuse {

using runtime::Handles;

namespace {

void refuse_timing_a_capture(const Context& context) {
  if (!Handles::state(context).queue->is_capturing()) return;
  ir::fail(ErrorCode::invalid_argument,
           "Timer: nothing runs while the stream is being captured into a CUDA graph. Time a "
           "launch of the graph.");
}

}  // namespace

struct Timer::State {
  Context context;
  std::shared_ptr<jit::Stopwatch> stopwatch;
  bool stopped = false;
};

Timer::Timer(const Context& context) : state_(std::make_unique<State>(State{context, nullptr})) {}
Timer::~Timer() = default;

void Timer::start() {
  refuse_timing_a_capture(state_->context);
  const runtime::ContextState& context = Handles::state(state_->context);
  state_->stopwatch = context.queue->start_stopwatch(context.engine.instruments.clock);
  state_->stopped = false;
}

void Timer::stop() {
  if (!state_->stopwatch || state_->stopped)
    ir::fail(ErrorCode::invalid_argument, "Timer: it was stopped, and is not running");
  refuse_timing_a_capture(state_->context);
  state_->stopwatch->stop();
  state_->stopped = true;
}

bool Timer::is_ready() const { return state_->stopped && state_->stopwatch->has_finished(); }

double Timer::seconds() {
  if (!state_->stopped)
    ir::fail(ErrorCode::invalid_argument, "Timer: it has no time until it is started and stopped");
  state_->stopwatch->wait();
  if (const std::optional<jit::Span> span = state_->stopwatch->read()) return span->seconds;
  Handles::state(state_->context).queue->wait();  // It throws the cause, if that is known.
  ir::fail(ErrorCode::device_failed, "Timer: {} gave no time", to_string(state_->context.device()));
}

}  // namespace kfuse
