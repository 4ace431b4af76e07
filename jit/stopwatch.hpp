#pragma once

#include <functional>
#include <optional>

namespace kfuse::jit {

/// The host's time, in seconds.
using Clock = std::function<double()>;

struct Span {
  double start = 0;  ///< On the host's clock.
  double seconds = 0;

  [[nodiscard]] double end() const { return start + seconds; }
};

/// Times the work that one queue is given between the making of this and `stop`. A failure of the
/// device is never thrown from here, so that timing cannot spoil an evaluation: the queue's next
/// `wait` reports it.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  virtual void stop() = 0;
  // The rest come after `stop`, from any threads.
  [[nodiscard]] virtual bool has_finished() const { return true; }
  virtual void wait() const {}
  /// Once it has finished. Nothing if the device failed.
  [[nodiscard]] virtual std::optional<Span> read() const = 0;
};

/// For work that is done when the call that asked for it returns.
class HostStopwatch final : public Stopwatch {
 public:
  explicit HostStopwatch(const Clock& clock) : clock_(clock), span_{clock()} {}

  void stop() override { span_.seconds = clock_() - span_.start; }
  [[nodiscard]] std::optional<Span> read() const override { return span_; }

 private:
  const Clock& clock_;
  Span span_;
};

}  // namespace kfuse::jit
