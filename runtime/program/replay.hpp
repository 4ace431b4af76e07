#pragma once

// Runs a program: by the executable whose guards its arguments meet, by a new one, or by its tape.

#include "runtime/program/tape.hpp"

namespace kfuse::runtime {

/// The inputs have been checked against the tape. See `Tape::run` for `into`.
std::vector<Tensor> run_program(const Tape& tape, std::vector<Tensor> inputs,
                                std::span<const Size> sizes, const detail::MakeDestination* into);

}  // namespace kfuse::runtime
