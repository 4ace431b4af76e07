#pragma once

// A tensor library with tape autograd. It looks eager, and knows nothing of fusion: each op calls
// kfuse, and notes how to pass a gradient back.

#include <kfuse/kfuse.hpp>

#include <functional>
#include <memory>
#include <vector>

namespace train {

using kfuse::Shape;
using kfuse::Tensor;

/// A value, and how it was made. Copies refer to the same one.
class Var {
 public:
  /// Gives an operand's gradient from the result's.
  using Rule = std::function<Tensor(const Tensor&)>;
  struct Operand;

  Var() = default;
  /// It gets no gradient.
  explicit Var(Tensor value);
  Var(Tensor value, std::vector<Operand> operands);
  static Var parameter(Tensor value);

  [[nodiscard]] Tensor& value() const { return state_->value; }
  [[nodiscard]] Shape shape() const { return state_->value.shape(); }
  /// Gives what `backward` has left in a parameter, and clears that.
  [[nodiscard]] Tensor take_gradient() const { return std::move(state_->gradient); }

  /// Adds this number's gradient to each parameter that it rests on, and lets go of the tape.
  void backward() const;

 private:
  struct State {
    Tensor value;
    Tensor gradient;
    bool needs_gradient = false;
    bool is_listed = false;
    std::vector<Operand> operands;
  };

  /// Appends the ops that lead here, each after its operands.
  void list(std::vector<Var>& tape) const;

  std::shared_ptr<State> state_;
};

struct Var::Operand {
  Var var;
  Rule rule;
};

// The operands broadcast.
Var operator+(const Var& a, const Var& b);
Var operator-(const Var& a, const Var& b);
Var operator*(const Var& a, const Var& b);
Var operator*(const Var& a, double factor);
Var relu(const Var& x);
Var gelu(const Var& x);

Var matmul(const Var& a, const Var& b);
Var reshape(const Var& x, const Shape& shape);
Var permute(const Var& x, const kfuse::Dims& axes);
/// The rows of a table.
Var embedding(const Var& table, const Tensor& rows);

// Along the last axis.
Var softmax(const Var& x);
Var normalize(const Var& x);
/// The mean over the rows. A label is the position of the right class.
Var cross_entropy(const Var& logits, const Tensor& labels);

/// Images are [batch, height, width, channels], and keep their size. The weight is [9 * channels,
/// new channels].
Var convolve_3x3(const Var& images, const Var& weight);
Var max_pool_2x2(const Var& images);

}  // namespace train
