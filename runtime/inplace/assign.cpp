#include "runtime/inplace/assign.hpp"

#include "ir/infer.hpp"
#include "runtime/inplace/settle.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/record.hpp"

#include <algorithm>
#include <unordered_set>

namespace kfuse::runtime {
namespace {

using ir::Op;

constexpr std::string_view caller = "eval_into";

/// Puts the tensor under a lazy view in memory of its own, so that the view can lie on that.
void anchor_base(Node& view) {
  Pins pins;
  Node* lowest = &view;
  Node* base = nullptr;
  {
    const std::lock_guard lock(view.context->mutex);
    if (view.in_memory()) return;
    for (base = view.operands[0]; !base->in_memory() && base->aliasing.has_base();
         base = base->operands[0])
      lowest = base;
    pins.add(*lowest);
    pins.add(*base);
  }
  evaluate(*base, Need::unshared);
  if (!base->aliasing.is_guest()) return;
  move_out(*base);
  const std::lock_guard lock(view.context->mutex);
  if (lowest->in_memory()) return;
  retain(*base->current(), Node::edge);
  lowest->operands[0] = base->current();
  base->references -= Node::edge;  // Not the last: it is pinned.
}

/// Gives a destination memory that can be written: its base's if it is a view, else its own.
void anchor(Tensor& destination) {
  Node* node = &Handles::node(caller, destination);
  const bool is_view = node->aliasing.has_base();
  if (is_view) anchor_base(*node);
  if (!node->aliasing.is_detached()) evaluate(*node, is_view ? Need::stored : Need::unshared);
  if (node->aliasing.is_guest()) {
    destination = copy_of(destination);
    node = &Handles::node(caller, destination);
  }
  const auto refuse = [&](std::string_view why) {
    ir::fail(ErrorCode::invalid_argument, "{}: the destination of shape {} {}", caller,
             node->operation.shape, why);
  };
  if (node->aliasing.is_detached()) {
    refuse(
        "is a view through which a write would not reach its base: it is broadcast, or it or a "
        "view under it has been copied. Take it again from the evaluated base, or use slice_update "
        "on that.");
  }
  if (is_view && node->moved_to != nullptr) {
    refuse(
        "is a view that has kept its old value through a write to its memory, and writing to it "
        "could undo that. Take it again from its base.");
  }
  if (node->storage.buffer && node->storage.buffer->read_only)
    refuse("is borrowed from const memory");
  if (ir::may_overlap_itself(node->region())) {
    refuse(fmt::format("has strides {}, so its elements may share an address",
                       node->storage.placement.strides));
  }
}

/// Points the handle at a node that shows the memory, and leaves its copies with one that will
/// move.
void part_from_copies(ContextState& context, Tensor& destination) {
  Node& old = Handles::node(caller, destination);
  if (old.handles() == 1 && old.moved_to == nullptr) return;
  Tensor fresh = record_input(context, old.operation, old.storage);
  if (old.aliasing.is_view()) {
    Node& node = Handles::node(caller, fresh);
    const std::lock_guard lock(context.mutex);
    node.aliasing.succeed(old.aliasing);
    context.add_alias(node);
  } else {
    const std::lock_guard lock(old.context->mutex);
    if (old.aliasing.demote()) old.context->add_alias(old);
  }
  old.is_superseded = true;
  destination = std::move(fresh);
}

/// A value for part of a destination.
struct Patch {
  Tensor value;
  ir::Placement placement;
  bool counted = false;  ///< It stands in for a slice_update that has yet to run.
};

/// If `value` is the destination with some separate windows replaced, only those need writing.
std::vector<Patch> find_patches(ContextState& context, Node& value, const Node& destination) {
  std::vector<Patch> patches;
  if (value.operation.op != Op::slice_update) return patches;
  const std::lock_guard lock(context.mutex);
  std::vector<std::pair<const Node*, ir::Region>> updates;
  const Node* base = &value;
  for (; !base->in_memory() && base->operation.op == Op::slice_update; base = base->operands[0]) {
    const ir::Region region(base->operands[1]->operation.shape, base->operation.dtype,
                            ir::place_slice(base->operation, destination.storage.placement));
    const auto meets = [&](const auto& other) { return ir::may_overlap(other.second, region); };
    if (std::ranges::any_of(updates, meets)) return patches;
    updates.emplace_back(base, region);
  }
  if (!base->in_memory() || !ir::coincide(base->region(), destination.region())) return patches;
  patches.reserve(updates.size());
  bool replaced = true;  // Nothing else will make the update run as itself.
  for (const auto& [update, region] : updates) {
    replaced =
        replaced && (update == &value ? update->edges() == 0 : update->references == Node::edge);
    const bool counted = replaced && update->pending;
    patches.push_back({Handles::share(*update->operands[1]),
                       ir::place_slice(update->operation, destination.storage.placement), counted});
  }
  return patches;
}

class Writer {
 public:
  explicit Writer(ContextState& context) : context_(context) {}

  void add(const Node& destination, const Tensor& value) {
    if (ir::element_count(destination.operation.shape) == 0) return;
    Node& node = Handles::node(caller, value);
    const std::vector<Patch> patches = find_patches(context_, node, destination);
    for (const Patch& patch : patches) add_write(destination, patch);
    if (patches.empty()) add_write(destination, {value, destination.storage.placement});
    if (node.in_memory() || ir::kind_of(node.operation.op) == ir::OpKind::source) return;
    // The value's handles will share the destination's memory, rather than need their own.
    Node& write = Handles::node(caller, writes_.back());
    const std::lock_guard lock(context_.mutex);
    retain(node, Node::edge);
    write.assigned = &node;
    write.storage = destination.storage;
    spared_.push_back(&node);
  }

