#pragma once

// Runs a program: by the executable whose guards its arguments meet, by a new one, or by playing
// its function.

#include "runtime/program/module.hpp"

namespace kfuse::runtime {

/// The inputs have been checked against the function. See `Module::run` for `into`.
std::vector<Tensor> run_program(const Module& module, std::vector<Tensor> inputs,
                                std::span<const Size> sizes, const MakeDestination* into);

/// The same for memory that no tensor stands for, which spares making one of each input and result.
/// Returns false, with nothing written, unless a recent executable serves.
bool replay_on_views(const Module& module, std::span<const MemoryView> inputs,
                     std::span<const Size> sizes, const detail::MakePlace& make_place);

}  // namespace kfuse::runtime
