#pragma once

// Which context a thread records into.

#include "runtime/engine_state.hpp"

namespace kfuse::runtime {

/// That of the innermost Context::Scope for this engine, or else the thread's own.
ContextState& current_context(EngineState& engine);

/// A reference that counts as one of the context's owners, and keeps its engine alive.
std::shared_ptr<ContextState> share_context(ContextState& context);
void disown(ContextState& context);

}  // namespace kfuse::runtime
