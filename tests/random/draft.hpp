#pragma once

// A program that is being generated: its dice, its steps so far, and the values that it can use.

#include "tests/random/program.hpp"

#include <variant>

namespace kfuse::test::random {

class Draft {
 public:
  /// A named value, and a tensor of its dtype and shape that is never evaluated.
  struct Value {
    Name name;
    Tensor like;
    bool is_view = false;
    bool is_used = false;
  };
  /// Thrown by a step that its operands do not allow. The steps before it stay.
  struct Refused {};

  Draft(unsigned seed, bool may_be_large);

  std::int64_t below(std::int64_t bound);
  bool one_in(std::int64_t count) { return below(count) == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[static_cast<std::size_t>(below(std::ssize(choices)))];
  }

  void allow(std::int64_t elements) { most_elements_ = elements; }
  Shape random_shape();
  DType random_dtype();
  Scalar random_scalar();
  std::vector<Slice> random_slices(const Shape& shape);
  std::int64_t random_axis(const Value& x);

  Value input(const Shape& shape, DType dtype);
  /// Mostly a recent one, so that chains form.
  Value any();
  /// One that broadcasts to the shape, or has it `exactly`. It may be a new input.
  Value partner(const Shape& shape, bool exactly = false, std::optional<DType> dtype = {});

  Value add(const std::string& text, const std::vector<Value>& operands, Op op,
            bool is_view = false);
  void add(Step step, const std::vector<Value>& operands = {});

  std::mt19937 dice;
  Steps steps;
  std::vector<Value> values;

 private:
  Value define(Step step, Tensor like, bool is_view);

  Engine engine_;
  Name next_name_;
  std::int64_t most_elements_;
  DType usual_dtype_;
};

// Each adds one op, or a few that belong together, on `x`.
void add_unary(Draft& draft, const Draft::Value& x);
void add_binary(Draft& draft, const Draft::Value& x);
void add_ternary(Draft& draft, const Draft::Value& x);
void add_reduction(Draft& draft, const Draft::Value& x);
void add_normalizer(Draft& draft, const Draft::Value& x);
void add_product(Draft& draft, const Draft::Value& x);
void add_convolution(Draft& draft, const Draft::Value& given);
void add_quantized_product(Draft& draft, const Draft::Value& given);
void add_scan(Draft& draft, const Draft::Value& x);
void add_activation(Draft& draft, const Draft::Value& given);
void add_pattern(Draft& draft, const Draft::Value& given);

Draft::Value add_matmul(Draft& draft, const Draft::Value& a, const Draft::Value& b);
Draft::Value add_cast(Draft& draft, const Draft::Value& x, DType dtype);
/// With a tensor, or with a number.
Draft::Value add_named(Draft& draft, std::string_view name, const Draft::Value& a,
                       const std::variant<Draft::Value, Scalar>& b, bool swapped = false);

}  // namespace kfuse::test::random
