#pragma once

// Tensors in and out through DLPack, without copying. Include dlpack.h for the structs.

#include <kfuse/engine.hpp>
#include <kfuse/export.hpp>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace kfuse {

/// Borrows the memory, as `Engine::borrow` does, on the device that it names. The deleter is called
/// once nothing can read it any more. If this throws, the caller still owns `managed`. On a GPU,
/// the contents must be ready on the stream of `engine.context(device)`.
KFUSE_API Tensor from_dlpack(const Engine& engine, DLManagedTensorVersioned* managed);
KFUSE_API Tensor from_dlpack(const Engine& engine, DLManagedTensor* managed);

/// Evaluates, and shares the memory where it lies, as `Tensor::memory` does, until the caller calls
/// the deleter. Call `Engine::settle` before writing to it. On a GPU, work that was queued on any
/// stream before the deleter was called may still use it.
[[nodiscard]] KFUSE_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);
/// For consumers older than DLPack 1.0. It refuses read-only memory, which it could not mark.
[[nodiscard]] KFUSE_API DLManagedTensor* to_legacy_dlpack(const Tensor& tensor);

}  // namespace kfuse
