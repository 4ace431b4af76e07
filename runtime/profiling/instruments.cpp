#include "runtime/profiling/instruments.hpp"

#include <algorithm>
#include <chrono>

namespace kfuse::runtime::profiling {
namespace {

// Several times what a stream holds. Past it a launch goes untimed, rather than wait for another.
constexpr std::size_t most_queued = 8192;

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::int64_t thread_number() {
  static std::atomic<std::int64_t> threads = 0;
  thread_local const std::int64_t number = ++threads;
  return number;
}

}  // namespace

Instruments::Instruments(Devices& devices, const Environment& environment)
    : peaks(devices),
      clock(steady_seconds),
      nvtx_(Nvtx::load(environment.nvtx_tool)),
      on_(nvtx_ != nullptr) {}

void Instruments::set_listeners(Listeners listeners, std::shared_ptr<const Listeners>& replaced) {
  replaced = listeners.empty() ? nullptr : std::make_shared<const Listeners>(std::move(listeners));
  listeners_.swap(replaced);
  on_ = listeners_ != nullptr || nvtx_ != nullptr;
}

void Instruments::add(std::shared_ptr<Listener> listener) {
  std::shared_ptr<const Listeners> replaced;
  const std::lock_guard lock(mutex_);
  Listeners all = listeners_ ? *listeners_ : Listeners{};
  all.push_back(std::move(listener));
  set_listeners(std::move(all), replaced);
}

void Instruments::remove(const Listener& listener) {
  std::shared_ptr<const Listeners> replaced;
  const std::lock_guard lock(mutex_);
  Listeners all = listeners_ ? *listeners_ : Listeners{};
  std::erase_if(all, [&](const auto& each) { return each.get() == &listener; });
  set_listeners(std::move(all), replaced);
}

void Instruments::tell(const Listeners& audience, const Sample& sample) noexcept {
  for (const std::shared_ptr<Listener>& listener : audience) {
    try {
      if (!listener->hear(sample) || std::ranges::count(follow_ups_, listener) > 0) continue;
      follow_ups_.push_back(listener);
      has_follow_ups_ = true;
    } catch (const std::bad_alloc&) {
      listener->miss();
    }
  }
}

void Instruments::deliver(Timed& timed) noexcept {
  const std::optional<jit::Span> span = timed.stopwatch ? timed.stopwatch->read() : std::nullopt;
  if (!span) {
    for (const std::shared_ptr<Listener>& listener : *timed.audience) listener->miss();
    return;
  }
  timed.sample.record.start_seconds = span->start;
  timed.sample.record.seconds = span->seconds;
  tell(*timed.audience, timed.sample);
}

void Instruments::submit(Sample sample) {
  if (!are_on()) return;
  sample.peaks = &peaks;
  if (!sample.record.start_seconds) sample.record.start_seconds = clock() - sample.record.seconds;
  const std::lock_guard lock(mutex_);
  if (listeners_) tell(*listeners_, sample);
}

void Instruments::spend(double ProfileTotals::* total, double seconds) noexcept {
  const std::lock_guard lock(mutex_);
  if (!listeners_) return;
  for (const std::shared_ptr<Listener>& listener : *listeners_) listener->spend(total, seconds);
}

void Instruments::collect(Lane& lane, std::list<Timed>& done) {
  while (!lane.queued.empty() && lane.queued.front().stopwatch->has_finished()) {
    done.splice(done.end(), lane.queued, lane.queued.begin());
    --queued_count_;
    deliver(done.back());
  }
}

void Instruments::enqueue(const jit::Queue& queue, Timed&& timed) {
  std::list<Timed> done;
  const std::lock_guard lock(mutex_);
  Lane& lane = lanes_.try_emplace(&queue, Lane{std::ssize(lanes_) + 1, {}}).first->second;
  collect(lane, done);
  // Contexts that have gone quiet still hold their last launches.
  if (queued_count_ >= most_queued / 2) {
    for (auto& [other, its_lane] : lanes_) collect(its_lane, done);
  }
  timed.sample.record.track = lane.track;
  lane.queued.push_back(std::move(timed));
  ++queued_count_;
}

void Instruments::poll() {
  if (queued_count_ == 0) return;
  std::list<Timed> done;
  const std::lock_guard lock(mutex_);
  for (auto& [queue, lane] : lanes_) collect(lane, done);
}

void Instruments::flush() {
  std::vector<std::shared_ptr<jit::Stopwatch>> latest;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [queue, lane] : lanes_) {
      if (!lane.queued.empty()) latest.push_back(lane.queued.back().stopwatch);
    }
  }
  for (const std::shared_ptr<jit::Stopwatch>& stopwatch : latest) stopwatch->wait();
  poll();
}

void Instruments::run_follow_ups() {
  if (Undisturbed::on_this_thread()) return;
  Listeners due;
  {
    const std::lock_guard lock(mutex_);
    due.swap(follow_ups_);
    has_follow_ups_ = false;
  }
  // What a callback's own kernels raise waits for the next time, so that callbacks cannot nest.
  const Undisturbed undisturbed;
  for (const std::shared_ptr<Listener>& listener : due) listener->follow_up();
}

Instruments::Probe::Probe(Instruments& instruments, jit::Queue* queue,
                          const std::function<void(Sample&)>& describe) noexcept
    : instruments_(instruments), queue_(queue) {
  {
    const std::lock_guard lock(instruments.mutex_);
    timed_.audience = instruments.listeners_;
  }
  try {
    Sample& sample = timed_.sample;
    sample.peaks = &instruments.peaks;
    sample.record.track = thread_number();
    sample.wants_caption =
        timed_.audience && std::ranges::any_of(*timed_.audience, &Listener::wants_captions);
    describe(sample);
    if (const Nvtx* nvtx = instruments.nvtx_) {
      const LaunchRecord& record = sample.record;
      nvtx->push(
          ((record.kind == RecordKind::compilation ? "compile " : "") + record.name).c_str());
      in_range_ = true;
    }
    if (!timed_.audience || (queue != nullptr && instruments.queued_count_ >= most_queued)) return;
    if (queue != nullptr && queue->is_capturing()) return;
    timed_.stopwatch = queue != nullptr ? queue->start_stopwatch(instruments.clock)
                                        : std::make_shared<jit::HostStopwatch>(instruments.clock);
  } catch (const std::exception&) {
    // The listeners count it as untimed. If the device has failed, the work itself says so.
    timed_.stopwatch = nullptr;
  }
}

Instruments::Probe::~Probe() {
  if (in_range_) instruments_.nvtx_->pop();
}

void Instruments::Probe::finish() noexcept {
  if (!timed_.audience) return;
  if (!timed_.stopwatch) {
    instruments_.poll();  // It may have been for want of room.
  } else {
    timed_.stopwatch->stop();
    try {
      if (queue_ != nullptr && queue_->is_asynchronous())
        return instruments_.enqueue(*queue_, std::move(timed_));
    } catch (const std::bad_alloc&) {
      timed_.stopwatch = nullptr;
    }
  }
  const std::lock_guard lock(instruments_.mutex_);
  instruments_.deliver(timed_);
}

}  // namespace kfuse::runtime::profiling
