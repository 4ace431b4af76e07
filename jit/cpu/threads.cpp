#include "jit/cpu/threads.hpp"

#include "cache/fork_safe_mutex.hpp"
#include "jit/cpu/cores.hpp"
#include "jit/host_call.hpp"

#include <algorithm>
#include <atomic>

namespace kfuse::jit::cpu {
namespace {

// Starting TBB in a process takes 1.5 ms on an AMD EPYC (Zen 3), as long as this many shares do.
constexpr std::int64_t shares_to_start = 256;
std::atomic<std::int64_t> shares_before_start = shares_to_start;

}  // namespace

Threads::Threads(int count, ParallelFor host)
    : count_(count > 0 ? count : usable_cores()), host_(std::move(host)) {
  if (host_.run) count_ = host_.threads;
  if (!host_.run && count_ > 1) team_ = make_team(count_);
}

int Threads::count() const { return cache::fork_depth() > 0 ? 1 : count_; }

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
  if (!team_) {
    for (int worker = 0; worker < workers; ++worker) body(worker);
    return;
  }
  if (shares_before_start.load(std::memory_order_relaxed) > 0) shares_before_start = 0;
  team_->run(workers, body);
}

}  // namespace kfuse::jit::cpu
