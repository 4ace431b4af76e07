#pragma once

// The calling convention of generated code: one struct by value, whose fields take 8 bytes each.

#include "jit/cuda/codegen/schedule.hpp"

#include <string>
#include <vector>

namespace kfuse::jit::cuda {

/// The first words, which the launcher sets.
namespace word {
enum : std::uint8_t {
  fault,     ///< An ir::IndexFault.
  partials,  ///< For each reduction, split and result: `partial_words`. Or see `partial_bytes`.
  spans,     ///< A WarpSpan for each warp.
  phase,
  work,  ///< Geometry::work.
  count
};
}  // namespace word

/// Room for any result, or for the state of an online sum.
inline std::size_t partial_words(const Schedule& schedule) { return schedule.online ? 4 : 1; }

/// What the launches of one kernel pass on to each other.
std::size_t partial_bytes(const ir::Kernel& kernel, const Schedule& schedule,
                          const Geometry& geometry);

/// The struct's fields, as CUDA source.
std::string declare_parameters(const ir::Kernel& kernel, const Schedule& schedule);

/// Its contents, with the first words zero.
void fill_parameters(const ir::Kernel& kernel, const ir::Arguments& arguments,
                     const Schedule& schedule, const Geometry& geometry,
                     std::vector<std::int64_t>& words);

}  // namespace kfuse::jit::cuda
