#include "fusion/group/cuts.hpp"

#include "cache/lru_cache.hpp"
#include "ir/pressure.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;

constexpr std::size_t longest_step = 256;  // In ops.
constexpr std::size_t fewest_steps = 3;
// Beside this much arithmetic, one more pass over memory hardly shows.
constexpr int most_block_code = 256;
// What is left after the blocks is one kernel. Cutting it finer costs a large tensor more passes.
constexpr int most_leftover_code = 8;
constexpr int most_large_leftover_code = 64;

/// It puts the ops that kernels compute in a row, in which each has a place.
class Cutter {
 public:
  Cutter(const ir::Structure& graph, const Roles& roles, const FusionConfig& config)
      : graph_(graph),
        roles_(roles),
        most_ops_(static_cast<std::size_t>(config.max_fusion_ops)),
        place_of_(graph.size()) {}

  Cuts run() {
    put_in_order();
    note_looks();
    for (std::size_t place = 0; place < ops_.size();) place = cut_loop_at(place);
    cut_long_stretch(ops_.size());
    Cuts cuts{std::vector<std::uint32_t>(graph_.size()), {0}};
    for (std::uint32_t piece = 0; const NodeId id : ops_) {
      if (piece < cuts_.size() && cuts_[piece].place == place_of_[id])
        cuts.most_reaching_in.push_back(cuts_[piece++].most_reaching_in);
      cuts.piece_of[id] = piece;
    }
    return cuts;
  }

 private:
  struct Cut {
    std::size_t place;
    int most_reaching_in;
  };
  struct Loop {
    std::size_t step = 1;  ///< In places, as the length is.
    std::size_t length = 1;
  };

  [[nodiscard]] std::int64_t code_of(std::size_t first, std::size_t count) const {
    return code_before_[first + count] - code_before_[first];
  }
  [[nodiscard]] bool is_computed(NodeId source) const {
    return source != ir::no_node && roles_[source].role == Role::member;
  }

