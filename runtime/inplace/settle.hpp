#pragma once

// Before memory is overwritten, every tensor that depends on it has to get its value out.

#include "runtime/lazy/engine_state.hpp"

#include <span>

namespace kfuse::runtime {

/// What `eval_into` adds to a plain settle. The lists are sorted.
struct Writes {
  ContextState* context = nullptr;          ///< Has the write nodes, and so is settled last.
  std::span<const Node* const> spared;      ///< Destinations, and values that will move into them.
  std::span<const std::uint64_t> lineages;  ///< The views that the destinations were taken from.
};

/// Moves the views and guests on `regions` to copies, and evaluates every held tensor that reads
/// them, in all contexts. A write node is such a tensor.
void settle(EngineState& engine, const ir::RegionSet& regions, const Writes& writes = {});

/// Gives a view or a guest a copy of its memory to keep its value in.
void move_out(Node& node);

/// An evaluated, contiguous copy in memory of its own.
Tensor copy_of(Tensor tensor);

}  // namespace kfuse::runtime
