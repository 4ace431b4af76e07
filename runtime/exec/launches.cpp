#include "runtime/exec/launches.hpp"

#include <algorithm>
#include <unordered_set>

namespace kfuse::runtime {
namespace {

// Queueing a CUDA graph is taken to cost about as much as two or three kernels, and making one as
// much as a few runs of it. Neither has been measured on a card.
constexpr std::size_t least_batched_kernels = 4;
constexpr int runs_before_batching = 3;

}  // namespace

Launches::Launches(const fusion::Plan& plan, const BoundGraph& bound) {
  std::size_t count = 0;
  for (const fusion::Step& step : plan.steps) {
    first_slots_.push_back(std::exchange(count, count + step.kernels.size()));
    counts.push_back(count_step(bound, plan, step, true));
  }
  // The host has to look at what checks indices before it queues any write.
  const bool checks = std::ranges::any_of(plan.steps, [](const fusion::Step& step) {
    return std::ranges::any_of(step.kernels, [](auto& each) { return each.kernel.has_checks; });
  });
  const auto can_batch = [&](const fusion::Step& step) {
    return step.kind == fusion::Step::Kind::kernels ||
           (step.kind == fusion::Step::Kind::write && !checks);
  };
  for (std::size_t first = 0, end = 0; first < plan.steps.size(); first = ++end) {
    std::size_t kernels = 0;
    for (; end < plan.steps.size() && can_batch(plan.steps[end]); ++end)
      kernels += plan.steps[end].kernels.size();
    if (kernels < least_batched_kernels) continue;
    stretches_[first].steps = end - first;
    stretches_[first].writes = plan.steps[end - 1].kind == fusion::Step::Kind::write;
  }
}

Launches::Stretch* Launches::hot_stretch(std::size_t step) {
  const auto found = stretches_.find(step);
  if (found == stretches_.end()) return nullptr;
  if (found->second.runs == runs_before_batching) return &found->second;
  ++found->second.runs;
  return nullptr;
}

Launches::Slot& Launches::slot(jit::Queue& queue, const fusion::Plan& plan, std::size_t step,
                               std::size_t kernel, std::size_t stage) {
  // The writes, which come last, are all ready at once. Each has at most four kernels.
  const bool writes = plan.steps[step].kind == fusion::Step::Kind::write;
  const std::size_t shared = writes ? 4 * (plan.steps.size() - 1 - step) + kernel : stage;
  const std::size_t index = are_kept() ? first_slots_[step] + kernel : shared;
  while (slots_.size() <= index) slots_.push_back({queue.make_launch(), {}});
  return slots_[index];
}

void Launches::clear() noexcept {
  for (const Slot& slot : slots_) slot.launch->clear();
}

std::size_t Launches::bytes() const {
  constexpr std::size_t launch_bytes = 1024;
  std::size_t total = sizeof(Launches);
  std::unordered_set<const jit::Code*> seen;
  for (const Slot& slot : slots_) {
    total += launch_bytes + 2 * slot.arguments.maps.size() * sizeof(ir::IndexMap);
    if (slot.code && seen.insert(slot.code.get()).second) total += slot.code->bytes();
  }
  return total;
}

}  // namespace kfuse::runtime
