#pragma once

// The order of a plan's steps, and what follows from it.

#include "fusion/plan.hpp"

namespace kfuse::fusion {

/// A topological order that takes the oldest step that is ready, and writes in place last.
std::vector<Step> in_order(std::vector<Step> steps, std::size_t node_count);

/// The writing steps whose values must be computed earlier: they read what another has overwritten,
/// or a step that is no write needs something else that they make.
std::vector<const Step*> find_hazards(const ir::Structure& graph, const std::vector<Step>& steps);

void mark_last_reads(const ir::Structure& graph, Plan& plan);

}  // namespace kfuse::fusion
