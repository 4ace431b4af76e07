#pragma once

#include <kfuse/config.hpp>
#include <kfuse/export.hpp>
#include <kfuse/host.hpp>
#include <kfuse/launch_record.hpp>
#include <kfuse/scalar.hpp>
#include <kfuse/selection.hpp>
#include <kfuse/stats.hpp>
#include <kfuse/tensor.hpp>
#include <kfuse/tuning.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kfuse {

class Program;

namespace runtime {
class EngineState;
struct ContextState;
}  // namespace runtime

/// A device, a stream, and a list of pending ops. Each thread has one per device already; make
/// another for a stream, for work that moves between threads, or for work that shares a thread with
/// other work. Copies refer to the same context.
class KFUSE_API Context {
 public:
  /// While it lives, this thread makes the engine's new tensors on the context's device, and
  /// records that device's ops into the context. Any thread may destroy it.
  class KFUSE_API Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::shared_ptr<void> entered_;
  };

  [[nodiscard]] Device device() const;
  /// The host's stream that it was made with. Null for the default one, and on the CPU.
  [[nodiscard]] void* stream() const;
  /// Ops recorded here that have not run.
  [[nodiscard]] std::int64_t pending_ops() const;

  friend bool operator==(const Context&, const Context&) = default;

 private:
  friend struct runtime::Handles;
  explicit Context(std::shared_ptr<runtime::ContextState> state) : state_(std::move(state)) {}

  std::shared_ptr<runtime::ContextState> state_;
};

/// One write, which `Engine::eval_into` consumes. An lvalue destination must outlive it.
class Assignment {
 public:
  Assignment(Tensor& destination, Tensor value) : named_(&destination), value_(std::move(value)) {}
  Assignment(Tensor&& destination, Tensor value)
      : temporary_(std::move(destination)), value_(std::move(value)) {}

 private:
  friend struct runtime::Handles;

  Tensor* named_ = nullptr;
  // Mutable, so that those in a braced list can be consumed. A handle left behind would cost a
  // copy.
  mutable Tensor temporary_;
  mutable Tensor value_;
};

/// What an external op can read. kfuse copies an input only if it has to.
enum class Layout : std::uint8_t { contiguous, strided };

struct ExternalInput {
  Tensor tensor;
  Layout layout = Layout::contiguous;
};

struct ExternalOutput {
  Shape shape;
  DType dtype = DType::float32;
};

/// Owns the config, the caches and the stats. Thread-safe. Copies refer to the same engine.
class KFUSE_API Engine {
 public:
  /// Called once, when nothing can read borrowed memory any more. Must not throw.
  using Release = std::function<void()>;

  Engine() : Engine(FusionConfig{}) {}
  /// Throws, with the cause, if `options.device` cannot be had.
  explicit Engine(const FusionConfig& config, EngineOptions options = {});
  // No moves are declared, so no Engine is ever left empty.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;
  ~Engine() = default;

  friend bool operator==(const Engine&, const Engine&) = default;

  /// Copies row-major `values`. With no shape, the tensor has one axis.
  template <std::ranges::sized_range R, Element T = std::ranges::range_value_t<R>>
  [[nodiscard]] Tensor tensor(const R& values, const Shape& shape) const {
    if constexpr (std::ranges::contiguous_range<R>) {
      return copy_in(std::ranges::data(values), std::ranges::size(values), dtype_of<T>, shape);
    } else {
      using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
      const std::vector<Stored> packed(values.begin(), values.end());
      return copy_in(packed.data(), packed.size(), dtype_of<T>, shape);
    }
  }
  template <std::ranges::sized_range R, Element T = std::ranges::range_value_t<R>>
  [[nodiscard]] Tensor tensor(const R& values) const {
    return tensor(values, {std::ranges::size(values)});
  }
  template <Element T>
  [[nodiscard]] Tensor tensor(std::initializer_list<T> values, const Shape& shape) const {
    return copy_in(values.begin(), values.size(), dtype_of<T>, shape);
  }
  template <Element T>
  [[nodiscard]] Tensor tensor(std::initializer_list<T> values) const {
    return tensor(values, {values.size()});
  }
  /// Copies row-major elements whose dtype is known only at run time.
  [[nodiscard]] Tensor tensor(const void* data, DType dtype, const Shape& shape) const;

