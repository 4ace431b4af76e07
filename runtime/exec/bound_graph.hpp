#pragma once

// A graph with the memory and the functions that its nodes stand for: all that running it needs.

#include "ir/graph.hpp"
#include "jit/backend.hpp"
#include "runtime/profiling/labels.hpp"

#include <kfuse/engine.hpp>

#include <memory>
#include <vector>

namespace kfuse::runtime {

struct Storage {
  std::shared_ptr<jit::Buffer> buffer;  ///< Null for a tensor with no elements.
  ir::Placement placement;
};

/// New memory for a contiguous tensor.
Storage allocate(jit::Queue& queue, const Shape& shape, DType dtype);

/// An op that the host computes.
struct External {
  ExternalOp op;
  std::vector<ExternalOutput> outputs;
};

inline const auto& function_for(const ExternalOp& op, Device device) {
  return device.kind == Device::Kind::cuda ? op.cuda : op.cpu;
}

void require_function(const ExternalOp& op, Device device);

struct Binding {
  /// The buffer of an input, if other queues may use it too.
  const std::shared_ptr<jit::Buffer>* given = nullptr;
  const External* external = nullptr;
  std::shared_ptr<jit::Buffer> made = nullptr;  ///< A step's output, or a spent input.
  bool keep = false;                            ///< Whether that must outlast its last reader.
  bool recomputed = false;                      ///< The stats have counted its op already.
  profiling::LabelPath label = nullptr;
  /// What its memory belongs to in a replay, or while it is staged on another device.
  const std::shared_ptr<jit::Buffer>* block = nullptr;

  [[nodiscard]] const std::shared_ptr<jit::Buffer>& owner() const {
    return block != nullptr ? *block : given != nullptr ? *given : made;
  }
};

struct BoundGraph {
  ir::Graph graph;
  /// By node: element 0. A step's output that has none is given new memory.
  std::vector<std::byte*> addresses;
  std::vector<Binding> bindings;  ///< By node.

  profiling::LabelPath outer_label;  ///< That a replay runs under, around those of the bindings.

  std::size_t steps_done = 0;
  ir::IndexFault fault;                ///< The first that its kernels have met.
  std::vector<jit::Failure> failures;  ///< By node. Empty while none is possible.

  void note(const ir::IndexFault& met) {
    if (fault.raised == 0) fault = met;
  }
  void fail(ir::NodeId id, const jit::Failure& why);
};

[[noreturn]] void raise(const ir::IndexFault& fault);

}  // namespace kfuse::runtime
