#include "runtime/exec/report.hpp"

#include "ir/fail.hpp"
#include "runtime/exec/accounting.hpp"
#include "runtime/selection/selector.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace kfuse::runtime {
namespace {

using ir::NodeId;
using ir::Op;

bool is_external(const fusion::Step& step) { return step.kind == fusion::Step::Kind::external; }

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string type_of(const ir::Graph& graph, NodeId id) {
  return fmt::format("{}{}", name_of(graph.structure[id].dtype), graph.shape(id));
}

/// An operand with its views around it, such as "slice(%3)".
std::string operand_text(const Report& report, NodeId id) {
  const ir::Graph& graph = report.snapshot.graph;
  std::string opening;
  std::size_t depth = 0;
  for (; report.plan.sources[id] != id && ir::is_view(graph.structure[id].op);
       id = graph.structure.operands(id)[0]) {
    opening += report.snapshot.names[id] + '(';
    ++depth;
  }
  const ir::Node& node = graph.structure[id];
  std::string core = fmt::format("%{}", id);
  if (report.plan.sources[id] != id)
    core = node.op == Op::full && node.rank == 0 ? "scalar" : report.snapshot.names[id];
  return opening + core + std::string(depth, ')');
}

std::string op_text(const Report& report, NodeId id) {
  const ir::Graph& graph = report.snapshot.graph;
  // A result is shown as its call.
  const NodeId op =
      graph.structure[id].op == Op::external_result ? graph.structure.operands(id)[0] : id;
  std::vector<std::string> operands;
  for (const NodeId operand : graph.structure.operands(op))
    operands.push_back(operand_text(report, operand));
  return fmt::format("%{} = {}({}): {}", id, report.snapshot.names[op], fmt::join(operands, ", "),
                     type_of(graph, id));
}

/// The lines for a step's kernels, without repeats.
std::vector<std::string> describe_step(const jit::Describe& describe, const Snapshot& snapshot,
                                       const fusion::Step& step) {
  std::vector<std::string> lines;
  for (const fusion::KernelPlan& kernel : step.kernels) {
    for (std::string& line : describe(kernel.kernel, snapshot.bind(kernel))) {
      if (std::ranges::find(lines, line) == lines.end()) lines.push_back(std::move(line));
    }
  }
  return lines;
}

/// The same, after the choice of a device if there is one to make.
std::vector<std::string> describe_choice(const jit::Describe& at_home, const Report& report,
                                         const fusion::Step& step, const Selector* selector) {
  const std::shared_ptr<const Roster> roster = selector != nullptr ? selector->roster() : nullptr;
  if (!roster || roster->places.empty()) return describe_step(at_home, report.snapshot, step);
  const Task task = report.snapshot.task(report.plan, step);
  std::vector<std::string> lines;
  jit::Describe describe = at_home;
  if (const char* why = task.why_it_stays()) {
    lines = {fmt::format("device: {}, because {}", to_string(task.home), why)};
  } else {
    const Choice choice(*roster, *selector->database, task, false);
    lines = choice.reasons();
    if (choice.place() == nullptr || choice.place()->executor) return lines;
    describe = choice.place()->backend->describer();
  }
  std::ranges::move(describe_step(describe, report.snapshot, step), std::back_inserter(lines));
  return lines;
}

std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (c == '&') {
      quoted += "&amp;";
    } else {
      quoted += c == '\n' ? std::string("\\n") : std::string(1, c);
    }
  }
  return quoted + '"';
}

}  // namespace

Snapshot snapshot(const BoundGraph& bound, const Site& site) {
  Snapshot result{bound.graph, {}, bound.addresses, &site.backend, site.device};
  for (NodeId id = 0; id < result.graph.structure.size(); ++id) {
    const External* call = bound.bindings[id].external;
    const Op op = result.graph.structure[id].op;
    result.names.emplace_back(call != nullptr ? call->op.name : ir::info(op).name);
    if (call != nullptr) result.calls.try_emplace(id, call->op, call->outputs);
  }
  return result;
}

ir::Arguments Snapshot::bind(const fusion::KernelPlan& kernel) const {
  std::vector<std::int64_t> sizes;
  ir::Arguments arguments;
  fusion::bind(kernel, graph, addresses, sizes, arguments);
  if (tunings != nullptr) tunings->apply(device, kernel, arguments);
  return arguments;
}

Task Snapshot::task(const fusion::Plan& plan, const fusion::Step& step) const {
  return {graph, plan, step, is_external(step) ? &calls.at(step.group.members[0]) : nullptr,
          device};
}

