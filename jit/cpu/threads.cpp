#include "jit/cpu/threads.hpp"

#include "cache/fork_safe_mutex.hpp"
#include "jit/cpu/cores.hpp"
#include "jit/host_call.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

namespace kfuse::jit::cpu {
namespace {

// Starting TBB in a process takes 1.5 ms on an AMD EPYC (Zen 3), as long as this many shares do.
constexpr std::int64_t shares_to_start = 256;
std::atomic<std::int64_t> shares_before_start = shares_to_start;

bool is_forked_child() { return cache::fork_depth() > 0; }

/// TBB destroys its statics as the process exits, when other threads may still be computing. This
/// library is finalised before those that it needs, and from then on it stays out of TBB.
class TbbVisit {
 public:
  TbbVisit() : is_let_in_((++visitors, !is_closed)) {}
  TbbVisit(const TbbVisit&) = delete;
  TbbVisit& operator=(const TbbVisit&) = delete;
  ~TbbVisit() { --visitors; }

  [[nodiscard]] bool is_let_in() const { return is_let_in_; }

  /// Only the start of a visit needs the statics. Its end may never come, if a signal's handler has
  /// called `exit` from inside it.
  static void close() {
    is_closed = true;
    for (int waits = 0; waits < 200 && visitors > 0 && !is_forked_child(); ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static inline std::atomic<int> visitors = 0;
  static inline std::atomic<bool> is_closed = false;

  bool is_let_in_;
};

[[gnu::destructor]] void leave_tbb() { TbbVisit::close(); }

}  // namespace

struct Threads::Arena {
  std::once_flag started;
  std::optional<BindingOpenMp> openmp;
  std::unique_ptr<tbb::task_arena> arena;
};

Threads::Threads(int count, ParallelFor host)
    : count_(count > 0 ? count : usable_cores()),
      host_(std::move(host)),
      arena_(std::make_unique<Arena>()) {
  if (host_.run) count_ = host_.threads;
}

Threads::~Threads() {
  // Ending an arena would enter TBB too.
  const TbbVisit visit;
  if (is_forked_child() || !visit.is_let_in()) std::ignore = arena_->arena.release();
  arena_->arena.reset();
}

int Threads::count() const { return is_forked_child() ? 1 : count_; }

int Threads::count_for(std::int64_t shares, std::int64_t most) const {
  const auto wanted =
      static_cast<int>(std::clamp<std::int64_t>(std::min(shares, most), 1, count()));
  if (wanted == 1 || host_.run || shares_before_start.load(std::memory_order_relaxed) <= 0)
    return wanted;
  // Until the work so far would have paid for the start, a short-lived process is quicker without.
  return (shares_before_start -= shares) > 0 ? 1 : wanted;
}

void Threads::run(int workers, const std::function<void(int)>& body) {
  if (host_.run) {
    call_host(ErrorCode::callback_failed, "parallel_for", [&] { host_.run(workers, body); });
    return;
  }
  const TbbVisit visit;
  if (!visit.is_let_in()) {
    for (int worker = 0; worker < workers; ++worker) body(worker);
    return;
  }
  std::call_once(arena_->started, [&] {
    shares_before_start = 0;
    arena_->openmp = find_binding_openmp();
    if (arena_->openmp) return;
    // TBB prints a warning if it is asked for more threads than it may start.
    const auto allowed =
        tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
    arena_->arena = std::make_unique<tbb::task_arena>(
        static_cast<int>(std::min(static_cast<std::size_t>(count_), allowed)));
  });
  if (const std::optional<BindingOpenMp>& openmp = arena_->openmp)
    return detail::run_on_openmp(openmp->parallel, std::min(count_, openmp->cores), workers, body);
  arena_->arena->execute([&] {
    // Isolated, or a host's cancelled TBB task would silently cancel half of a kernel.
    tbb::task_group_context context(tbb::task_group_context::isolated);
    tbb::parallel_for(0, workers, body, tbb::simple_partitioner{}, context);
  });
}

}  // namespace kfuse::jit::cpu
