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
  work,  ///< Phase::work.
  count
};
}  // namespace word

inline bool has_partials(const ir::Instruction& each) {
  return ir::reduces(each.op) || ir::is_running(each.op);
}
/// Room for any result, or for the state of an online sum or of a scan.
inline std::size_t partial_words(const ir::Kernel& kernel, const Schedule& schedule) {
  return schedule.online ? 4 : kernel.is_ordered ? 2 : 1;
}
/// Of what a sort compares.
std::size_t key_bytes(const ir::Kernel& kernel);

/// A kernel with twins takes a table: the block after each one's last, and then each one's struct.
std::size_t twins_in_a_launch(std::size_t words_each);

/// What the launches of one kernel pass on to each other.
std::size_t partial_bytes(const ir::Kernel& kernel, const Schedule& schedule,
                          const Geometry& geometry);

/// The struct, as CUDA source.
std::string declare_parameters(const ir::Kernel& kernel, const Schedule& schedule);

/// Its contents, with the first words zero.
void fill_parameters(const ir::Kernel& kernel, const ir::Arguments& arguments,
                     const Schedule& schedule, const Geometry& geometry,
                     std::vector<std::int64_t>& words);

}  // namespace kfuse::jit::cuda