  /// Uses the host's memory, on the current device, without copying it. No strides means row-major.
  /// Const memory cannot be a destination of `eval_into`. If this throws, `release` is not called.
  template <class T>
    requires Element<std::remove_const_t<T>>
  [[nodiscard]] Tensor borrow(T* data, const Shape& shape, const Strides& strides = {},
                              Release release = nullptr) const {
    return borrow(data, dtype_of<std::remove_const_t<T>>, shape, strides, std::move(release));
  }
  [[nodiscard]] Tensor borrow(void* data, DType dtype, const Shape& shape,
                              const Strides& strides = {}, Release release = nullptr) const;
  [[nodiscard]] Tensor borrow(const void* data, DType dtype, const Shape& shape,
                              const Strides& strides = {}, Release release = nullptr) const;

  /// These two take no memory until they are evaluated. The dtype defaults to the scalars' own.
  [[nodiscard]] Tensor full(const Shape& shape, Scalar value,
                            std::optional<DType> dtype = std::nullopt) const;
  [[nodiscard]] Tensor arange(Scalar start, Scalar stop, Scalar step = 1,
                              std::optional<DType> dtype = std::nullopt) const;
  [[nodiscard]] Tensor arange(Scalar stop) const { return arange(0, stop); }

  /// Records an op that the host computes. It runs when one of its results is needed, and once.
  [[nodiscard]] std::vector<Tensor> call(ExternalOp op, std::vector<ExternalInput> inputs,
                                         const std::vector<ExternalOutput>& outputs) const;

  /// Computes the tensors together, so that they can share kernels.
  void eval(std::span<const Tensor> tensors) const;
  void eval(std::initializer_list<Tensor> tensors) const { eval(list(tensors)); }
  void eval(const Tensor& tensor) const { eval(std::span(&tensor, 1)); }

  /// Writes each value into its destination's memory, as if all were computed first. A destination
  /// that is a view also changes the tensors it was taken from. All others keep their old values.
  void eval_into(std::span<const Assignment> assignments) const;
  void eval_into(std::initializer_list<Assignment> assignments) const {
    eval_into(list(assignments));
  }
  void eval_into(Tensor& destination, Tensor value) const;
  void eval_into(Tensor&& destination, Tensor value) const;

  /// Call before changing or freeing borrowed memory: finishes all work, on any thread, that reads
  /// it. On a GPU, that work is put before what is queued next on this context's stream.
  void settle(const void* data, std::size_t bytes) const;
  void settle(const Tensor& borrowed) const;

  /// Runs the pending ops of this thread's context on each device, waits for them, and reports any
  /// bad index.
  void synchronize() const;

