#include "runtime/capture/builder.hpp"

#include "runtime/capture/definition.hpp"
#include "runtime/inplace/assign.hpp"
#include "runtime/lazy/record.hpp"

#include <atomic>

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> sizes_made = 0;
std::atomic<std::uint32_t> origins_made = 0;

[[noreturn]] void refuse_foreign(std::string_view what) {
  ir::fail(ErrorCode::invalid_argument,
           "Program: {} of another capture was used. Pass it in as an argument.", what);
}

ir::Example example_of(const Node& node) {
  return {
      .dtype = node.operation.dtype, .shape = node.operation.shape, .device = node.context->device};
}

}  // namespace

FunctionBuilder::FunctionBuilder(const Engine& engine, std::span<const Tensor> inputs,
                                 std::span<Size> sizes)
    : Capture(true), engine_(Handles::state(engine)) {
  for (const Tensor& input : inputs) function_.inputs.push_back(define(input));
  for (Size& size : sizes)
    function_.sizes.push_back(define(size, fmt::format("size {}", function_.sizes.size())));
  function_.is_written.resize(inputs.size());
}

Closure FunctionBuilder::finish(std::span<const Tensor> results) {
  for (const Tensor& result : results) function_.results.push_back(id_of(result));
  return std::move(closure_);
}

FunctionBuilder* FunctionBuilder::innermost(Capture* from) {
  while (from != nullptr && !from->is_sealed) from = from->outer;
  return static_cast<FunctionBuilder*>(from);  // NOLINT(*-static-cast-downcast)
}

ir::Variable FunctionBuilder::define(const Tensor& tensor) {
  const Node& node = Handles::node("Program", tensor, engine_);
  return tensors_[node.serial] = function_.add(example_of(node));
}

ir::Variable FunctionBuilder::define(Size& size, std::string description) {
  size = SizeHandles::size(size.example(), ++sizes_made);
  const ir::Variable id =
      function_.add({.kind = ir::Example::Kind::size, .number = size.example()});
  sizes_[SizeHandles::id(size)] = {id, std::move(description)};
  return id;
}

ir::Variable FunctionBuilder::id_of(const Value& value) {
  if (const auto* size = std::get_if<Size>(&value)) {
    const auto found = sizes_.find(SizeHandles::id(*size));
    if (found == sizes_.end()) refuse_foreign("a size");
    return found->second.id;
  }
  const auto hold = [&](const void* key, std::vector<ir::Variable>& ids, ir::Example example) {
    if (!held_.contains(key)) {
      ids.push_back(held_[key] = function_.add(std::move(example)));
      closure_.held.emplace(ids.back(), value);
    }
    return held_[key];
  };
  if (const auto* op = std::get_if<std::shared_ptr<const ExternalOp>>(&value)) {
    return hold(op->get(), function_.externals,
                {.kind = ir::Example::Kind::external, .name = (*op)->name});
  }
  const Node& node = Handles::node("Program", std::get<Tensor>(value), engine_);
  if (const auto found = tensors_.find(node.serial); found != tensors_.end()) return found->second;
  if (node.context->purpose == Purpose::capture && !node.in_memory()) refuse_foreign("a tensor");
  return hold(&node, function_.constants, example_of(node));
}

ir::Argument FunctionBuilder::argument_for(Size size) {
  return size.is_captured() ? ir::Argument{id_of(size)} : ir::Argument{Scalar(size.example())};
}

void FunctionBuilder::append(const ir::Signature& op, ir::Argument::List arguments,
                             std::vector<ir::Variable> results) {
  function_.body.push_back({&op, std::move(arguments), std::move(results)});
}

void FunctionBuilder::note(const OpCall& call) {
  ir::Argument::List arguments = call.arguments;
  ir::for_each_operand(
      arguments, [&](ir::Argument& each) { each.content = id_of(call.operands[ir::id_of(each)]); });
  std::vector<ir::Variable> results;
  results.reserve(call.results.size());
  for (const Value& result : call.results) results.push_back(define(std::get<Tensor>(result)));
  append(*call.op, std::move(arguments), std::move(results));
  if (const profiling::LabelPath label = profiling::LabelScope::current())
    function_.body.back().label = *label;
}

// ---- Sizes ----

Size FunctionBuilder::compute(std::string_view op, Size a, Size b, std::int64_t example) {
  ir::Argument::List arguments = {argument_for(a), argument_for(b)};
  Size result = example;
  append(ir::Signature::named(op), std::move(arguments), {define(result, "a computed size")});
  return result;
}

void FunctionBuilder::expect(Size a, Size b, const std::string& what) {
  if (!a.is_captured()) std::swap(a, b);
  if (!a.is_captured()) return;
  ir::Argument::List arguments = {argument_for(a), argument_for(b)};
  SizeEntry& entry = sizes_.at(SizeHandles::id(a));
  if (!b.is_captured() && std::exchange(entry.is_fixed, true)) return;
  arguments.push_back({what.empty() ? entry.description : what});
  append(ir::Signature::named("expect"), std::move(arguments), {});
}

std::uint32_t FunctionBuilder::add_origin(const Extents& extents) {
  std::uint32_t origin = 0;
  while (origin == 0) origin = ++origins_made;
  origins_[origin] = extents;
  return origin;
}

