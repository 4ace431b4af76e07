#include "runtime/capture/backward.hpp"

#include "ir/infer.hpp"
#include "ir/types.hpp"
#include "runtime/lazy/record.hpp"

#include <ranges>

namespace kfuse::runtime {
namespace {

std::uint64_t serial_of(const Tensor& tensor) { return Handles::node("grad", tensor).serial; }

/// A tensor of its own, which keeps its value whatever is written later.
Tensor kept(const Tensor& x) { return astype(x, x.dtype()); }

/// Which axes that sums is known only when the extents are.
Tensor record_sum_to(Tensor x, const Shape& shape) {
  const Shape wide = operation_of("sum_to", x).shape;
  if (wide == shape) return x;
  if (ir::broadcast_shapes("sum_to", shape, wide) != wide)
    ir::fail(ErrorCode::invalid_shape, "sum_to: shape {} does not broadcast to {}", shape, wide);
  const std::size_t added = wide.size() - shape.size();
  Dims axes;
  for (std::size_t axis = 0; axis < wide.size(); ++axis) {
    if (wide[axis] != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  const DType dtype = x.dtype();
  return reshape(axes.empty() ? std::move(x) : converted(sum(std::move(x), axes), dtype), shape);
}

void sum_to_gradient(Backward& back, const Tensor& x, const Shape& /*shape*/) {
  back.give(x, [&] { return broadcast_to(back.g, x.shape()); });
}

const Definition sum_to_op("sum_to", record_sum_to, sum_to_gradient, ir::Effect::view);

}  // namespace

Tensor zeros_like(const Tensor& x, const std::optional<Shape>& shape) {
  return x.engine().full(shape ? *shape : x.shape(), 0, x.dtype());
}

Tensor sum_to(Tensor x, const Shape& shape) { return sum_to_op(std::move(x), shape); }

Tensor converted(Tensor x, DType dtype) {
  return x.dtype() == dtype ? std::move(x) : astype(std::move(x), dtype);
}

const Tensor* Backward::wanted(const Tensor& operand) const {
  return followed_.contains(serial_of(operand)) ? &operand : nullptr;
}

const Tensor* Backward::wanted(const Operand& operand) const {
  return Handles::scalar(operand) ? nullptr : wanted(Handles::tensor(operand));
}

void Backward::add(const Tensor& operand, Tensor part, bool sums) {
  if (!part.defined()) return;
  if (ir::is_complex(part.dtype()) && !ir::is_complex(operand.dtype()))
    part = real(std::move(part));
  if (sums) part = sum_to(std::move(part), operand.shape());
  part = converted(std::move(part), operand.dtype());
  Tensor& total = totals_[serial_of(operand)];
  total = total.defined() ? std::move(total) + std::move(part) : std::move(part);
}

Tensor Backward::take(const Tensor& tensor) {
  auto found = totals_.extract(serial_of(tensor));
  return found ? std::move(found.mapped()) : Tensor();
}

GradientTape::GradientTape(const Tensors& inputs,
                           const std::function<Tensors(const Tensors&)>& function)
    : Capture(false) {
  const auto unmark = [](std::vector<Node*>* nodes) {
    for (Node* node : *nodes) {
      if (--node->tapes == 0) node->follower = std::thread::id();
    }
  };
  const std::unique_ptr<std::vector<Node*>, decltype(unmark)> marking(&marked_);
  for (const Tensor& input : inputs) {
    if (!ir::is_inexact(operation_of("grad", input).dtype)) {
      ir::fail(ErrorCode::invalid_dtype,
               "grad: it differentiates with respect to floats or complex numbers, and was given "
               "{}{}. Convert that with astype, or leave it out of argnums.",
               name_of(input.dtype()), operation_of("grad", input).shape);
    }
    follow(inputs_.emplace_back(kept(input)));
  }
  const Switch entered(this);
  results_ = function(Tensors(inputs_));
}

void GradientTape::follow(const Tensor& tensor) {
  Node& node = Handles::node("grad", tensor);
  followed_.insert(node.serial);
  marked_.push_back(&node);
  ++node.tapes;
  node.follower = std::this_thread::get_id();
}

bool GradientTape::follows(const Value& value) const {
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr && followed_.contains(serial_of(*tensor));
}

void GradientTape::check_read(std::string_view op, const Node& node) {
  refuse_if_followed_elsewhere(op, node);
  if (node.follower.load(std::memory_order_relaxed) == std::thread::id() || !capturing()) return;
  ir::fail(ErrorCode::invalid_argument,
           "{}: the {}{} is being differentiated, and no gradient could follow its values out. "
           "Read stop_gradient of it, or return it as aux.",
           op, name_of(node.operation.dtype), node.operation.shape);
}

void GradientTape::note(const OpCall& call) {
  const auto is_followed = [&](const Value& each) { return follows(each); };
  const auto is_inexact = [](const Value& each) {
    return ir::is_inexact(std::get<Tensor>(each).dtype());
  };
  if (call.op->name == "stop_gradient" || std::ranges::none_of(call.operands, is_followed) ||
      std::ranges::none_of(call.results, is_inexact))
    return;
  OpCall& noted = calls_.emplace_back(call);
  for (Value& operand : noted.operands) {
    if (std::holds_alternative<Tensor>(operand) && !follows(operand))
      operand = kept(std::get<Tensor>(operand));
  }
  for (const Value& result : call.results) {
    if (is_inexact(result)) follow(std::get<Tensor>(result));
  }
}

void GradientTape::note(std::span<const Assignment> assignments) {
  for (const Assignment& each : assignments) {
    if (!follows(Handles::destination(each)) && !follows(Handles::value(each))) continue;
    ir::fail(ErrorCode::invalid_argument,
             "grad: a write to memory has no gradient, and one of shape {} rests on what is "
             "differentiated. Use slice_update, or write stop_gradient of the value.",
             operation_of("eval_into", Handles::value(each)).shape);
  }
}

Backward GradientTape::start(const Tensors& cotangents) const {
  Backward back(followed_);
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    const Tensor& given = cotangents[i];
    if (!given.defined()) continue;
    if (given.dtype() != results_.at(i).dtype() || given.shape() != results_[i].shape()) {
      ir::fail(given.dtype() == results_[i].dtype() ? ErrorCode::invalid_shape
                                                    : ErrorCode::invalid_dtype,
               "vjp: result {} is {}{}, and its cotangent is {}{}", i, name_of(results_[i].dtype()),
               results_[i].shape(), name_of(given.dtype()), given.shape());
    }
    back.give(results_[i], [&] { return given; });
  }
  return back;
}

void GradientTape::step(const OpCall& call, Backward& back) {
  back.results.clear();
  back.gradients.clear();
  for (const Value& result : call.results)
    back.gradients.push_back(back.take(back.results.emplace_back(std::get<Tensor>(result))));
  if (std::ranges::none_of(back.gradients, &Tensor::defined)) return;
  back.y = back.results[0];
  back.g = back.gradients[0];
  const Engine engine = back.y.engine();
  std::optional<Context::Scope> beside;
  if (current_context(Handles::state(engine)).device != back.y.device())
    beside.emplace(engine.context(back.y.device()));
  std::vector<Value> operands = call.operands;
  call.op->pull_back(call.arguments, {engine, operands}, back);
}

GradientTape::Tensors GradientTape::finish(Backward& back) const {
  Tensors gradients;
  for (const Tensor& input : inputs_) {
    const Context::Scope beside(input.engine().context(input.device()));
    const Tensor total = back.take(input);
    gradients.push_back(total.defined() ? kept(total) : zeros_like(input));
  }
  return gradients;
}

GradientTape::Tensors GradientTape::pull_back(const Tensors& cotangents) const {
  Backward back = start(cotangents);
  for (const OpCall& call : calls_ | std::views::reverse) step(call, back);
  return finish(back);
}

GradientTape::Tensors GradientTape::unwind(const Tensors& cotangents) {
  Backward back = start(cotangents);
  for (; !calls_.empty(); calls_.pop_back()) step(calls_.back(), back);
  return finish(back);
}

}  // namespace kfuse::runtime
