// The ops on sizes, and the guards. They give no tensors, so only a FunctionBuilder hears of them.

#include "runtime/capture/builder.hpp"
#include "runtime/ops/define.hpp"

namespace kfuse {
namespace {

using runtime::Announced;
using runtime::FunctionBuilder;
using runtime::SizeHandles;

Size compute(std::string_view name, char op, Size a, Size b) {
  const std::int64_t x = a.example();
  const std::int64_t y = b.example();
  std::int64_t result = 0;
  bool fails = false;
  switch (op) {
    case '+': fails = __builtin_add_overflow(x, y, &result); break;
    case '-': fails = __builtin_sub_overflow(x, y, &result); break;
    case '*': fails = __builtin_mul_overflow(x, y, &result); break;
    case '>': result = std::max(x, y); break;
    default:
      fails = y == 0 || (y == -1 && x == INT64_MIN);
      if (fails) break;
      const bool rounds_down = x % y != 0 && (x < 0) != (y < 0);
      result = op == '/' ? x / y - (rounds_down ? 1 : 0) : x % y + (rounds_down ? y : 0);
  }
  if (fails) ir::fail(ErrorCode::invalid_argument, "Size: {} {} {} is no int64", x, op, y);
  FunctionBuilder* builder =
      a.is_captured() || b.is_captured() ? FunctionBuilder::innermost() : nullptr;
  return builder != nullptr ? builder->compute(name, a, b, result) : result;
}

std::vector<Tensor> expect(Size a, Size b, const std::string& what) {
  if (a.example() != b.example()) {
    ir::fail(ErrorCode::invalid_shape,
             "Program: {} is {}, and has to be {}, because the function read it as a plain number "
             "or compared it, as vjp does a cotangent's with its result's. Use extent() to follow "
             "it, or capture another Program.",
             what, a.example(), b.example());
  }
  if (FunctionBuilder* builder = FunctionBuilder::innermost()) builder->expect(a, b, what);
  return {};
}

std::vector<Tensor> check_size(Size size, Size least, Size most, const std::string& name) {
  const std::int64_t low = least.example();
  const std::int64_t high = most.example();
  if (size.example() >= low && size.example() <= high) return {};
  ir::fail(ErrorCode::invalid_shape, "{} is {}, and has to be {}", name, size.example(),
           low == high         ? fmt::to_string(low)
           : high == INT64_MAX ? fmt::format("at least {}", low)
           : low == INT64_MIN  ? fmt::format("at most {}", high)
                               : fmt::format("from {} to {}", low, high));
}

Definition<Size, Size, Size> arithmetic(std::string_view name, Size (*op)(Size, Size)) noexcept {
  return {name, op, nullptr, Effect::none, Announced::no};
}

const Definition size_add_op = arithmetic("size_add", operator+);
const Definition size_subtract_op = arithmetic("size_subtract", operator-);
const Definition size_multiply_op = arithmetic("size_multiply", operator*);
const Definition size_divide_op = arithmetic("size_divide", operator/);
const Definition size_remainder_op = arithmetic("size_remainder", operator%);
const Definition size_maximum_op = arithmetic("size_maximum", larger_of);
const Definition extent_op("extent", extent, nullptr, Effect::none, Announced::no);
const Definition expect_op("expect", expect, nullptr, Effect::check, Announced::no);
const Definition require_size_op("require_size", check_size, nullptr, Effect::check);

}  // namespace

void require_size(Size size, Size least, Size most, const std::string& name) {
  require_size_op(size, least, most, name);
}

Size operator+(Size a, Size b) { return compute("size_add", '+', a, b); }
Size operator-(Size a, Size b) { return compute("size_subtract", '-', a, b); }
Size operator*(Size a, Size b) { return compute("size_multiply", '*', a, b); }
Size operator/(Size a, Size b) { return compute("size_divide", '/', a, b); }
Size operator%(Size a, Size b) { return compute("size_remainder", '%', a, b); }
Size larger_of(Size a, Size b) { return compute("size_maximum", '>', a, b); }

Size extent(const Tensor& x, std::int64_t axis) {
  const runtime::Node& node = Handles::node("extent", x);
  const Shape shape = FunctionBuilder::shape_of(node);
  return shape.extent(ir::normalize_axis("extent", axis, shape));
}

Size detail::extent_in(std::uint32_t origin, std::size_t axis, std::int64_t value) {
  return FunctionBuilder::extent_in(origin, axis, value);
}

std::uint32_t detail::extend(std::uint32_t origin, std::size_t axis, Size size) {
  return FunctionBuilder::extend(origin, axis, size);
}

void detail::fix_extents(std::uint32_t origin, std::size_t begin, std::size_t end) {
  for (std::size_t axis = begin; axis < end; ++axis) FunctionBuilder::fix(origin, axis);
}

/// The guard is that the answer stays the same, which leaves equal shapes free to change together.
bool detail::compare_extents(const Dims& a, const Dims& b) {
  if (a.size() != b.size()) return false;
  const Dims x = SizeHandles::with_origin(a, 0);
  const Dims y = SizeHandles::with_origin(b, 0);
  if (const auto [differs, other] = std::ranges::mismatch(x, y); differs != x.end()) {
    const std::ptrdiff_t axis = differs - x.begin();
    return a[axis] == b[axis];
  }
  FunctionBuilder* builder = FunctionBuilder::innermost();
  for (std::size_t axis = 0; builder != nullptr && axis < a.size(); ++axis)
    builder->expect(a.extent(axis), b.extent(axis));
  return true;
}

}  // namespace kfuse
