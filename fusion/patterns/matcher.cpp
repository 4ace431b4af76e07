#include "fusion/patterns/matcher.hpp"

#include <algorithm>

namespace kfuse::fusion {

struct FormNode {
  enum class Kind : std::uint8_t { subject, scalar, anything, op, one_of };

  Kind kind;
  ir::Op which;
  std::vector<Form> parts;
};

namespace {

using ir::NodeId;
using ir::Op;
using Kind = FormNode::Kind;

Form make(Kind kind, Op op = Op::input, std::vector<Form> parts = {}) {
  return std::make_shared<const FormNode>(FormNode{kind, op, std::move(parts)});
}

/// What is still to be matched, as a list on the call stack, whose depth the form bounds.
struct Goal {
  const FormNode* form;
  NodeId node;
  const Goal* next;
};

class Matcher {
 public:
  explicit Matcher(const ir::Structure& graph) : graph_(graph) {}

  bool solve(const Goal* goal) {
    if (goal == nullptr) return true;
    const State before = state_;
    const std::size_t taken = ops.size();
    if (step(*goal)) return true;
    state_ = before;
    ops.resize(taken);
    return false;
  }

  std::vector<NodeId> ops;

 private:
  struct State {
    NodeId subject = ir::no_node;
    NodeId reduction = ir::no_node;
  };

  bool step(const Goal& goal) {
    const FormNode& form = *goal.form;
    if (form.kind == Kind::anything) return solve(goal.next);
    if (form.kind == Kind::scalar) return graph_[goal.node].rank == 0 && solve(goal.next);
    if (form.kind == Kind::one_of) {
      return std::ranges::any_of(form.parts, [&](const Form& choice) {
        const Goal chosen{choice.get(), goal.node, goal.next};
        return solve(&chosen);
      });
    }
    const NodeId id = see_through(goal.node);
    if (form.kind == Kind::subject) {
      if (state_.subject == ir::no_node) state_.subject = id;
      return state_.subject == id && solve(goal.next);
    }
    if (graph_[id].op != form.which) return false;
    if (ir::reduces(form.which) && !accept_reduction(id, graph_[goal.node].rank)) return false;
    ops.push_back(id);
    const std::span<const NodeId> operands = graph_.operands(id);
    if (form.parts.size() == 1) {
      const Goal only{form.parts[0].get(), operands[0], goal.next};
      return solve(&only);
    }
    const auto pair = [&](NodeId left, NodeId right) {
      const Goal second{form.parts[1].get(), right, goal.next};
      const Goal first{form.parts[0].get(), left, &second};
      return solve(&first);
    };
    const bool commutes = form.which == Op::add || form.which == Op::multiply;
    return pair(operands[0], operands[1]) || (commutes && pair(operands[1], operands[0]));
  }

  NodeId see_through(NodeId id) {
    constexpr int most = 4;
    for (int skipped = 0; skipped < most; ++skipped, id = graph_.operands(id)[0]) {
      const Op op = graph_[id].op;
      if (op != Op::astype && op != Op::split && op != Op::broadcast && op != Op::contiguous) break;
      if (op == Op::astype) ops.push_back(id);
    }
    return id;
  }

  bool accept_reduction(NodeId id, std::size_t rank_as_used) {
    const ir::Node& node = graph_[id];
    if (state_.reduction == ir::no_node) state_.reduction = id;
    // With its axes dropped, a result broadcasts back to the right rows only if they were leading.
    const bool lines_up = rank_as_used == graph_[graph_.operands(id)[0]].rank ||
                          std::ranges::is_sorted(node.axes, std::greater{});
    return lines_up && node.axes == graph_[state_.reduction].axes;
  }

  const ir::Structure& graph_;
  State state_;
};

}  // namespace

Form subject() { return make(Kind::subject); }
Form scalar() { return make(Kind::scalar); }
Form anything() { return make(Kind::anything); }
Form form_of(Op op, std::vector<Form> operands) { return make(Kind::op, op, std::move(operands)); }
Form one_of(std::vector<Form> choices) { return make(Kind::one_of, Op::input, std::move(choices)); }

std::optional<std::vector<NodeId>> match(const ir::Structure& graph, const Form& form,
                                         NodeId root) {
  Matcher matcher(graph);
  const Goal goal{form.get(), root, nullptr};
  if (!matcher.solve(&goal)) return std::nullopt;
  std::ranges::sort(matcher.ops);
  matcher.ops.erase(std::ranges::unique(matcher.ops).begin(), matcher.ops.end());
  return std::move(matcher.ops);
}

}  // namespace kfuse::fusion
