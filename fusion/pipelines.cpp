#include "fusion/pipelines.hpp"

#include "ir/products.hpp"

#include <map>

namespace kfuse::fusion {
namespace {

using ir::NodeId;

constexpr std::size_t longest_pipeline_span = 48;  // In steps, with those that are moved aside.

bool can_be_a_stage(const Step& step) {
  if (step.kind != Step::Kind::kernels || step.kernels.size() != 1) return false;
  const ir::Kernel& kernel = step.kernels[0].kernel;
  // A product's link has one store, and a complex value takes two.
  const auto stores = std::ranges::count(kernel.accesses, ir::Op::store, &ir::Access::op);
  return !kernel.has_scatter && kernel.column_sums.empty() && stores <= std::ssize(step.outputs);
}

bool reads_any_output(const Step& user, const Step& maker) {
  return std::ranges::any_of(maker.outputs,
                             [&](NodeId id) { return std::ranges::binary_search(user.reads, id); });
}

/// Whether the kernel has the memory at every point, and not just once for each row.
bool spans(const KernelPlan& kernel, NodeId memory) {
  for (std::size_t i = 0; i < kernel.maps.size(); ++i) {
    if (kernel.maps[i].memory == memory && !kernel.kernel.accesses[i].per_row) return true;
  }
  return false;
}

/// A value is "wide" if it is an expanding product, or is made from a wide one point by point.
class PipelineFinder {
 public:
  PipelineFinder(const Analysis& analysis, std::vector<Step>& steps, bool joins_pieces)
      : analysis_(analysis),
        steps_(steps),
        joins_pieces_(joins_pieces),
        readers_(analysis.graph.size()) {
    for (const Step& step : steps) {
      const bool is_written_product =
          step.kind == Step::Kind::write && ir::is_sum_of_products(step.kernels[0].kernel);
      for (const NodeId id : step.reads) {
        ++readers_[id];
        if (is_written_product && spans(step.kernels[0], id)) written_products_[id] = &step;
      }
    }
  }

  std::vector<const Step*> run() {
    for (std::size_t first = 0; first < steps_.size(); ++first) {
      const bool has_product = expands(steps_[first]) && can_be_a_stage(steps_[first]) &&
                               grow(first) && dependents_.size() > 1 && choose_stages();
      if (has_product || (joins_pieces_ && find_pieces(first))) first = gather(first) - 1;
    }
    return std::move(in_the_way_);
  }

 private:
  struct Dependent {
    std::size_t place;
    bool is_stage;
  };

  [[nodiscard]] bool expands(const Step& step) const {
    return std::ranges::any_of(step.group.members,
                               [&](NodeId id) { return analysis_.graph[id].expands; });
  }

  /// Finds the steps that depend on the first, as far as the last that reads a wide value.
  bool grow(std::size_t first) {
    dependents_.clear();
    std::map<NodeId, int> unread;  // The wide values, with how many readers are yet to come.
    const std::size_t end = std::min(steps_.size(), first + longest_pipeline_span);
    for (std::size_t place = first; place == first || !unread.empty(); ++place) {
      if (place == end) return false;
      const Step& step = steps_[place];
      bool is_stage = place == first;
      for (const NodeId id : step.reads) {
        const auto wide = unread.find(id);
        if (wide == unread.end()) continue;
        // That is better the start of another pipeline.
        if (!can_be_a_stage(step) || (expands(step) && spans(step.kernels[0], id))) return false;
        is_stage = true;
        if (--wide->second == 0) unread.erase(wide);
      }
      if (is_stage || std::ranges::any_of(dependents_, [&](const Dependent& earlier) {
            return reads_any_output(step, steps_[earlier.place]);
          }))
        dependents_.push_back({place, is_stage});
      for (const NodeId id : is_stage ? std::span(step.outputs) : std::span<NodeId>()) {
        if (analysis_.roles[id].needed || !(expands(step) || spans(step.kernels[0], id))) continue;
        if (written_products_.contains(id)) in_the_way_.push_back(written_products_[id]);
        unread[id] = readers_[id];
      }
    }
    return true;
  }

