#pragma once

// A device of the host's own, for the selector to choose. Unlike the rest of kfuse, what is in this
// namespace may change from one release to the next.

#include <kfuse/engine.hpp>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace kfuse::experimental {

/// Rises whenever the meaning of an op list changes.
inline constexpr int op_list_version = 1;

/// The manual lists the ops, and the fields that each uses.
struct Op {
  const char* name = "";
  DType dtype = DType::float32;
  Shape shape = {};
  std::vector<int> operands = {};  ///< Places in the list, all before this one.
  Dims axes = {};
  Dims starts = {};
  Dims steps = {};
  double real = 0;           ///< The value of a "full" of floats...
  std::int64_t integer = 0;  ///< ...and of any other.
};

/// One fused group. The buffers are in the CPU's memory, and last for this call, or while held.
struct OpList {
  std::span<const Op> ops;
  std::span<const MemoryView> inputs;   ///< One for each op named "input", in order. Strided.
  std::span<const int> results;         ///< The op whose value belongs in each output.
  std::span<const MemoryView> outputs;  ///< Contiguous.
  Hold hold = nullptr;
};

struct MemoryUse {
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
};

/// Its functions may be called from any thread that uses the engine, and from several at once.
struct Executor {
  std::string name;
  /// The version that `run` was written for. Another than this library's is refused.
  int version = op_list_version;
  /// What it supports, besides "input" and "full".
  std::vector<std::string> ops = {};
  /// Empty means all.
  std::vector<DType> dtypes = {};
  /// Returns when the outputs are filled.
  std::function<void(const OpList&)> run = nullptr;
  /// Optional, for the balanced strategy. It is asked at each choice, so it should be quick.
  std::function<MemoryUse()> memory = nullptr;
};

/// The executor stays for the life of the engine, so it must not own that or any of its tensors.
KFUSE_API void add_executor(const Engine& engine, Executor executor);

}  // namespace kfuse::experimental
