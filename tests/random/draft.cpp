#include "tests/random/draft.hpp"

#include "ir/interpreter.hpp"
#include "ir/types.hpp"
#include "tests/support/op_tables.hpp"

namespace kfuse::test::random {
namespace {

constexpr Name names_per_program = 4096;

// Around each vector width, and primes.
const std::vector<std::int64_t> extents = {1, 1,  1,  2,  2,  2,  3,  3,  4,  4,  5,  6,  7,   8,
                                           9, 12, 15, 16, 17, 23, 31, 32, 33, 37, 64, 65, 127, 257};
// Past the thresholds of the schedules.
const std::vector<std::int64_t> long_extents = {67, 128, 263, 1023, 1025, 2053, 16411, 65537};

bool broadcasts(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (int back = -1; back >= -std::ssize(from); --back) {
    if (from[back] != 1 && from[back] != to[back]) return false;
  }
  return true;
}

const Engine& drafting_engine() {
  static const Engine engine(FusionConfig{}.with_max_pending_ops(INT64_MAX));
  return engine;
}

}  // namespace

Draft::Draft(unsigned seed, bool may_be_large)
    : dice(seed),
      engine_(drafting_engine()),
      next_name_(static_cast<Name>(seed % (1 << 18)) * names_per_program),
      most_elements_(may_be_large && one_in(250) ? 140'000
                     : one_in(25)                ? 4500
                                                 : 400),
      usual_dtype_(one_in(2) ? DType::float32
                             : pick(std::vector(all_dtypes.begin(), all_dtypes.end()))) {}

std::int64_t Draft::below(std::int64_t bound) {
  // Not a distribution, whose numbers differ between standard libraries.
  return static_cast<std::int64_t>(dice() % static_cast<std::uint64_t>(bound));
}

Shape Draft::random_shape() {
  std::vector<std::int64_t> shape(
      pick<std::size_t>({0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8}), 1);
  std::int64_t room = most_elements_;
  for (std::int64_t& extent : shape) {
    for (int tries = 0; tries == 0 || extent > room; ++tries)
      extent = room > 1000 && !one_in(3) ? pick(long_extents) : tries < 8 ? pick(extents) : 1;
    room /= extent;
    if (one_in(80)) extent = 0;
  }
  std::ranges::shuffle(shape, dice);
  return shape;
}

DType Draft::random_dtype() {
  return one_in(4) ? all_dtypes[static_cast<std::size_t>(below(all_dtypes.size()))] : usual_dtype_;
}

Scalar Draft::random_scalar() {
  if (one_in(20)) return one_in(2);
  if (one_in(10)) return pick<std::int64_t>({255, 256, -129, INT32_MIN, INT64_MAX, INT64_MIN});
  if (!ir::is_float(usual_dtype_) || one_in(3)) return below(9) - 3;
  return one_in(4) ? pick(awkward_numbers()) : static_cast<double>(below(41) - 20) / 10;
}

std::vector<Slice> Draft::random_slices(const Shape& shape) {
  std::vector<Slice> slices(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (one_in(2)) continue;
    Slice& slice = slices[axis];
    slice.step = pick<std::int64_t>({1, 1, 1, 2, 3, -1, -1, -2});
    const std::int64_t near = below(shape[axis] / 2 + 1);
    const std::int64_t far = shape[axis] - below(shape[axis] / 2 + 1);
    if (!one_in(3)) slice.start = slice.step.example() > 0 ? near : far;
    if (one_in(2)) slice.stop = slice.step.example() > 0 ? far + below(2) : near - shape[axis] - 1;
  }
  return slices;
}

std::int64_t Draft::random_axis(const Value& x) {
  const auto rank = static_cast<std::int64_t>(x.like.ndim());
  if (rank == 0) throw Refused{};
  return one_in(3) ? -1 : below(2 * rank) - rank;
}

Draft::Value Draft::input(const Shape& shape, DType dtype) {
  const Tensor like = engine_.full(shape, 0, dtype);
  Contents contents{dtype, shape};
  const auto special_one_in =
      pick<std::int64_t>({1, 8, 100, 1 << 30, 1 << 30, 1 << 30, 1 << 30, 1 << 30});
  const double scale =
      ir::is_integer(dtype) ? pick<double>({3, 3, 40, 1e9}) : pick<double>({1, 1, 1, 0.01, 30});
  const double offset =
      !ir::traits(dtype).is_signed ? scale : pick<double>({0, 0, 0, 0, 3, 100}) * scale;
  const bool on_a_grid = one_in(3);
  for (std::int64_t i = 0; i < like.size(); ++i) {
    double number = offset + scale * static_cast<double>(below(1 << 30) - below(1 << 30)) / 0x1p28;
    if (on_a_grid) number = std::round(4 * number) / 4;
    if (one_in(special_one_in)) number = pick(awkward_numbers());
    if (dtype == DType::bool_) number = static_cast<double>(below(2));
    const ir::Number element = ir::convert({.real = number}, DType::float64, dtype);
    ir::is_float(dtype) ? contents.reals.push_back(element.real)
                        : contents.integers.push_back(static_cast<std::int64_t>(element.integer));
  }
  return define(input_step(no_name, std::move(contents)), like, false);
}

Draft::Value Draft::any() {
  return one_in(3) ? pick(values)
                   : values[values.size() - 1 - (values.size() > 1 && one_in(4) ? 1 : 0)];
}

Draft::Value Draft::partner(const Shape& shape, bool exactly, std::optional<DType> dtype) {
  for (int tries = 0; tries < 5; ++tries) {
    Value value = pick(values);
    const bool fits = exactly ? value.like.shape() == shape : broadcasts(value.like.shape(), shape);
    if (fits && dtype.value_or(value.like.dtype()) == value.like.dtype()) return value;
  }
  Shape smaller;
  for (const std::int64_t extent : shape) {
    const bool repeats = !exactly && one_in(4);
    if (!repeats || !smaller.empty() || one_in(2)) smaller.push_back(repeats ? 1 : extent);
  }
  return input(smaller, dtype ? *dtype : random_dtype());
}

Draft::Value Draft::add(const std::string& text, const std::vector<Value>& operands, Op op,
                        bool is_view) {
  Tensors likes;
  for (const Value& operand : operands) likes.push_back(operand.like);
  Tensor like;
  try {
    like = op.apply(engine_, std::move(likes));
  } catch (const Error& error) {
    if (error.code() > ErrorCode::invalid_dtype) throw;
    throw Refused{};
  }
  if (like.size() > 3 * most_elements_) throw Refused{};
  add({.kind = Step::Kind::op, .text = text, .op = std::move(op)}, operands);
  Step step = std::move(steps.back());
  steps.pop_back();
  return define(std::move(step), std::move(like), is_view);
}

void Draft::add(Step step, const std::vector<Value>& operands) {
  for (const Value& operand : operands) {
    step.operands.push_back(operand.name);
    std::ranges::find(values, operand.name, &Value::name)->is_used = true;
  }
  steps.push_back(std::move(step));
}

Draft::Value Draft::define(Step step, Tensor like, bool is_view) {
  step.result = next_name_++;
  values.push_back({step.result, std::move(like), is_view});
  steps.push_back(std::move(step));
  return values.back();
}

}  // namespace kfuse::test::random
