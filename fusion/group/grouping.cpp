#include "fusion/group/grouping.hpp"

#include "fusion/group/cuts.hpp"
#include "fusion/group/partition.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::fusion {
namespace {

using ir::NodeId;
using ir::Op;
using GroupId = Partition::GroupId;
using Verdict = std::optional<Refusal>;

// A value may have thousands of readers, and each is tried against this many earlier ones.
constexpr std::size_t siblings_tried = 4;
constexpr std::size_t longest_unpacking =
    4;  // In ops: a cast, a zero point, a scale and an offset.

// Costs are in vector instructions per point.
// On small tensors only the time to compile the repeats matters.
constexpr int most_small_rereading_cost = 256;
// With `fuse_by_cost`. A processor prefetches about this many streams.
constexpr std::size_t most_kernel_reads = 32;
constexpr int most_kernel_results = 32;
// Beside views or reductions a store may be strided or masked, and is then much code.
constexpr int most_indexed_stores = 12;
// Each reads a matrix of its own, and a dozen at once come at under half the speed (Zen 3).
constexpr int most_sibling_products = 3;

/// How a merge comes about.
enum class Tie : std::uint8_t { pattern, edge, siblings };
enum class Edges : std::uint8_t { first, all };

std::ptrdiff_t long_axes(const ir::Node& node) {
  return node.rank - std::ranges::count(node.shape(), ir::extent_one);
}

/// By node: whether it lies on a way from bytes, as they become floats, to nothing but a product.
std::vector<bool> find_unpacking(const ir::Structure& graph, const Roles& roles) {
  std::vector<bool> found(graph.size());
  for (NodeId start = 0; start < graph.size(); ++start) {
    if (graph[start].op != Op::astype || !ir::is_float(graph[start].dtype)) continue;
    const DType from = graph[graph.operands(start)[0]].dtype;
    if (from != DType::int8 && from != DType::uint8) continue;
    std::vector<NodeId> way = {start};
    while (way.size() <= longest_unpacking && roles[way.back()].users.size() == 1 &&
           !roles[way.back()].needed && !ir::is_costly(graph[way.back()].op) &&
           ir::kind_of(graph[way.back()].op) == ir::OpKind::elementwise)
      way.push_back(roles[way.back()].users[0]);
    if (graph[way.back()].op != Op::matmul) continue;
    way.pop_back();
    for (const NodeId id : way) found[id] = true;
  }
  return found;
}

class Grouper {
 public:
  Grouper(const Analysis& analysis, Trials& trials, const FusionConfig& config,
          const std::vector<bool>& alone)
      : trials_(trials),
        graph_(analysis.graph),
        costs_(graph_.costs()),
        roles_(analysis.roles),
        has_reshapes_(!analysis.factorings.empty()),
        config_(config),
        cuts_(choose_cuts(graph_, roles_, config)),
        partition_(graph_, roles_),
        tallies_(graph_.size()),
        is_shifted_(graph_.size()),
        is_factor_(graph_.size()),
        unpacks_(find_unpacking(graph_, roles_)) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::slice && roles_[id].source != ir::no_node)
        is_shifted_[roles_[id].source] = true;
      is_factor_[id] = graph_[id].large && std::ranges::any_of(roles_[id].users, [&](NodeId user) {
                         return ir::is_product(graph_[user].op);
                       });
      const int ops = graph_[id].counted ? 1 : 0;
      tallies_[id] = {.ops = ops,
                      .weight = ops,
                      .code = code_size_of(graph_[id]),
                      .results = roles_[id].needed ? 1 : 0,
                      .first_piece = cuts_.piece_of[id],
                      .last_piece = cuts_.piece_of[id],
                      .alone = alone[id],
                      .pointwise = ir::kind_of(graph_[id].op) == ir::OpKind::elementwise,
                      .plain = is_plain(id)};
    }
  }

  Grouping run(const std::vector<Match>& matches) {
    for (const Match& match : matches) keep_whole(match);
    merge_edges(Edges::first);
    // A merge can make an earlier refusal lapse. The last round changes nothing, so its reasons
    // hold.
    while (merge_edges(Edges::all) || merge_fans() || merge_siblings()) {
    }
    Grouping result{.boundaries = std::move(boundaries_)};
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const std::vector<NodeId>& members = partition_.members(id);
      if (members.empty() || roles_[id].role == Role::memory) continue;
      result.groups.push_back({members, std::move(tallies_[id].patterns), tallies_[id].ops > 1});
    }
    return result;
  }

 private:
  struct Tally {
    int ops = 0;
    int weight = 0;  ///< What `max_fusion_ops` limits.
    int code = 0;
    int results = 0;
    std::uint32_t first_piece = UINT32_MAX;
    std::uint32_t last_piece = 0;
    bool alone = false;
    bool pointwise = false;  ///< Elementwise ops.
    bool plain = false;      ///< And of one shape, with no view among them.
    std::vector<std::string_view> patterns = {};
    std::vector<NodeId> reads = {};  ///< Of a group of several. See `reads_of`.
  };

  [[nodiscard]] bool is_plain(NodeId id) const {
    return ir::kind_of(graph_[id].op) == ir::OpKind::elementwise && !graph_[id].apart &&
           std::ranges::none_of(graph_.operands(id),
                                [&](NodeId operand) { return ir::is_view(graph_[operand].op); });
  }

  /// The tally that `groups` would have together.
  [[nodiscard]] Tally total(std::span<const GroupId> groups) const {
    Tally sum{.pointwise = true, .plain = true};
    for (const GroupId group : groups) {
      const Tally& tally = tallies_[group];
      sum.ops += tally.ops;
      sum.weight += tally.weight;
      sum.code += tally.code;
      sum.results += tally.results;
      sum.first_piece = std::min(sum.first_piece, tally.first_piece);
      sum.last_piece = std::max(sum.last_piece, tally.last_piece);
      sum.alone |= tally.alone;
      sum.pointwise &= tally.pointwise;
      sum.plain &=
          tally.plain && std::ranges::equal(graph_[group].shape(), graph_[groups[0]].shape());
    }
    return sum;
  }

  /// By their last ops alone, which spares lowering a long group to learn that of each small user.
  [[nodiscard]] bool have_results_of_two_shapes(std::span<const GroupId> groups) const {
    const auto is_inside = [&](NodeId user) {
      return std::ranges::count(groups, partition_.group_of(user)) > 0;
    };
    std::optional<std::ptrdiff_t> seen;
    for (const GroupId group : groups) {
      const NodeId last = partition_.members(group).back();
      if (!roles_[last].needed && std::ranges::all_of(roles_[last].users, is_inside)) continue;
      const std::ptrdiff_t axes = long_axes(graph_[last]);
      if (seen && axes != *seen && (!has_reshapes_ || axes == 0 || *seen == 0)) return true;
      seen = axes;
    }
    return false;
  }

  [[nodiscard]] Verdict check_members(std::span<const NodeId> members) const {
    for (const NodeId id : members) {
      if (roles_[id].role != Role::member) return Refusal::external;
      if (is_wide_concat(graph_[id])) return Refusal::wide_concat;
      // A write whose value had to be copied must stay after every reader of the old memory.
      if (graph_[id].op == Op::write && roles_[graph_.operands(id)[0]].barrier)
        return Refusal::copied;
      for (const NodeId operand : read_operands(graph_, id)) {
        const NodeId source = roles_[operand].source;
        if (!std::ranges::binary_search(members, source)) continue;
        if (roles_[source].barrier)
          return ir::is_view(graph_[source].op) ? Refusal::copied : Refusal::lingers;
        if (graph_[source].apart) return Refusal::first_state;
        if (!config_.detect_advanced_patterns && ir::reduces(graph_[source].op) &&
            graph_[id].counted) {
          return Refusal::past_reduction;
        }
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Verdict check_profit(std::span<const GroupId> groups,
                                     std::span<const NodeId> members, const Estimate& merged,
                                     Tie tie) const {
    const bool large = std::ranges::any_of(members, [&](NodeId id) { return graph_[id].large; });
    if (tie == Tie::pattern) return std::nullopt;
    const auto apart = [&](int Estimate::* figure) {
      int total = 0;
      for (const GroupId group : groups) {
        if (const auto* alone = std::get_if<Estimate>(&trials_.of(partition_.members(group))))
          total += alone->*figure;
      }
      return total;
    };
    // What the groups waste already is no reason to keep them apart.
    const auto wastes = [&](int Estimate::* cost, int most) {
      return merged.*cost > most && merged.*cost > apart(cost);
    };
    if (large && wastes(&Estimate::repeated_cost, costs_.storing)) return Refusal::costly_broadcast;
    if (config_.fuse_by_cost && merged.stores > most_indexed_stores &&
        merged.stores + 1 >= apart(&Estimate::stores))
      return Refusal::full_kernel;
    if (wastes(&Estimate::copied_cost, costs_.storing)) return Refusal::recompute;
    if (wastes(&Estimate::rereading_cost,
               large ? costs_.most_rereading : most_small_rereading_cost))
      return Refusal::costly_passes;
    if (tie != Tie::siblings) return std::nullopt;
    if (large && merged.products > most_sibling_products) return Refusal::full_kernel;
    // Sharing its small operands is not worth holding its large result until the other's is needed.
    if (large && std::ranges::any_of(members, [&](NodeId id) { return graph_[id].expands; }))
      return Refusal::no_saving;
    return merged.full_loads < apart(&Estimate::full_loads) ? Verdict{} : Refusal::no_saving;
  }

  /// What `groups` would load together.
  [[nodiscard]] std::vector<NodeId> reads_of(std::span<const GroupId> groups) const {
    std::vector<NodeId> reads;
    for (const GroupId group : groups) {
      reads.insert(reads.end(), tallies_[group].reads.begin(), tallies_[group].reads.end());
      if (partition_.members(group).size() > 1) continue;
      for (const NodeId operand : read_operands(graph_, group))
        reads.push_back(roles_[operand].source);
    }
    std::erase_if(reads, [&](NodeId source) {
      return source == ir::no_node || std::ranges::count(groups, partition_.group_of(source)) > 0;
    });
    std::ranges::sort(reads);
    reads.erase(std::ranges::unique(reads).begin(), reads.end());
    return reads;
  }

  [[nodiscard]] Verdict check_size(std::span<const GroupId> groups, const Tally& sum) const {
    if (sum.weight > config_.max_fusion_ops) return Refusal::op_limit;
    if (!config_.fuse_by_cost) return std::nullopt;
    if (sum.first_piece != sum.last_piece && sum.code > cuts_.most_reaching_in[sum.last_piece])
      return Refusal::cut;
    const bool is_full = sum.code > most_kernel_code || sum.results > most_kernel_results ||
                         (std::cmp_greater(2 * sum.ops, most_kernel_reads) &&
                          reads_of(groups).size() > most_kernel_reads);
    return is_full ? Verdict{Refusal::full_kernel} : std::nullopt;
  }

  [[nodiscard]] Verdict check(std::span<const GroupId> groups, Tie tie) {
    const Tally sum = total(groups);
    if (sum.ops > 1 && !config_.enabled) return Refusal::disabled;
    if (sum.pointwise && have_results_of_two_shapes(groups)) return Refusal::output_shape;
    std::vector<NodeId> members;
    if (!sum.plain) {
      for (const GroupId group : groups)
        members.insert(members.end(), partition_.members(group).begin(),
                       partition_.members(group).end());
      if (!std::ranges::is_sorted(members)) std::ranges::sort(members);
      if (const Verdict verdict = check_members(members)) return verdict;
    }
    // An op limit is the reason only if nothing else stands in the way.
    Verdict limit = tie == Tie::pattern ? std::nullopt : check_size(groups, sum);
    if (sum.ops > 1 && sum.alone) limit = Refusal::too_few_ops;
    if (limit && tie == Tie::siblings) return limit;
    if (const Verdict verdict = partition_.check_paths(groups)) return verdict;
    if (sum.plain) return limit;
    // Two groups are often tried several times running, once for each edge between them.
    if (members != last_tried_) last_outcome_ = trials_.of(last_tried_ = members);
    const auto& lowered = last_outcome_;
    if (const auto* reason = std::get_if<Refusal>(&lowered)) return *reason;
    const Verdict unprofitable = check_profit(groups, members, std::get<Estimate>(lowered), tie);
    return unprofitable ? unprofitable : limit;
  }

  /// The distinct groups of some nodes.
  [[nodiscard]] std::vector<GroupId> groups_of(std::span<const NodeId> nodes) const {
    std::vector<GroupId> groups;
    groups.reserve(nodes.size());
    for (const NodeId id : nodes) groups.push_back(partition_.group_of(id));
    std::ranges::sort(groups);
    groups.erase(std::ranges::unique(groups).begin(), groups.end());
    return groups;
  }

  Verdict try_merge(std::span<const GroupId> groups, Tie tie) {
    if (const Verdict verdict = check(groups, tie)) return verdict;
    Tally sum = total(groups);
    for (const GroupId group : groups) {
      std::ranges::copy(tallies_[group].patterns, std::back_inserter(sum.patterns));
    }
    if (config_.fuse_by_cost) sum.reads = reads_of(groups);
    tallies_[groups[0]] = std::move(sum);
    partition_.merge(groups);
    return std::nullopt;
  }

  void keep_whole(const Match& match) {
    if (match.ops.size() > 1 && try_merge(match.ops, Tie::pattern)) return;
    tallies_[match.ops[0]].weight = 1;
    tallies_[match.ops[0]].patterns = {match.name};
  }

  [[nodiscard]] bool widens_a_factor(NodeId id) const {
    return graph_[id].op == Op::astype &&
           size_of(graph_[graph_.operands(id)[0]].dtype) < size_of(graph_[id].dtype) &&
           roles_[id].users.size() == 1 && ir::is_product(graph_[roles_[id].users[0]].op);
  }

  /// Whether an edge is merged only after the others. If a broadcast has to be cut somewhere, it
  /// should be where the value is small. And ops between an expanding matmul and a reduction cost
  /// less in the reduction's pass than in an epilogue, as that does than a prologue. The
  /// readers of a stencil's operand join one another first: one that joined it would be stored too.
  /// So do those of a product's factor, such as an activation's derivative.
  [[nodiscard]] bool should_wait(NodeId source, NodeId user) const {
    // A library takes narrow factors as they are, and its result is best left to the next kernel.
    if (!costs_.products_take_ops) {
      if (ir::is_product(graph_[source].op) || widens_a_factor(user)) return true;
      if (widens_a_factor(source)) return false;
    } else if (unpacks_[source] || unpacks_[user]) {
      return !unpacks_[source];  // What is stored should be the bytes.
    }
    const bool is_wide = graph_[source].expands && graph_[source].op == Op::matmul;
    return is_wide || is_shifted_[source] || is_factor_[source] ||
           ir::is_product(graph_[user].op) ||
           (graph_[user].large && long_axes(graph_[source]) < long_axes(graph_[user]));
  }

  bool merge_edges(Edges which) {
    bool merged = false;
    boundaries_.clear();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (roles_[id].role == Role::folded || roles_[id].role == Role::memory) continue;
      const std::span operands = read_operands(graph_, id);
      // A product may be able to unpack only one of its factors, and the second is the weights.
      const NodeId second = graph_[id].op == Op::matmul ? roles_[operands[1]].source : ir::no_node;
      const std::size_t turn = second != ir::no_node && unpacks_[second] ? 1 : 0;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const NodeId source = roles_[operands[i ^ turn]].source;
        if (source == ir::no_node || graph_[source].op == Op::input) continue;
        if (which == Edges::first && should_wait(source, id)) continue;
        const std::vector<GroupId> groups = groups_of(std::array{source, id});
        if (groups.size() == 1) continue;
        const bool repeated = !boundaries_.empty() && boundaries_.back().user == id &&
                              boundaries_.back().operand == source;
        if (repeated) continue;
        const Verdict verdict = try_merge(groups, Tie::edge);
        if (verdict) boundaries_.push_back({source, id, *verdict});
        merged |= !verdict;
      }
    }
    return merged;
  }

  /// An op with all its users at once. That spares storing it, which may be what kept each out.
  bool merge_fans() {
    bool merged = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (roles_[id].role != Role::member || roles_[id].users.size() < 2) continue;
      std::vector<NodeId> fan = roles_[id].users;
      fan.push_back(id);
      const std::vector<GroupId> groups = groups_of(fan);
      if (groups.size() > 2 && std::ssize(groups) <= config_.max_fusion_ops) {
        merged |= !try_merge(groups, Tie::edge);
      }
    }
    return merged;
  }

  bool merge_siblings() {
    bool merged = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const std::vector<NodeId>& users = roles_[id].users;
      for (std::size_t i = 1; i < users.size(); ++i) {
        for (std::size_t j = i - std::min(i, siblings_tried); j < i; ++j) {
          const std::vector<GroupId> groups = groups_of(std::array{users[j], users[i]});
          // Reading a small operand twice costs too little to be worth the ops that it would use
          // up.
          const bool spans = std::ranges::equal(graph_[id].shape(), graph_[users[i]].shape());
          if (groups.size() == 1 || (!spans && total(groups).plain)) continue;
          merged |= !try_merge(groups, Tie::siblings);
        }
      }
    }
    return merged;
  }

  Trials& trials_;
  const ir::Structure& graph_;
  const ir::Costs& costs_;
  const Roles& roles_;
  const bool has_reshapes_;
  const FusionConfig& config_;
  const Cuts cuts_;
  Partition partition_;
  std::vector<Tally> tallies_;    // By group.
  std::vector<bool> is_shifted_;  // By node: whether it is read through a slice.
  std::vector<bool> is_factor_;   // By node: whether it is large, and a product reads it.
  std::vector<bool> unpacks_;     // See `find_unpacking`.
  std::vector<Boundary> boundaries_;
  std::vector<NodeId> last_tried_;
  std::variant<Estimate, Refusal> last_outcome_;
};

