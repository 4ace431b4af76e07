#include "fusion/waves.hpp"

#include <map>
#include <set>

namespace kfuse::fusion {
namespace {

using ir::NodeId;

constexpr std::size_t least_twins = 4;
constexpr std::size_t longest_wave = 256;  // Of new results, whose operands all stay until it ends.

/// Returns whether there are any.
bool mark_twins(std::span<Step> wave) {
  std::map<std::string, std::vector<ir::Kernel*>> alike;
  for (Step& step : wave) {
    ir::Kernel& kernel = step.kernels[0].kernel;
    if (!kernel.has_reduction) alike[kernel.key()].push_back(&kernel);
  }
  std::erase_if(alike, [](const auto& each) { return each.second.size() < least_twins; });
  for (const auto& [key, twins] : alike) {
    for (ir::Kernel* twin : twins) twin->has_twins = true;
  }
  return !alike.empty();
}

/// Each write goes in the first wave after those that make what it reads, or read what it spoils.
void sort_writes(const ir::Structure& graph, std::span<Step> writes) {
  std::vector<std::size_t> readable_from(graph.size());
  std::vector<std::size_t> writable_from(graph.size());
  std::vector<std::vector<Step>> waves;
  for (Step& step : writes) {
    std::size_t wave = 0;
    for (const NodeId id : step.reads) wave = std::max(wave, readable_from[id]);
    for (const NodeId id : step.group.members) {
      for (const ir::Overlap& overlap :
           std::ranges::equal_range(graph.overlaps, id, {}, &ir::Overlap::write))
        wave = std::max(wave, writable_from[overlap.input]);
    }
    for (const NodeId id : step.reads) writable_from[id] = std::max(writable_from[id], wave + 1);
    for (const NodeId id : step.outputs) readable_from[id] = wave + 1;
    waves.resize(std::max(waves.size(), wave + 1));
    waves[wave].push_back(std::move(step));
  }
  for (auto next = writes.begin(); std::vector<Step> & wave : waves) {
    wave[0].wave = wave.size();
    if (graph.costs().twins_share_launches) mark_twins(wave);
    next = std::ranges::move(wave, next).out;
  }
}

/// How many of the first steps are small, and use nothing that another of them makes.
std::size_t count_independent(const ir::Structure& graph, std::span<const Step> steps) {
  std::set<NodeId> made;
  std::size_t count = 0;
  for (const Step& step : steps.first(std::min(steps.size(), longest_wave))) {
    if (step.kind != Step::Kind::kernels || step.kernels.size() != 1) break;
    const ir::Kernel& kernel = step.kernels[0].kernel;
    if (kernel.has_reduction || kernel.has_checks || kernel.is_pipelined ||
        std::ranges::any_of(step.outputs, [&](NodeId id) { return graph[id].large; }) ||
        std::ranges::any_of(step.reads, [&](NodeId id) { return made.contains(id); }))
      break;
    made.insert(step.outputs.begin(), step.outputs.end());
    ++count;
  }
  return count;
}

}  // namespace

void find_waves(const ir::Structure& graph, std::vector<Step>& steps) {
  const std::span writes(std::ranges::find(steps, Step::Kind::write, &Step::kind), steps.end());
  if (writes.size() > 1 &&
      std::ranges::all_of(writes, [](const Step& step) { return step.kernels.size() == 1; }))
    sort_writes(graph, writes);
  for (std::span rest(steps); graph.costs().twins_share_launches && !rest.empty();) {
    const std::size_t count = count_independent(graph, rest);
    if (count >= least_twins && mark_twins(rest.first(count))) rest[0].wave = count;
    rest = rest.subspan(std::max<std::size_t>(count, 1));
  }
}

}  // namespace kfuse::fusion
