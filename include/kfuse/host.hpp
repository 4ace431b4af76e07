#pragma once

// What a host lends to an engine: threads, memory, and the ops that it computes itself.

#include <kfuse/device.hpp>
#include <kfuse/dtype.hpp>
#include <kfuse/occupancy.hpp>
#include <kfuse/shape.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kfuse {

class Tensor;

/// The host's threads.
struct ParallelFor {
  /// The most calls of `body` that are worth running side by side.
  int threads = 0;
  /// Calls `body(0)` to `body(count - 1)`, in any order on any threads, and returns when all have.
  /// `body` never throws and never waits for another call.
  std::function<void(int count, const std::function<void(int)>& body)> run = nullptr;
};

/// The host's memory. Both functions may be called from any thread that uses the engine.
struct Allocator {
  /// Fails by returning null or by throwing.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate = nullptr;
  /// Must not throw.
  std::function<void(void* memory, std::size_t bytes)> deallocate = nullptr;
};

/// The host's GPU memory, which is in order with a stream: what `allocate` gives must be free for
/// work queued there from now on, and what `deallocate` gets may be in use by work queued so far.
struct CudaAllocator {
  /// Fails by returning null or by throwing. During a capture it gets a stream that is outside it.
  std::function<void*(std::size_t bytes, std::size_t alignment, int device, void* stream)>
      allocate = nullptr;
  /// Must not throw. The stream may be another than the one that the memory was allocated on.
  std::function<void(void* memory, std::size_t bytes, int device, void* stream)> deallocate =
      nullptr;
};

struct CudaOptions {
  cuda::LaunchHeuristics heuristics = {};
  /// If set, it serves all GPU memory, and the engine keeps no pool there.
  CudaAllocator allocator = {};
};

/// What is fixed for the life of an Engine.
struct EngineOptions {
  /// Threads of the engine's own. 0 means `KFUSE_NUM_THREADS`, or else every core.
  int threads = 0;
  /// The most freed memory that the engine's own pool keeps for reuse, on each device.
  std::size_t pool_max_bytes = std::size_t{1} << 30;
  /// If set, it runs all parallel work, and the engine starts no thread.
  ParallelFor parallel_for = {};
  /// If set, it serves all tensors and scratch space on the CPU, and the engine keeps no pool
  /// there.
  Allocator allocator = {};
  /// Where new tensors are made, outside any Context::Scope.
  Device device = {};
  CudaOptions cuda = {};
};

/// Where a tensor's elements lie: element (i, j) is at `data + i * strides[0] + j * strides[1]`.
struct MemoryView {
  void* data = nullptr;
  DType dtype = DType::float32;
  Shape shape;
  Strides strides;
  Device device = {};

  /// `data` as a typed pointer. Throws if T is not the dtype.
  template <Element T>
  [[nodiscard]] T* as() const {
    if (dtype_of<T> != dtype) {
      throw Error(ErrorCode::invalid_dtype, "as: the memory holds " + std::string(name_of(dtype)) +
                                                ", not " + std::string(name_of(dtype_of<T>)));
    }
    return static_cast<T*>(data);
  }
};

/// Gives what keeps a call's memory alive after it. Count through the inputs and then the outputs.
using Hold = std::function<std::shared_ptr<const void>(std::size_t position)>;

/// What an external op's function is given. It reads `inputs` and fills `outputs`.
struct ExternalCall {
  std::span<const MemoryView> inputs;
  std::span<const MemoryView> outputs;  ///< Always contiguous.
  void* stream = nullptr;               ///< The CUstream to queue work on; null is the default one.
  Hold hold = nullptr;
};

/// An op that stays with the host, such as a matmul: a name and one function per device.
struct ExternalOp {
  std::string name;
  std::function<void(const ExternalCall&)> cpu = nullptr;
  /// Called with the device's primary context current. It need not wait for what it queues.
  std::function<void(const ExternalCall&)> cuda = nullptr;
  /// Records the inputs' gradients from those of the outputs. It gives one for each input, or a
  /// tensor that holds nothing for zero. Without it, differentiating the op is an error.
  std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs,
                                    const std::vector<Tensor>& outputs,
                                    const std::vector<Tensor>& gradients)>
      gradient = nullptr;
};

}  // namespace kfuse
