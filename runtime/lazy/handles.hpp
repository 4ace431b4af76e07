#pragma once

#include "ir/fail.hpp"
#include "runtime/lazy/engine_state.hpp"

#include <kfuse/program.hpp>

#include <string_view>

namespace kfuse::runtime {

/// The runtime's way into the public handles.
struct Handles {
  static Node& node(std::string_view op, const Tensor& tensor) {
    if (tensor.node_ == nullptr) {
      ir::fail(ErrorCode::invalid_argument,
               "{}: the tensor holds nothing. It was donated or moved from, or never assigned.",
               op);
    }
    return *tensor.node_;
  }

  /// The same, for a tensor that must belong to `engine`.
  static Node& node(std::string_view op, const Tensor& tensor, const EngineState& engine) {
    Node& found = node(op, tensor);
    if (&found.context->engine != &engine) {
      ir::fail(ErrorCode::invalid_argument,
               "{}: the {} tensor of shape {} belongs to another engine. Copy or borrow its memory "
               "in this one.",
               op, name_of(found.operation.dtype), found.operation.shape);
    }
    return found;
  }

  /// The same, for a tensor that must also be on the context's device.
  static Node& node(std::string_view op, const Tensor& tensor, const ContextState& context) {
    Node& found = node(op, tensor, context.engine);
    if (found.context->device != context.device) {
      ir::fail(ErrorCode::invalid_argument,
               "{}: the {} tensor of shape {} is on {}, and another is on {}. Move one with "
               "to_device.",
               op, name_of(found.operation.dtype), found.operation.shape,
               to_string(found.context->device), to_string(context.device));
    }
    return found;
  }

  /// Takes over a handle reference.
  static Tensor adopt(Node& node) {
    Tensor tensor;
    tensor.node_ = &node;
    return tensor;
  }

  static Tensor share(Node& node) {
    retain(node, Node::handle);
    return adopt(node);
  }

  /// Empties the tensor, and leaves its handle reference with the caller.
  static Node* take(Tensor& tensor) { return std::exchange(tensor.node_, nullptr); }

  static Tensor& tensor(Operand& operand) { return operand.tensor_; }
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static const std::optional<Scalar>& scalar(const Operand& operand) { return operand.scalar_; }
  static Tensor& destination(const Assignment& a) {
    return a.named_ != nullptr ? *a.named_ : a.temporary_;
  }
  static Tensor& value(const Assignment& assignment) { return assignment.value_; }
  static const Module& module(const Program& program) { return *program.module_; }
  static Program program(std::shared_ptr<const Module> module) {
    return Program(std::move(module));
  }
  static EngineState& state(const Engine& engine) { return *engine.state_; }
  static ContextState& state(const Context& context) { return *context.state_; }
  static Context context(std::shared_ptr<ContextState> state) { return Context(std::move(state)); }
  static Engine engine(std::shared_ptr<EngineState> state) { return Engine(std::move(state)); }
};

/// The runtime's way into what follows a capture.
struct SizeHandles {
  static std::uint64_t id(Size size) { return size.id_; }
  static Size size(std::int64_t example, std::uint64_t id) {
    Size size = example;
    size.id_ = id;
    return size;
  }
  static Size size(const Scalar& number) { return size(number.integer(), number.size_id_); }
  static std::uint32_t origin(const Dims& dims) { return dims.origin_; }
  static Dims with_origin(Dims dims, std::uint32_t origin) {
    dims.origin_ = origin;
    return dims;
  }
};

inline const ir::Operation& operation_of(std::string_view op, const Tensor& tensor) {
  return Handles::node(op, tensor).operation;
}

inline EngineState& engine_of(std::string_view op, const Tensor& tensor) {
  return Handles::node(op, tensor).context->engine;
}

}  // namespace kfuse::runtime