  void spare(const Node& destination) {
    spared_.push_back(&destination);
    const std::span lineage = destination.aliasing.lineage();
    if (!lineage.empty()) lineages_.insert(lineages_.end(), lineage.begin(), lineage.end() - 1);
  }

  void run() {
    regions_.sort();
    std::ranges::sort(spared_);
    std::ranges::sort(lineages_);
    settle(context_.engine, regions_, {&context_, spared_, lineages_});
  }

 private:
  void add_write(const Node& destination, const Patch& patch) {
    const Shape shape = patch.value.shape();
    const DType dtype = destination.operation.dtype;
    std::array operands = {record_contiguous(patch.value),
                           record_input(context_, ir::leaf(caller, Op::input, shape, dtype),
                                        {destination.storage.buffer, patch.placement})};
    writes_.push_back(
        record_free(context_, caller, ir::leaf(caller, Op::write, shape, dtype), operands));
    regions_.add({shape, dtype, patch.placement}, 0);
    const std::lock_guard lock(context_.mutex);
    Handles::node(caller, writes_.back()).counted = patch.counted;
  }

  ContextState& context_;
  std::vector<Tensor> writes_;
  ir::RegionSet regions_;
  std::vector<const Node*> spared_;
  std::vector<std::uint64_t> lineages_;
};

void check_apart(std::span<const Assignment> assignments) {
  if (assignments.size() < 2) return;
  const auto region = [&](std::size_t i) {
    return Handles::node(caller, Handles::destination(assignments[i])).region();
  };
  ir::RegionSet regions;
  for (std::uint32_t i = 0; i < assignments.size(); ++i) regions.add(region(i), i);
  regions.sort();
  for (std::uint32_t i = 0; i < assignments.size(); ++i) {
    regions.for_each_overlap(region(i), [&](const ir::Region& other, std::uint32_t j) {
      if (i == j) return;
      ir::fail(ErrorCode::invalid_argument,
               "{}: destinations {} (shape {}) and {} (shape {}) overlap in memory", caller, i,
               region(i).shape, j, other.shape);
    });
  }
}

}  // namespace

void check_assignment(const ContextState& context, const Assignment& assignment) {
  const ir::Operation& to =
      Handles::node(caller, Handles::destination(assignment), context).operation;
  const ir::Operation& from = Handles::node(caller, Handles::value(assignment), context).operation;
  if (to.shape != from.shape) {
    ir::fail(ErrorCode::invalid_shape,
             "{}: a value of shape {} does not fit a destination of shape {}", caller, from.shape,
             to.shape);
  }
  if (to.dtype != from.dtype) {
    ir::fail(ErrorCode::invalid_dtype,
             "{}: the value is {} and the destination is {}. Convert it with astype.", caller,
             name_of(from.dtype), name_of(to.dtype));
  }
}

std::vector<std::size_t> find_unwritable(std::span<const Tensor> tensors) {
  std::vector<std::size_t> found;
  std::unordered_set<const Node*> lazy;
  std::vector<std::pair<std::uint32_t, ir::Region>> placed;
  ir::RegionSet regions;
  for (std::uint32_t i = 0; i < tensors.size(); ++i) {
    const Node& node = Handles::node(caller, tensors[i]);
    const std::lock_guard lock(node.context->mutex);
    if (!node.in_memory()) {
      // Nothing says yet where a lazy view will lie.
      if (node.aliasing.has_base() || !lazy.insert(&node).second) found.push_back(i);
    } else if (node.aliasing.is_detached() ||
               (node.aliasing.has_base() && node.moved_to != nullptr) ||
               (node.storage.buffer && node.storage.buffer->read_only) ||
               ir::may_overlap_itself(node.region())) {
      found.push_back(i);
    } else {
      regions.add(placed.emplace_back(i, node.region()).second, i);
    }
  }
  regions.sort();
  for (const auto& [i, region] : placed) {
    std::uint32_t first = i;
    regions.for_each_overlap(
        region, [&](const ir::Region&, std::uint32_t other) { first = std::min(first, other); });
    if (first != i) found.push_back(i);
  }
  return found;
}

void assign(EngineState& engine, std::span<const Assignment> assignments) {
  if (assignments.empty()) return;
  ContextState& context =
      context_beside(Handles::node(caller, Handles::destination(assignments[0]), engine));
  for (const Assignment& assignment : assignments) check_assignment(context, assignment);
  for (const Assignment& assignment : assignments) {
    anchor(Handles::destination(assignment));
    admit(context, caller, {&Handles::value(assignment), 1});
  }
  check_apart(assignments);
  Writer writer(context);
  for (const Assignment& assignment : assignments) {
    const Tensor value = std::move(Handles::value(assignment));
    writer.add(Handles::node(caller, Handles::destination(assignment)), value);
  }
  for (const Assignment& assignment : assignments) {
    part_from_copies(context, Handles::destination(assignment));
    writer.spare(Handles::node(caller, Handles::destination(assignment)));
  }
  writer.run();
}

}  // namespace kfuse::runtime
