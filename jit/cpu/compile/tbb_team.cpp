// The library's own threads. The runtime for built programs has another Team, and so needs no TBB.

#include "cache/fork_safe_mutex.hpp"
#include "jit/cpu/cores.hpp"
#include "jit/cpu/threads.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace kfuse::jit::cpu {
namespace {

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
    for (int waits = 0; waits < 200 && visitors > 0 && cache::fork_depth() == 0; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static inline std::atomic<int> visitors = 0;
  static inline std::atomic<bool> is_closed = false;

  bool is_let_in_;
};

[[gnu::destructor]] void leave_tbb() { TbbVisit::close(); }

/// Where an OpenMP runtime has bound the process's threads, only its own can reach the other cores.
class TbbTeam final : public Team {
 public:
  explicit TbbTeam(int count) : count_(count) {}
  TbbTeam(const TbbTeam&) = delete;
  TbbTeam& operator=(const TbbTeam&) = delete;
  ~TbbTeam() override {
    // Ending an arena would enter TBB too.
    const TbbVisit visit;
    if (cache::fork_depth() > 0 || !visit.is_let_in()) std::ignore = arena_.release();
    arena_.reset();
  }

  void run(int workers, const std::function<void(int)>& body) override {
    const TbbVisit visit;
    if (!visit.is_let_in()) {
      for (int worker = 0; worker < workers; ++worker) body(worker);
      return;
    }
    std::call_once(started_, [&] { start(); });
    if (openmp_) {
      return detail::run_on_openmp(openmp_->parallel, std::min(count_, openmp_->cores), workers,
                                   body);
    }
    arena_->execute([&] {
      // Isolated, or a host's cancelled TBB task would silently cancel half of a kernel.
      tbb::task_group_context context(tbb::task_group_context::isolated);
      tbb::parallel_for(0, workers, body, tbb::simple_partitioner{}, context);
    });
  }

 private:
  void start() {
    openmp_ = find_binding_openmp();
    if (openmp_) return;
    // TBB prints a warning if it is asked for more threads than it may start.
    const auto allowed =
        tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
    arena_ = std::make_unique<tbb::task_arena>(
        static_cast<int>(std::min(static_cast<std::size_t>(count_), allowed)));
  }

  int count_;
  std::once_flag started_;
  std::optional<BindingOpenMp> openmp_;
  std::unique_ptr<tbb::task_arena> arena_;
};

}  // namespace

std::unique_ptr<Team> make_team(int count) { return std::make_unique<TbbTeam>(count); }

}  // namespace kfuse::jit::cpu