Report make_report(const jit::Describe& describe, Snapshot snapshot, const fusion::Plan& plan,
                   const Selector* selector) {
  Report report{std::move(snapshot), plan, {}, {}};
  const ir::Graph& graph = report.snapshot.graph;
  std::size_t total_ops = 0;
  std::size_t kernels = 0;
  std::size_t externals = 0;
  for (const fusion::Step& step : plan.steps) {
    const std::vector<NodeId>& members = step.group.members;
    Report::Step& entry = report.steps.emplace_back();
    entry.facts = describe_choice(describe, report, step, selector);
    if (is_external(step)) {
      entry.title =
          fmt::format("external op {}: {}", ++externals, report.snapshot.names[members[0]]);
      ++total_ops;
      continue;
    }
    std::size_t ops = 0;
    std::int64_t alone = 0;
    for (const NodeId id : members) {
      if (!graph.structure[id].counted) continue;
      ++ops;
      alone += bytes_alone(graph, plan, id);
    }
    total_ops += ops;
    entry.title = fmt::format("kernel {}: {}", ++kernels, counted(ops, "op"));
    if (step.kernels.size() > 1) entry.title += fmt::format(" in {} launches", step.kernels.size());
    for (const std::string_view name : step.group.patterns)
      entry.title += fmt::format(", pattern \"{}\"", name);
    entry.facts.push_back(fmt::format("bytes moved: {}", bytes_moved(graph, step)));
    if (ops > 1) entry.facts.back() += fmt::format(" (op by op: {})", alone);
    if (step.pipeline && report.snapshot.device == Device::cpu()) {
      entry.facts.push_back(fmt::format("starts a pipeline, which ends with kernel {}",
                                        kernels + step.pipeline->steps - 1));
    }
  }
  report.summary = fmt::format("{} in {}", counted(total_ops, "op"), counted(kernels, "kernel"));
  if (externals > 0) report.summary += " and " + counted(externals, "external op");
  return report;
}

std::string to_text(const Report& report) {
  const ir::Graph& graph = report.snapshot.graph;
  std::string text = report.summary + '\n';
  for (NodeId id = 0; id < graph.structure.size(); ++id) {
    if (graph.structure[id].op == Op::input)
      text += fmt::format("input %{}: {}\n", id, type_of(graph, id));
  }
  for (std::size_t i = 0; i < report.steps.size(); ++i) {
    const fusion::Step& step = report.plan.steps[i];
    text += report.steps[i].title + '\n';
    for (const std::string& fact : report.steps[i].facts) text += fmt::format("  {}\n", fact);
    for (const NodeId id : is_external(step) ? step.outputs : step.group.members) {
      const bool stored = std::ranges::find(step.outputs, id) != step.outputs.end();
      text += fmt::format("  {}{}\n", op_text(report, id), stored ? ", stored" : "");
    }
    for (const NodeId id : step.group.members) {
      for (const fusion::Boundary& boundary :
           std::ranges::equal_range(report.plan.boundaries, id, {}, &fusion::Boundary::user)) {
        text +=
            fmt::format("  not fused with %{}: {}\n", boundary.operand, describe(boundary.reason));
      }
    }
  }
  return text;
}

std::string to_dot(const Report& report) {
  const ir::Graph& graph = report.snapshot.graph;
  const auto declare = [&](NodeId id, std::string_view style) {
    const std::string label =
        fmt::format("%{} {}\n{}", id, report.snapshot.names[id], type_of(graph, id));
    return fmt::format(
        "n{} [label={}{}];\n", id,
        dot_string(graph.structure[id].op == Op::external ? report.snapshot.names[id] : label),
        style);
  };
  std::map<std::pair<NodeId, NodeId>, std::string> edges;
  for (const fusion::Boundary& boundary : report.plan.boundaries) {
    if (boundary.reason == fusion::Refusal::external) continue;
    edges[{boundary.operand, boundary.user}] =
        fmt::format(" [style=dashed, label={}]", dot_string(describe(boundary.reason)));
  }
  std::string text = fmt::format("digraph plan {{\n  label={};\n  node [shape=box];\n",
                                 dot_string(report.summary));
  for (NodeId id = 0; id < graph.structure.size(); ++id) {
    if (report.plan.sources[id] != id) continue;
    const Op op = graph.structure[id].op;
    if (ir::kind_of(op) == ir::OpKind::memory || op == Op::external)
      text += "  " + declare(id, op == Op::external ? ", shape=hexagon" : ", shape=ellipse");
    for (const NodeId operand : graph.structure.operands(id)) {
      if (report.plan.sources[operand] != ir::no_node)
        edges.try_emplace({report.plan.sources[operand], id});
    }
  }
  for (std::size_t i = 0; i < report.steps.size(); ++i) {
    const fusion::Step& step = report.plan.steps[i];
    if (is_external(step)) continue;
    const std::string label =
        fmt::format("{}\n{}", report.steps[i].title, fmt::join(report.steps[i].facts, "\n"));
    text += fmt::format("  subgraph cluster_{} {{\n    label={};\n", i, dot_string(label));
    for (const NodeId id : step.group.members) {
      const bool stored = std::ranges::find(step.outputs, id) != step.outputs.end();
      text += "    " + declare(id, stored ? ", style=bold" : "");
    }
    text += "  }\n";
  }
  for (const auto& [ends, style] : edges)
    text += fmt::format("  n{} -> n{}{};\n", ends.first, ends.second, style);
  return text + "}\n";
}

}  // namespace kfuse::runtime
