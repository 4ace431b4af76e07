#include "jit/cuda/driver/timing.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

// Two for each of the launches that a stream holds before the driver makes the host wait.
constexpr std::size_t most_idle_events = 2048;

}  // namespace

class Timing::Watch final : public Stopwatch {
 public:
  Watch(Timing& timing, Handle stream, const Clock& clock)
      : timing_(timing), stream_(stream), clock_(clock), queued_(clock()) {
    timing_.gpu_.clean_up([&] { begin_ = timing_.mark(stream_); });
  }

  void stop() override {
    if (begin_) timing_.gpu_.clean_up([&] { end_ = timing_.mark(stream_); });
  }

  [[nodiscard]] bool has_finished() const override {
    bool finished = true;
    if (end_) timing_.gpu_.clean_up([&] { finished = end_->has_passed(); });
    return finished;
  }

  void wait() const override {
    if (end_) timing_.gpu_.clean_up([&] { end_->wait(); });
  }

  [[nodiscard]] std::optional<Span> read() const override {
    std::optional<Span> span;
    if (end_) timing_.gpu_.clean_up([&] { span = timing_.place(begin_, end_, queued_, clock_()); });
    return span;
  }

 private:
  Timing& timing_;
  Handle stream_;
  const Clock& clock_;
  double queued_;
  Mark begin_;
  Mark end_;
};

std::shared_ptr<Stopwatch> Timing::start(Handle stream, const Clock& clock) {
  return std::make_shared<Watch>(*this, stream, clock);
}

Timing::Mark Timing::mark(Handle stream) {
  std::unique_ptr<Event> event;
  {
    const std::lock_guard lock(pool_mutex_);
    idle_.reserve(most_idle_events);  // So that giving one back cannot fail.
    if (!idle_.empty()) {
      event = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!event) event = std::make_unique<Event>(gpu_, Event::Timing::on);
  event->record(stream);
  return {event.release(), [this](Event* used) {
            std::unique_ptr<Event> owned(used);
            // In a forked child the mutex may belong to a thread that is gone.
            if (!Driver::is_usable()) return;
            const std::lock_guard lock(pool_mutex_);
            if (idle_.size() < most_idle_events) idle_.push_back(std::move(owned));
          }};
}

/// The driver gives only the time between two events, as a float, so each span is placed from the
/// one before. That needs no wait to tie the clocks together: work starts no sooner than it was
/// queued, which is exact whenever the stream was idle, and ends no later than it is read.
Span Timing::place(const Mark& begin, const Mark& end, double queued, double now) {
  Span span{queued, end->seconds_since(*begin)};
  const std::lock_guard lock(anchor_mutex_);
  if (anchor_) {
    const double chained = anchor_time_ + begin->seconds_since(*anchor_);
    span.start = std::max(queued, std::min(chained, now - span.seconds));
  }
  anchor_ = end;
  anchor_time_ = span.end();
  return span;
}

}  // namespace kfuse::jit::cuda
