#include "runtime/capture/definition.hpp"

#include "runtime/lazy/record.hpp"

namespace kfuse::runtime {

void OpDefinition::check_count(const ir::Argument::List& arguments, std::size_t count) const {
  if (arguments.size() == count) return;
  ir::fail(ErrorCode::invalid_argument, "{}: it takes {} arguments, and was given {}", name, count,
           arguments.size());
}

void OpDefinition::set_apart(const OpCall& call, Tensor& result) {
  const auto is_result = [&](const Value& operand) {
    const auto* tensor = std::get_if<Tensor>(&operand);
    return tensor != nullptr && &Handles::node("", *tensor) == &Handles::node("", result);
  };
  if (std::ranges::any_of(call.operands, is_result)) result = record_contiguous(std::move(result));
}

}  // namespace kfuse::runtime