  /// The kernels that `eval(tensors)` would run, and why fusion stopped where it did. It runs and
  /// counts nothing.
  [[nodiscard]] std::string explain(std::span<const Tensor> tensors) const;
  [[nodiscard]] std::string explain(std::initializer_list<Tensor> tensors) const {
    return explain(list(tensors));
  }
  [[nodiscard]] std::string explain(const Tensor& tensor) const { return explain({tensor}); }
  /// The same as a Graphviz graph, with one cluster per kernel.
  [[nodiscard]] std::string explain_dot(std::span<const Tensor> tensors) const;
  [[nodiscard]] std::string explain_dot(std::initializer_list<Tensor> tensors) const {
    return explain_dot(list(tensors));
  }
  [[nodiscard]] std::string explain_dot(const Tensor& tensor) const {
    return explain_dot({tensor});
  }
  /// The same for `eval_into(assignments)`, with one plan for each evaluation that it would take.
  /// It throws where that would, and otherwise leaves the assignments and all tensors as they were.
  [[nodiscard]] std::string explain(std::span<const Assignment> assignments) const;
  [[nodiscard]] std::string explain_dot(std::span<const Assignment> assignments) const;
  /// The same for a run of a program on its examples, or on inputs like these. A lazy one stands
  /// for contiguous memory.
  [[nodiscard]] std::string explain(const Program& program) const;
  [[nodiscard]] std::string explain(const Program& program, const std::vector<Tensor>& inputs,
                                    const std::vector<Size>& sizes = {}) const;
  [[nodiscard]] std::string explain_dot(const Program& program) const;
  [[nodiscard]] std::string explain_dot(const Program& program, const std::vector<Tensor>& inputs,
                                        const std::vector<Size>& sizes = {}) const;
  // Templates, so that `explain({})` is not ambiguous.
  template <class = void>
  [[nodiscard]] std::string explain(std::initializer_list<Assignment> assignments) const {
    return explain(list(assignments));
  }
  template <class = void>
  [[nodiscard]] std::string explain_dot(std::initializer_list<Assignment> assignments) const {
    return explain_dot(list(assignments));
  }

  /// Calls `workload` once. Before each kernel that it runs on this thread, a few schedules are
  /// timed, and the engine keeps to the best for those shapes. That can change the order of a sum.
  TuningReport tune(
      const std::function<void()>& workload) const;  // NOLINT(modernize-use-nodiscard)

  /// The config in force: `KFUSE_FUSION=0` turns `enabled` off in any that is given.
  [[nodiscard]] FusionConfig config() const;
  void set_config(const FusionConfig& config) const;

  [[nodiscard]] FusionStatsSnapshot stats() const;
  void reset_stats() const;

  /// Gives a record of one of the host's own kernels to each Profiler and Monitor that is running.
  void submit(LaunchRecord record) const;
  /// What shares of a device's peak are shares of. The first call measures it, which takes a few
  /// tenths of a second and up to 512 MiB, and should have the device to itself. Nothing else does.
  [[nodiscard]] DevicePeak peak(Device device) const;
  /// States it instead, for "cpu", "cuda:0" or a device of the host's own.
  void set_peak(std::string_view device, DevicePeak peak) const;

  /// How devices are chosen. Setting it opens them, and calibrates those that have no score yet. If
  /// one that it names cannot be had, that throws and changes nothing.
  [[nodiscard]] SelectionConfig selection() const;
  void set_selection(const SelectionConfig& config) const;
  /// Benchmarks the selection's devices afresh. An executor gets a score only if it can add and
  /// multiply float32.
  std::vector<DeviceScore> calibrate() const;  // NOLINT(modernize-use-nodiscard)
  /// One for each kernel and external op that `eval(tensors)` would run. It runs nothing.
  [[nodiscard]] std::vector<WorkloadProfile> workloads(const std::vector<Tensor>& tensors) const;
  [[nodiscard]] PerformanceDatabase performance_database() const;

  /// Returns the pool's idle memory to the system.
  void trim() const;

  /// The context that this thread records into.
  [[nodiscard]] Context context() const;
  [[nodiscard]] Context context(Device device) const;
  [[nodiscard]] Context make_context() const;
  /// `stream` is a CUstream or cudaStream_t of the device's primary context, or null for the
  /// default stream. It must outlive the Context and its copies.
  [[nodiscard]] Context make_context(Device device, void* stream = nullptr) const;

 private:
  friend struct runtime::Handles;
  explicit Engine(std::shared_ptr<runtime::EngineState> state) : state_(std::move(state)) {}

  template <class T>
  static std::span<const T> list(std::initializer_list<T> items) {
    return {items.begin(), items.size()};
  }
  [[nodiscard]] Tensor copy_in(const void* data, std::size_t count, DType dtype,
                               const Shape& shape) const;

  std::shared_ptr<runtime::EngineState> state_;
};

}  // namespace kfuse