/// Gives one opportunity to each run of lone ops that only a limit keeps apart.
void count_parted_ops(const ir::Structure& graph, Grouping& grouping) {
  std::vector<Group*> lone(graph.size());
  for (Group& group : grouping.groups) {
    if (op_count(graph, group) != 1) continue;
    for (const NodeId id : group.members) lone[id] = &group;
  }
  std::vector<NodeId> run_of(graph.size(), ir::no_node);
  const auto leader = [&](NodeId id) {
    NodeId top = id;
    while (run_of[top] != ir::no_node) top = run_of[top];
    if (top != id) run_of[id] = top;
    return top;
  };
  for (const Boundary& boundary : grouping.boundaries) {
    const bool limited =
        boundary.reason == Refusal::op_limit || boundary.reason == Refusal::too_few_ops;
    if (!limited || lone[boundary.operand] == nullptr || lone[boundary.user] == nullptr) continue;
    const NodeId kept = leader(boundary.operand);
    const NodeId joined = leader(boundary.user);
    if (kept == joined) continue;
    run_of[joined] = kept;
    lone[joined]->opportunity = false;
    lone[kept]->opportunity = true;
  }
}

}  // namespace

std::int64_t op_count(const ir::Structure& graph, const Group& group) {
  return std::ranges::count_if(group.members, [&](NodeId id) { return graph[id].counted; });
}

Grouping group_ops(const Analysis& analysis, Trials& trials, const std::vector<Match>& matches,
                   const FusionConfig& config, const std::vector<bool>& alone) {
  Grouping grouping = Grouper(analysis, trials, config, alone).run(matches);
  count_parted_ops(analysis.graph, grouping);
  return grouping;
}

}  // namespace kfuse::fusion
