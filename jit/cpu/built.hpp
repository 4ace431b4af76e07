#pragma once

// Kernels that were compiled ahead, as an object file has them.

#include "jit/cpu/code.hpp"

#include <array>
#include <span>

namespace kfuse::jit::cpu {

/// A kind of processor that code can be built for.
struct NamedTarget {
  std::string_view name;
  Target target;
  bool runs_here;
};

/// Those of each architecture go from the oldest to the newest.
std::span<const NamedTarget> named_targets();
/// Throws, with the names, if there is none.
const NamedTarget& target_named(std::string_view name);

using KernelDigest = std::array<std::uint64_t, 2>;
/// Of all that a launch's code depends on, besides the sources of kfuse.
KernelDigest digest_of(const CpuLaunch& launch, std::string_view target);

/// A hash of those sources. It is the same for any compiler or processor.
extern const char* const source_id;

struct BuiltKernel {
  KernelDigest digest;
  KernelFunction function;
  ScratchNeeds scratch;
};

/// The one symbol of an object file. Only `source_id` is sure to stay where it is.
struct Built {
  const char* source_id;
  const char* description;  ///< For the runtime.
  const char* file;         ///< The program's, if it is embedded.
  std::int64_t file_bytes;
  const BuiltKernel* kernels;  ///< In the order of their digests.
  std::int64_t kernel_count;
};

std::unique_ptr<CodeSource> code_in(const Built& built, const NamedTarget& target);

}  // namespace kfuse::jit::cpu
