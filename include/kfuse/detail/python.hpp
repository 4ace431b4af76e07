#pragma once

// For the Python package and the C ABI. Like everything in `detail`, it may change in any release.

#include <kfuse/dlpack.hpp>
#include <kfuse/program.hpp>

namespace kfuse::detail {

/// A lock that callers hold while they record ops, and that callbacks need, and what else an
/// interpreter has a say in.
struct InterpreterLock {
  /// Lets go of it. Returns null if this thread does not hold it.
  void* (*release)() = nullptr;
  /// Takes it back, given what `release` returned. Neither may throw.
  void (*restore)(void* state) = nullptr;
  /// Is called before a thread's scopes are read or added to, and may add and end some.
  void (*update_scopes)() = nullptr;
  /// Is asked between kernels, and during long ones. If it says so, the evaluation is given up...
  bool (*is_interrupted)() = nullptr;
  /// ...and this is called. Unless it throws, what is left of the evaluation starts again.
  void (*handle_interrupt)() = nullptr;
};

/// The engine lets go of the lock whenever recording an op has to run kernels or wait for another
/// thread. Call this before the engine is used.
KFUSE_API void set_interpreter_lock(const Engine& engine, InterpreterLock lock);

/// What an engine's copies and tensors share, and the way back from it.
KFUSE_API std::shared_ptr<runtime::EngineState> state_of(const Engine& engine);
KFUSE_API Engine engine_of(std::shared_ptr<runtime::EngineState> state);
KFUSE_API Engine engine_of(const Context& context);

/// `Engine::tune` for whichever engines the workload uses. It leaves pending work alone.
KFUSE_API TuningReport tune_every_engine(const std::function<void()>& workload);

/// Makes the place for result `index`: memory that nothing else uses.
using MakePlace = std::function<MemoryView(std::size_t index, const Shape& shape, DType dtype)>;

/// Runs a program in this thread's context, on memory that is lent for the call, with its results
/// written where the caller wants them. A place may be asked for again, and then the last one
/// counts. The interpreter's lock is held for that, and not for the kernels.
KFUSE_API void run_into(const Program& program, std::span<const MemoryView> inputs,
                        std::span<const Size> sizes, const MakePlace& make_place);
/// Whether a tensor that it closed over has been written since, so that it has only the old value.
KFUSE_API bool has_overwritten_constant(const Program& program);
/// A program whose results lie in some of the inputs at `positions`, and which those are.
KFUSE_API std::pair<Program, std::vector<std::size_t>> donate(
    const Program& program, const std::vector<std::size_t>& positions);
/// Whether `part` is `whole`, which is no view, or a view of it.
KFUSE_API bool is_part_of(const Tensor& part, const Tensor& whole);
/// The positions of those that `eval_into` might refuse as destinations beside the others.
KFUSE_API std::vector<std::size_t> find_unwritable(const std::vector<Tensor>& tensors);
/// Whether this thread is inside a function that is being captured or differentiated.
KFUSE_API bool is_capturing();
/// Whether the innermost is of the second kind.
KFUSE_API bool is_differentiating();

using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
struct Differentiated {
  std::vector<Tensor> results;
  std::vector<Tensor> gradients;  ///< Of the first result, if that `is_scalar`.
  TensorFunction pull_back;       ///< Otherwise. It takes cotangents for the first results.
};
/// Calls the function once, on tensors with the inputs' values.
KFUSE_API Differentiated differentiate(const std::vector<Tensor>& inputs,
                                       const TensorFunction& function, bool is_scalar);

/// What else has a part in a tensor.
struct Sharing {
  bool has_copies;     ///< Of its handle.
  bool has_readers;    ///< Among the ops and views that are not evaluated.
  bool is_alias;       ///< It is a view, or lies in memory that is not its to write.
  bool shares_memory;  ///< With other tensors that are evaluated.
  bool is_hosts;       ///< It is writable memory that the host has lent, or a view of that.
  bool is_exported;    ///< An array of the host shows its memory.
  bool is_stand_in;    ///< Of a capture, so that it has no values.
  bool has_gradient;   ///< A gradient is being taken through it.
};
KFUSE_API Sharing sharing_of(const Tensor& tensor);
/// A tensor on any part of the memory of an evaluated one, which it keeps alive. Like borrowed
/// memory, it shows whatever is written there.
KFUSE_API Tensor on_memory_of(const Tensor& owner, const MemoryView& view);
/// Whether they are the same few ops on the same memory.
KFUSE_API bool are_surely_equal(const Tensor& a, const Tensor& b);
/// Whether a value rests on memory that overlaps the evaluated destination and is not just that.
KFUSE_API bool reads_shifted(const Tensor& value, const Tensor& destination);
/// A copy that is an op. Once that has run, it no longer keeps what `x` is a view of alive.
KFUSE_API Tensor record_copy(Tensor x);

/// As from_dlpack, for memory that must not be written whatever its producer says.
KFUSE_API Tensor from_read_only_dlpack(const Engine& engine, DLManagedTensorVersioned* managed);
KFUSE_API Tensor from_read_only_dlpack(const Engine& engine, DLManagedTensor* managed);

/// Where another library's array lies, from its DLPackExchangeAPI. Nothing if that fails.
KFUSE_API std::optional<MemoryView> look_at(const void* exchange_api, void* array);

/// Tells the consumer that the memory is a copy, which it alone has.
KFUSE_API void mark_as_copied(DLManagedTensorVersioned* managed);

}  // namespace kfuse::detail