  /// Whether it has only large elementwise ops of that shape, which use results point by point.
  [[nodiscard]] bool is_piece(const Step& step, const ir::Node& like) const {
    const auto is_direct = [&analysis = analysis_](NodeId operand) {
      const NodeId source = analysis.roles[operand].source;
      return source == operand || source == ir::no_node ||
             analysis.roles[source].role == Role::memory;
    };
    return step.kind == Step::Kind::kernels && step.kernels.size() == 1 &&
           std::ranges::all_of(step.group.members, [&](NodeId id) {
             const ir::Node& node = analysis_.graph[id];
             return ir::kind_of(node.op) == ir::OpKind::elementwise && node.large &&
                    std::ranges::equal(node.shape(), like.shape()) &&
                    std::ranges::all_of(analysis_.graph.operands(id), is_direct);
           });
  }

  /// Finds the steps in a row that are the pieces of one long expression.
  bool find_pieces(std::size_t first) {
    const ir::Node& like = analysis_.graph[steps_[first].group.members[0]];
    const std::size_t end = std::min(steps_.size(), first + longest_pipeline_span);
    std::vector<std::size_t> unlinked;
    dependents_.clear();
    for (std::size_t place = first; place < end && is_piece(steps_[place], like); ++place) {
      const auto is_read = [&](std::size_t earlier) {
        return reads_any_output(steps_[place], steps_[earlier]);
      };
      std::erase_if(unlinked, is_read);
      if (std::ranges::none_of(std::views::iota(first, place), is_read)) unlinked.push_back(place);
      while (unlinked.empty() && first + dependents_.size() <= place)
        dependents_.push_back({first + dependents_.size(), true});
    }
    return !dependents_.empty();
  }

  /// What lies on a path between two stages is one too. The rest must be able to wait.
  bool choose_stages() {
    for (std::size_t i = dependents_.size(); i-- > 0;) {
      const Step& step = steps_[dependents_[i].place];
      for (const Dependent& later : std::span(dependents_).subspan(i + 1))
        dependents_[i].is_stage |= later.is_stage && reads_any_output(steps_[later.place], step);
      if (dependents_[i].is_stage ? !can_be_a_stage(step) : step.kind != Step::Kind::kernels)
        return false;
    }
    return true;
  }

  /// Returns the place after the last stage.
  std::size_t gather(std::size_t first) {
    std::vector<Step> stages;
    std::vector<Step> after;
    auto free = steps_.begin() + static_cast<std::ptrdiff_t>(first);
    auto next = dependents_.begin();
    for (std::size_t place = first; next != dependents_.end(); ++place) {
      if (place == next->place) {
        ((next++)->is_stage ? stages : after).push_back(std::move(steps_[place]));
      } else {
        *free++ = std::move(steps_[place]);
      }
    }
    stages[0].pipeline = std::make_shared<Pipeline>(link(stages));
    for (Step& stage : stages) stage.kernels[0].kernel.is_pipelined = true;
    free = std::ranges::move(stages, free).out;
    std::ranges::move(after, free);
    return static_cast<std::size_t>(free - steps_.begin());
  }

  [[nodiscard]] Pipeline link(std::span<const Step> stages) const {
    Pipeline pipeline{.steps = stages.size(), .has_product = expands(stages[0])};
    for (const Step& maker : stages) {
      for (const NodeId id : maker.outputs) {
        const auto readers = std::ranges::count_if(
            stages, [&](const Step& each) { return std::ranges::binary_search(each.reads, id); });
        if (readers == 0) continue;
        Pipeline::Link& link = pipeline.links.emplace_back(
            Pipeline::Link{id, !analysis_.roles[id].needed && readers == readers_[id]});
        for (std::size_t stage = 0; stage < stages.size(); ++stage) {
          const std::vector<MapPlan>& maps = stages[stage].kernels[0].maps;
          for (std::size_t access = 0; access < maps.size(); ++access) {
            if (maps[access].memory == id) link.uses.push_back({stage, access});
          }
        }
      }
    }
    return pipeline;
  }

  const Analysis& analysis_;
  std::vector<Step>& steps_;
  const bool joins_pieces_;
  std::vector<int> readers_;                        // By node.
  std::map<NodeId, const Step*> written_products_;  // By factor. Writes come last, and never move.
  std::vector<const Step*> in_the_way_;
  std::vector<Dependent> dependents_;
};

}  // namespace

std::vector<const Step*> find_pipelines(const Analysis& analysis, std::vector<Step>& steps,
                                        bool joins_pieces) {
  const auto may_start = [](const ir::Node& node) { return node.expands || node.large; };
  if (steps.size() < 2 || std::ranges::none_of(analysis.graph.nodes, may_start)) return {};
  return PipelineFinder(analysis, steps, joins_pieces).run();
}

}  // namespace kfuse::fusion