  /// As they were recorded, which shows a loop's steps, unless that has far more values live: all
  /// the terms of a sum, say, before the first is added.
  void put_in_order() {
    std::vector<NodeId> recorded;
    ir::Dependencies items;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_computed(id)) continue;
      place_of_[id] = recorded.size();
      recorded.push_back(id);
      items.add_item();
      for (const NodeId operand : graph_.operands(id)) {
        if (const NodeId source = roles_[operand].source; is_computed(source))
          items.add_use(static_cast<ir::Dependencies::Item>(place_of_[source]));
      }
    }
    const ir::Sequence order = ir::order_for_few_live(items, 0.5);
    crossings_ = ir::count_live(items, order);
    for (const auto item : order) {
      place_of_[recorded[item]] = ops_.size();
      ops_.push_back(recorded[item]);
      code_before_.push_back(code_before_.back() + code_size_of(graph_[recorded[item]]));
    }
  }

  void note_looks() {
    looks_.reserve(ops_.size());
    for (const NodeId id : ops_) {
      const ir::Node& node = graph_[id];
      const ir::Node look{.op = node.op, .dtype = node.dtype, .extents = node.extents};
      looks_.push_back(cache::KeyHash{}({reinterpret_cast<const char*>(&look), sizeof look}));
    }
  }

  /// Of some places, the first at which a cut would store least.
  [[nodiscard]] std::size_t narrowest(auto places) const {
    return std::ranges::min(places, {}, [&](std::size_t place) { return crossings_[place]; });
  }

  /// Whether the op a step later does the same. The first step's operands may come from anywhere.
  [[nodiscard]] bool recurs(std::size_t place, std::size_t step, std::size_t start) const {
    if (looks_[place] != looks_[place + step]) return false;
    return std::ranges::equal(
        graph_.operands(ops_[place]), graph_.operands(ops_[place + step]), [&](NodeId a, NodeId b) {
          const NodeId early = roles_[a].source;
          const NodeId late = roles_[b].source;
          if (!is_computed(early) || place_of_[early] < start) return true;
          return is_computed(late) && (late == early || place_of_[late] == place_of_[early] + step);
        });
  }

  [[nodiscard]] Loop longest_loop_at(std::size_t start) const {
    Loop best;
    const std::size_t most = std::min(longest_step, (ops_.size() - start) / fewest_steps);
    for (std::size_t step = 1; step <= most; ++step) {
      if (best.length > 1 && step % best.step == 0 && 2 * step <= best.length) continue;
      std::size_t length = step;
      while (start + length < ops_.size() && recurs(start + length - step, step, start)) ++length;
      if (length >= fewest_steps * step && length > best.length) best = {step, length};
    }
    return best;
  }

  /// Cuts the loop that starts there, if one does and is long. Gives the place to look next.
  std::size_t cut_loop_at(std::size_t start) {
    const auto [step, length] = longest_loop_at(start);
    if (length == 1 || code_of(start, length) <= most_block_code) return start + length;
    const auto step_code = static_cast<int>(code_of(start, step));
    const std::size_t most_steps = std::min(
        static_cast<std::size_t>(most_block_code / std::max(step_code, 1)), most_ops_ / step);
    const int leftover = graph_[ops_[start]].large ? most_large_leftover_code : most_leftover_code;
    std::size_t block = std::bit_floor(std::max<std::size_t>(most_steps, 1)) * step;
    const std::size_t end = start + length;
    cut_long_stretch(start);
    for (std::size_t place = narrowest(std::views::iota(start + step, start + 2 * step)) - step;
         code_of(place, end - place) > leftover;) {
      while (block > step && place + block > end) block /= 2;
      place += block;
      if (place + step > end) break;
      cuts_.push_back({place, step_code});
    }
    return end;
  }

  /// Cuts what lies between the last cut and `end`, if one kernel cannot hold it. Each piece fills
  /// half a kernel or more.
  void cut_long_stretch(std::size_t end) {
    for (std::size_t start = cuts_.empty() ? 0 : cuts_.back().place;;) {
      std::size_t fits = 1;
      while (start + fits < end && fits < most_ops_ && code_of(start, fits + 1) <= most_kernel_code)
        ++fits;
      if (start + fits >= end) return;
      const std::size_t least = (fits + 1) / 2;
      start = narrowest(std::views::iota(start + least, start + fits + 1) | std::views::reverse);
      cuts_.push_back({start, most_block_code});
    }
  }

  const ir::Structure& graph_;
  const Roles& roles_;
  const std::size_t most_ops_;
  std::vector<std::size_t> place_of_;  // By node.
  // By place.
  std::vector<NodeId> ops_;
  std::vector<std::int64_t> code_before_ = {0};
  std::vector<std::size_t> looks_;
  std::vector<int> crossings_;  // The values that a cut there would store.

  std::vector<Cut> cuts_;
};

}  // namespace

int code_size_of(const ir::Node& node) {
  constexpr int gather_code = 32;  // Its index is checked.
  constexpr int pass_code = 24;    // A reduction has loops of its own.
  constexpr int mask_code = 12;
  if (node.op == Op::concat || node.op == Op::slice_update) return mask_code;
  if (node.op == Op::take || node.op == Op::take_along_axis) return gather_code;
  return ir::cost_of(node) + (ir::reduces(node.op) && !ir::is_product(node.op) ? pass_code : 0);
}

Cuts choose_cuts(const ir::Structure& graph, const Roles& roles, const FusionConfig& config) {
  std::int64_t code = 0;
  for (const ir::Node& node : graph.nodes) code += code_size_of(node);
  if (config.enabled && config.fuse_by_cost && code > most_block_code)
    return Cutter(graph, roles, config).run();
  return {std::vector<std::uint32_t>(graph.size()), {0}};
}

}  // namespace kfuse::fusion