std::uint32_t FunctionBuilder::measure(ir::Variable tensor) {
  static const ir::Signature& extent_op = ir::Signature::named("extent");
  if (const auto found = measured_.find(tensor); found != measured_.end()) return found->second;
  const Shape shape = function_.values[tensor].shape;
  const std::string whose = tensor < function_.inputs.size()
                                ? fmt::format("input {}", tensor)
                                : fmt::format("a tensor that had shape {}", shape);
  Extents extents;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const ir::Variable id =
        define(extents[axis].emplace(shape[axis]), fmt::format("axis {} of {}", axis, whose));
    append(extent_op, {{tensor}, {Scalar(axis)}}, {id});
  }
  return measured_[tensor] = add_origin(extents);
}

Shape FunctionBuilder::shape_of(const Node& node) {
  for (FunctionBuilder* each = innermost(); each != nullptr; each = innermost(each->outer)) {
    if (const auto found = each->tensors_.find(node.serial); found != each->tensors_.end())
      return SizeHandles::with_origin(node.operation.shape, each->measure(found->second));
  }
  return node.operation.shape;
}

void FunctionBuilder::fix(std::uint32_t origin, std::size_t axis) {
  for (FunctionBuilder* each = innermost(); each != nullptr; each = innermost(each->outer)) {
    const auto found = each->origins_.find(origin);
    if (found == each->origins_.end() || axis >= max_rank) continue;
    if (const std::optional<Size> size = found->second[axis]) each->expect(*size, size->example());
  }
}

Size FunctionBuilder::extent_in(std::uint32_t origin, std::size_t axis, std::int64_t value) {
  const FunctionBuilder* self = innermost();
  if (self == nullptr) return value;
  const auto found = self->origins_.find(origin);
  // To a capture inside its own it is a plain number.
  if (found == self->origins_.end()) return fix(origin, axis), value;
  const Size size = found->second[axis].value_or(value);
  return size.example() == value ? size : value;
}

std::uint32_t FunctionBuilder::extend(std::uint32_t origin, std::size_t axis, Size size) {
  FunctionBuilder* self = innermost();
  if (self == nullptr) return origin;
  Extents extents;
  if (const auto found = self->origins_.find(origin); found != self->origins_.end()) {
    extents = found->second;
  } else {
    for (std::size_t earlier = 0; earlier < axis; ++earlier) fix(origin, earlier);
  }
  extents[axis] = size;
  return self->add_origin(extents);
}

// ---- Writes ----

std::optional<std::size_t> FunctionBuilder::input_under(const Node& destination) const {
  const Node* base = &destination;
  while (!base->in_memory() && base->context->purpose == Purpose::capture &&
         base->aliasing.has_base())
    base = base->operands[0];
  if (base->in_memory() || base->context->purpose != Purpose::capture) {
    ir::fail(ErrorCode::invalid_argument,
             "eval_into: the destination of shape {} is a constant of the Program that is being "
             "captured, or a view of one. Pass that in as an argument.",
             destination.operation.shape);
  }
  return input_at(*base);
}

std::optional<std::size_t> FunctionBuilder::input_at(const Node& node) const {
  const auto found = tensors_.find(node.serial);
  if (found == tensors_.end() || found->second >= function_.inputs.size()) return std::nullopt;
  return found->second;
}

void FunctionBuilder::note(std::span<const Assignment> assignments) {
  for (const Assignment& assignment : assignments) {
    const Switch unheard;
    const Node& to = Handles::node("eval_into", Handles::destination(assignment), engine_);
    check_assignment(context_beside(to), assignment);
  }
  std::vector<Tensor> views(assignments.size());
  std::vector<Tensor*> written;
  ir::Argument::List destinations;
  ir::Argument::List values;
  for (const Assignment& assignment : assignments) {
    Tensor* destination = &Handles::destination(assignment);
    const Node& node = Handles::node("eval_into", *destination);
    // An empty view has no base to tell by, and may not be empty in a run.
    const bool is_empty = ir::element_count(node.operation.shape) == 0;
    function_.writes_anywhere |= is_empty;
    const std::optional<std::size_t> input = is_empty ? input_at(node) : input_under(node);
    if (input) function_.is_written[*input] = true;
    // The caller's handle is a copy of the input's, and shows only what is written through a view.
    if (input && !node.aliasing.has_base())
      destination = &(views[written.size()] = slice(*destination, {}));
    written.push_back(destination);
    destinations.emplace_back().content = id_of(*destination);
    values.emplace_back().content = id_of(Handles::value(assignment));
  }
  // From here on, such a handle is not the same tensor as its copies.
  const Switch unheard;
  std::vector<ir::Variable> results;
  for (Tensor* destination : written) {
    const bool is_view = Handles::node("eval_into", *destination).aliasing.has_base();
    *destination = is_view ? slice(*destination, {}) : record_contiguous(*destination);
    results.push_back(define(*destination));
  }
  append(ir::Signature::named("eval_into"), {{std::move(destinations)}, {std::move(values)}},
         std::move(results));
  if (const profiling::LabelPath label = profiling::LabelScope::current())
    function_.body.back().label = *label;
}

}  // namespace kfuse::runtime
