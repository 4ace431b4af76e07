#pragma once

// Reverse-mode differentiation. A GradientTape hears the ops that rest on some tensors, and then
// calls their gradient rules, last first. Those call ordinary ops, so a capture around it gets the
// backward pass as a function, and another tape around it gets higher derivatives.
//
// Gradients of complex numbers are not conjugated, as in JAX.

#include "runtime/capture/definition.hpp"

#include <unordered_map>
#include <unordered_set>

namespace kfuse::runtime {

/// What an op's gradient rule is given.
class Backward {
 public:
  /// Adds what `make` gives to an operand's gradient. It is called only if that is wanted, and may
  /// give an undefined tensor for zero, any dtype, and a shape that the operand was broadcast to.
  template <class T>
  void give_summed(const T& operand, const auto& make) {
    if (const Tensor* tensor = wanted(operand)) add(*tensor, make(), true);
  }
  /// The same, where it has the operand's shape.
  template <class T>
  void give(const T& operand, const auto& make) {
    if (const Tensor* tensor = wanted(operand)) add(*tensor, make(), false);
  }

  Tensor y;  ///< The op's first result...
  Tensor g;  ///< ...and its gradient.
  std::vector<Tensor> results;
  std::vector<Tensor> gradients;  ///< Undefined where they are zero.

 private:
  friend class GradientTape;

  explicit Backward(const std::unordered_set<std::uint64_t>& followed) : followed_(followed) {}

  [[nodiscard]] const Tensor* wanted(const Tensor& operand) const;
  [[nodiscard]] const Tensor* wanted(const Operand& operand) const;
  template <class T>
  [[nodiscard]] const Tensor* wanted(const std::optional<T>& operand) const {
    return operand ? wanted(*operand) : nullptr;
  }
  void add(const Tensor& operand, Tensor part, bool sums);
  Tensor take(const Tensor& tensor);

  const std::unordered_set<std::uint64_t>& followed_;
  std::unordered_map<std::uint64_t, Tensor> totals_;  // By the node's serial.
};

class GradientTape final : public Capture {
 public:
  using Tensors = std::vector<Tensor>;

  /// Calls the function on tensors that are like `inputs`, and follows what it makes of them.
  GradientTape(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& function);
  ~GradientTape() override = default;

  [[nodiscard]] const Tensors& results() const { return results_; }
  /// The inputs' gradients, given those of the first results. An undefined one is zero.
  [[nodiscard]] Tensors pull_back(const Tensors& cotangents) const;
  /// The same for the last time, so that it lets go of each value as it passes it.
  Tensors unwind(const Tensors& cotangents);

  /// Throws if reading the node's values would lose a gradient.
  static void check_read(std::string_view op, const Node& node);

 private:
  void note(const OpCall& call) override;
  void note(std::span<const Assignment> assignments) override;
  void follow(const Tensor& tensor);
  [[nodiscard]] bool follows(const Value& value) const;
  [[nodiscard]] Backward start(const Tensors& cotangents) const;
  static void step(const OpCall& call, Backward& back);
  Tensors finish(Backward& back) const;

  Tensors inputs_;
  Tensors results_;
  std::vector<OpCall> calls_;
  std::unordered_set<std::uint64_t> followed_;  // Serials.
  std::vector<Node*> marked_;                   // As this thread's, by this tape.
};

/// Zeros of a tensor's dtype, with its shape or another.
Tensor zeros_like(const Tensor& x, const std::optional<Shape>& shape = std::nullopt);
/// Undoes a broadcast from `shape`.
Tensor sum_to(Tensor x, const Shape& shape);
/// With no op if it has the dtype already.
Tensor converted(Tensor x, DType dtype);

}  // namespace kfuse::runtime
