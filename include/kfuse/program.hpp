#pragma once

// A graph that is captured once, and run on inputs of any size.

#include <kfuse/engine.hpp>
#include <kfuse/export.hpp>
#include <kfuse/ops.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace kfuse {

namespace runtime {
class Capture;
struct Tape;
}  // namespace runtime

/// An integer that a Program works out afresh in each run. Outside a capture it is just a number.
class KFUSE_API Size {
 public:
  template <detail::Integer T>
  Size(T value) : value_(Scalar(value).integer()) {}

  /// Its value. In a capture that is the example's, and a Program keeps whatever is done with it.
  [[nodiscard]] std::int64_t example() const noexcept { return value_; }
  /// Whether a capture is following it.
  [[nodiscard]] bool is_captured() const noexcept { return id_ != 0; }

 private:
  friend class runtime::Capture;

  std::int64_t value_;
  std::uint64_t id_ = 0;
};

KFUSE_API Size extent(const Tensor& x, std::int64_t axis);

// Division rounds down, and the remainder takes the divisor's sign. Overflow is an error.
KFUSE_API Size operator+(Size a, Size b);
KFUSE_API Size operator-(Size a, Size b);
KFUSE_API Size operator*(Size a, Size b);
KFUSE_API Size operator/(Size a, Size b);
KFUSE_API Size operator%(Size a, Size b);

/// The ops that take sizes, for sizes that vary from run to run.
namespace sized {

using Shape = std::vector<Size>;

struct Slice {
  std::optional<Size> start = std::nullopt;
  std::optional<Size> stop = std::nullopt;
  Size step = 1;
};

struct Output {
  Shape shape;
  DType dtype = DType::float32;
};

KFUSE_API Tensor reshape(Tensor x, const Shape& shape);
KFUSE_API Tensor broadcast_to(Tensor x, const Shape& shape);
KFUSE_API Tensor slice(Tensor x, const std::vector<Slice>& slices);
KFUSE_API Tensor slice_update(Tensor x, const std::vector<Slice>& slices, Operand update);
KFUSE_API Tensor full(const Engine& engine, const Shape& shape, Scalar value,
                      std::optional<DType> dtype = std::nullopt);
KFUSE_API Tensor arange(const Engine& engine, Size start, Size stop, Size step = 1,
                        std::optional<DType> dtype = std::nullopt);
KFUSE_API Tensor random_uniform(const Tensor& key, const Shape& shape,
                                DType dtype = DType::float32);
KFUSE_API Tensor random_normal(const Tensor& key, const Shape& shape, DType dtype = DType::float32);
/// A size as an int64 tensor of no axes, to compute with.
KFUSE_API Tensor scalar(const Engine& engine, Size value);
KFUSE_API std::vector<Tensor> call(const Engine& engine, ExternalOp op,
                                   std::vector<ExternalInput> inputs,
                                   const std::vector<Output>& outputs);

}  // namespace sized

/// Immutable and thread-safe. Copies refer to the same program.
class KFUSE_API Program {
 public:
  using Tensors = std::vector<Tensor>;
  using Sizes = std::vector<Size>;

  /// Calls `function` once, on stand-ins with the examples' dtypes, shapes and devices, and notes
  /// the ops that it records. Nothing runs, and nothing is counted. Any other tensor that it uses
  /// becomes a constant of the program. It may write to its inputs with `eval_into`.
  Program(const Engine& engine, const Tensors& examples,
          const std::function<Tensors(const Tensors&)>& function);
  /// For a function that also takes integers, such as a position in a sequence.
  Program(const Engine& engine, const Tensors& examples, const Sizes& example_sizes,
          const std::function<Tensors(const Tensors&, const Sizes&)>& function);
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;
  ~Program() = default;

  /// Records the ops on inputs with the examples' dtypes and numbers of axes, and gives the lazy
  /// results. `max_pending_ops` does not cut the program.
  [[nodiscard]] Tensors record(Tensors inputs, const Sizes& sizes = {}) const;
  /// The same, and evaluates the results together. For shapes, strides and sizes that it has seen
  /// before, it replays the launches and records nothing.
  [[nodiscard]] Tensors run(Tensors inputs, const Sizes& sizes = {}) const;

 private:
  friend struct runtime::Handles;

  std::shared_ptr<const runtime::Tape> tape_;
};

}  // namespace kfuse
