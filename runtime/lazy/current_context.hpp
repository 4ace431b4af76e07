#pragma once

// Which context a thread records into.

#include "runtime/lazy/handles.hpp"

namespace kfuse::runtime {

/// That of the innermost Context::Scope for this engine and device, or else the thread's own.
ContextState& current_context(EngineState& engine, Device device);
/// The same on the device for new tensors: the innermost Scope's, or else the engine's.
ContextState& current_context(EngineState& engine);

/// The same on the device of something that exists.
inline ContextState& context_beside(const Node& node) {
  return current_context(node.context->engine, node.context->device);
}
inline ContextState& context_beside(std::string_view op, const Tensor& tensor) {
  return context_beside(Handles::node(op, tensor));
}

/// A reference that counts as one of the context's owners, and keeps its engine alive.
Context share_context(ContextState& context);
Context new_context(EngineState& engine, Device device, Purpose purpose, void* stream = nullptr);

}  // namespace kfuse::runtime
