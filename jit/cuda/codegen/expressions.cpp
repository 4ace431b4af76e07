#include "jit/cuda/codegen/expressions.hpp"

#include "ir/fail.hpp"
#include "ir/types.hpp"

namespace kfuse::jit::cuda {
namespace {

using ir::Op;

// In the patterns, {0} to {2} are the operands, {3} is the first one's type, and {4} is whether the
// result has 16 bits.

/// The ops whose result is one of their operands, or otherwise needs no rounding. Null for the
/// rest.
const char* exact_pattern(Op op, DType operand) {
  const bool real = ir::is_float(operand);
  switch (op) {
    case Op::minimum: return "kf::minimum({0}, {1})";
    case Op::maximum: return "kf::maximum({0}, {1})";
    case Op::clip: return "kf::minimum(kf::maximum({0}, {1}), {2})";
    case Op::negative: return "kf::negative({0})";
    case Op::abs: return "kf::magnitude({0})";
    case Op::sign: return "{0} != {0} ? {0} : {3}(({0} > {3}(0)) - ({0} < {3}(0)))";
    case Op::relu: return "{0} < {3}(0) ? {3}(0) : {0}";
    case Op::floor: return real ? "floor({0})" : "{0}";
    case Op::ceil: return real ? "ceil({0})" : "{0}";
    case Op::trunc: return real ? "trunc({0})" : "{0}";
    case Op::round: return real ? "rint({0})" : "{0}";
    case Op::equal: return "{0} == {1}";
    case Op::not_equal: return "{0} != {1}";
    case Op::less: return "{0} < {1}";
    case Op::less_equal: return "{0} <= {1}";
    case Op::greater: return "{0} > {1}";
    case Op::greater_equal: return "{0} >= {1}";
    case Op::logical_and:
    case Op::bitwise_and: return "{0} & {1}";
    case Op::logical_or:
    case Op::bitwise_or: return "{0} | {1}";
    case Op::logical_xor:
    case Op::bitwise_xor: return "{0} ^ {1}";
    case Op::logical_not:
    case Op::bitwise_invert: return operand == DType::bool_ ? "!{0}" : "~{0}";
    case Op::bitwise_left_shift: return "kf::shift_left({0}, {1})";
    case Op::bitwise_right_shift: return "kf::shift_right({0}, {1})";
    case Op::isnan: return "{0} != {0}";
    case Op::isinf: return real ? "fabs({0}) == kf::highest<{3}>()" : "false";
    case Op::isfinite: return real ? "fabs({0}) < kf::highest<{3}>()" : "true";
    case Op::signbit: return real ? "copysign({3}(1), {0}) < 0" : "{0} < {3}(0)";
    case Op::copysign: return "copysign({0}, {1})";
    case Op::nextafter: return "nextafter({0}, {1})";
    case Op::where: return "{0} ? {1} : {2}";
    case Op::in_image: return "(u64({0}) < u64({1})) & {2}";
    case Op::window_shift: return "kf::floor_divide({0}, {1}) - {0}";
    case Op::philox: return "kf::philox({0}, {1}, {2})";
    default: return nullptr;
  }
}

const char* inexact_pattern(Op op) {
  switch (op) {
    case Op::add: return "kf::wrapping({0}) + kf::wrapping({1})";
    case Op::subtract: return "kf::wrapping({0}) - kf::wrapping({1})";
    case Op::multiply:
    case Op::product_term: return "kf::wrapping({0}) * kf::wrapping({1})";
    case Op::multiply_add: return "fma({0}, {1}, {2})";
    case Op::multiply_subtract: return "fma({0}, {1}, -{2})";
    case Op::subtract_product: return "fma(-{0}, {1}, {2})";
    case Op::divide: return "{0} / {1}";
    case Op::floor_divide: return "kf::floor_divide({0}, {1})";
    case Op::remainder: return "kf::remainder_of({0}, {1})";
    case Op::pow: return "kf::power({0}, {1})";
    case Op::square: return "kf::wrapping({0}) * kf::wrapping({0})";
    case Op::cube: return "kf::wrapping({0}) * kf::wrapping({0}) * kf::wrapping({0})";
    case Op::reciprocal: return "1 / {0}";
    case Op::sqrt: return "sqrt({0})";
    case Op::rsqrt: return "1 / sqrt({0})";
    case Op::exp:
    case Op::exp_nonpositive: return "exp({0})";
    case Op::expm1: return "expm1({0})";
    case Op::log: return "log({0})";
    case Op::log1p: return "log1p({0})";
    case Op::sin: return "sin({0})";
    case Op::cos: return "cos({0})";
    case Op::tanh: return "tanh({0})";
    case Op::erf: return "erf({0})";
    case Op::sigmoid: return "kf::over_one_plus_exp<{4}>({3}(1), -{0})";
    case Op::silu: return "kf::over_one_plus_exp<{4}>({0}, -{0})";
    case Op::gelu: return "kf::gelu<{4}>({0})";
    case Op::gelu_tanh: return "kf::gelu_tanh<{4}>({0})";
    case Op::softplus: return "kf::maximum({0}, {3}(0)) + log1p(exp(-fabs({0})))";
    case Op::tan: return "tan({0})";
    case Op::asin: return "asin({0})";
    case Op::acos: return "acos({0})";
    case Op::atan: return "atan({0})";
    case Op::sinh: return "sinh({0})";
    case Op::cosh: return "cosh({0})";
    case Op::asinh: return "asinh({0})";
    case Op::acosh: return "acosh({0})";
    case Op::atanh: return "atanh({0})";
    case Op::log2: return "log2({0})";
    case Op::log10: return "log10({0})";
    case Op::atan2: return "atan2({0}, {1})";
    case Op::hypot: return "hypot({0}, {1})";
    case Op::logaddexp:
      return "kf::maximum({0}, {1}) + log1p(exp({0} == {1} ? {3}(0) : -fabs({0} - {1})))";
    default: ir::internal_error(fmt::format("CUDA has no code for {}", ir::info(op).name));
  }
}

}  // namespace

std::string_view memory_type(DType dtype) {
  constexpr std::array types = {"u8",     "u8", "i32", "i64", "u16", "u16", "float",
                                "double", "i8", "i16", "u16", "u32", "u64"};
  return types.at(static_cast<std::size_t>(dtype));
}

std::string_view register_type(DType dtype) {
  return dtype == DType::bool_ ? "bool" : memory_type(ir::compute_type(dtype));
}

std::string from_memory(std::string_view stored, DType dtype) {
  return ir::is_half(dtype) ? fmt::format("kf::from_{}({})", name_of(dtype), stored)
                            : std::string(stored);
}

std::string to_memory(std::string_view value, DType dtype) {
  // The value has been rounded already.
  if (dtype == DType::bfloat16) return fmt::format("__float_as_uint({}) >> 16", value);
  return dtype == DType::float16 ? fmt::format("kf::to_float16({})", value) : std::string(value);
}

std::string from_word(std::string_view word, DType dtype) {
  if (!ir::is_float(dtype)) return fmt::format("{}({})", memory_type(dtype), word);
  return dtype == DType::float64 ? fmt::format("__longlong_as_double({})", word)
                                 : fmt::format("__uint_as_float(u32({}))", word);
}

Expression cast(std::string_view value, DType from, DType to) {
  if (ir::is_float(from) && ir::is_integer(to))
    return {fmt::format("kf::saturate<{}>({})", register_type(to), value)};
  if (ir::is_half(to) && ir::exceeds_float32(from))
    return {fmt::format("kf::round_to_odd(double({}))", value), true};
  return {fmt::format("{}({})", register_type(to), value), ir::is_half(to)};
}

Expression elementwise(Op op, DType dtype, DType operand, const std::array<std::string, 3>& args) {
  const char* exact = exact_pattern(op, operand);
  return {fmt::format(fmt::runtime(exact != nullptr ? exact : inexact_pattern(op)), args[0],
                      args[1], args[2], register_type(operand), ir::is_half(dtype)),
          exact == nullptr && ir::is_half(dtype)};
}

std::string sum_of(std::string a, std::string b, DType dtype) {
  const auto [sum, unrounded] = elementwise(Op::add, dtype, dtype, {std::move(a), std::move(b)});
  return unrounded ? fmt::format("kf::round_to_{}({})", name_of(dtype), sum) : sum;
}

std::string reducer(Op op, std::string_view type) {
  const char* name = op == Op::sum || op == Op::running_sum     ? "Sum"
                     : op == Op::prod || op == Op::running_prod ? "Prod"
                     : op == Op::max                            ? "Max"
                                                                : "Min";
  return fmt::format("kf::{}<{}>", name, type);
}

}  // namespace kfuse::jit::cuda
