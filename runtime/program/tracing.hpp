#pragma once

// A trace plays a function in the ordinary way, on stand-ins for its arguments that lie at
// addresses which do not exist, and notes each evaluation instead of running it. So whatever the
// runtime would have done, in-place updates and their copies included, is what a replay does. An
// address tells which memory it is part of.

#include "runtime/program/executable.hpp"
#include "runtime/program/module.hpp"

namespace kfuse::runtime {

/// `arguments` are the inputs and the constants, on the context's device. A lazy one stands for
/// contiguous memory.
void make_trace(const Module& module, ContextState& context, std::span<Node* const> arguments,
                std::span<const Size> sizes, const MakeDestination* into, Trace& trace);

}  // namespace kfuse::runtime
