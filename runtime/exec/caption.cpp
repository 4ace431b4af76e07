#include "runtime/exec/caption.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace kfuse::runtime {
namespace {

constexpr std::size_t most_listed = 4;

/// The first few, and how many more there are.
std::string listed(const auto& items, std::string_view separator, const auto& text_of) {
  std::string text;
  for (std::size_t i = 0; i < std::min(items.size(), most_listed); ++i) {
    if (i > 0) text += separator;
    text += text_of(items[i]);
  }
  if (items.size() > most_listed) text += fmt::format(" and {} more", items.size() - most_listed);
  return text;
}

void add_once(auto& items, auto item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

/// Those of the user's ops, or of a mere copy if that is all there is.
std::string label_of(const BoundGraph& bound, std::span<const fusion::Step> steps) {
  std::vector<std::string_view> of_ops;
  std::vector<std::string_view> of_copies;
  bool has_ops = false;
  // In order of recording, so that the same labels read the same in a kernel and in a pipeline.
  std::vector<ir::NodeId> members;
  for (const fusion::Step& step : steps)
    members.insert(members.end(), step.group.members.begin(), step.group.members.end());
  std::ranges::sort(members);
  for (const ir::NodeId id : members) {
    const bool is_op = bound.graph.structure[id].counted;
    has_ops = has_ops || is_op;
    if (const profiling::LabelPath& label = bound.bindings[id].label)
      add_once(is_op ? of_ops : of_copies, std::string_view(*label));
  }
  const std::vector<std::string_view>& labels = has_ops ? of_ops : of_copies;
  const std::string_view outer = bound.outer_label ? std::string_view(*bound.outer_label) : "";
  if (labels.empty()) return std::string(outer);
  return listed(labels, " + ", [&](std::string_view own) { return profiling::nest(outer, own); });
}

std::string shapes_of(const ir::Graph& graph, std::span<const fusion::Step> steps,
                      const fusion::Pipeline* pipeline) {
  std::vector<ir::NodeId> reads;
  std::vector<ir::NodeId> writes;
  for (const fusion::Step& step : steps) {
    for (const ir::NodeId id : step.reads) {
      if (std::ranges::count(writes, id) == 0) add_once(reads, id);
    }
    for (const ir::NodeId id : step.outputs) writes.push_back(id);
    for (const ir::NodeId id : step.group.members) {
      if (graph.structure[id].op == ir::Op::write) writes.push_back(id);
    }
  }
  // A write's destination is among its operands, but is not read as such.
  for (const ir::NodeId id : writes) {
    if (graph.structure[id].op == ir::Op::write) std::erase(reads, graph.structure.operands(id)[1]);
  }
  if (pipeline != nullptr)
    std::erase_if(writes, [&](ir::NodeId id) { return pipeline->hides(id); });
  const auto shape = [&](ir::NodeId id) { return to_string(graph.shape(id)); };
  return listed(reads, ", ", shape) + (reads.empty() ? "-> " : " -> ") +
         listed(writes, ", ", shape);
}

}  // namespace

void add_caption(profiling::Sample& sample, const BoundGraph& bound, const fusion::Plan& plan,
                 const fusion::Pipeline* pipeline) {
  if (!sample.wants_caption) return;
  const auto steps =
      std::span(plan.steps).subspan(bound.steps_done, pipeline != nullptr ? pipeline->steps : 1);
  sample.record.label = label_of(bound, steps);
  sample.record.shapes = shapes_of(bound.graph, steps, pipeline);
}

}  // namespace kfuse::runtime
