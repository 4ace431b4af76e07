#pragma once

// Dtypes: their categories, PyTorch's promotion, and how numbers are rounded and encoded.

#include <kfuse/dtype.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace kfuse::ir {

/// In the order of promotion.
enum class Category : std::uint8_t { boolean, integer, floating, complex };

struct DTypeTraits {
  Category category;
  int digits;  ///< The binary digits of its largest integer, or of a float's significand.
  bool is_signed;
  int max_exponent = 0;  ///< Of a float.
};

/// By the enumerators' values, which are frozen and say nothing of the dtypes.
inline constexpr std::array<DTypeTraits, 15> dtype_table = {{
    {Category::boolean, 1, false},         // bool
    {Category::integer, 8, false},         // uint8
    {Category::integer, 31, true},         // int32
    {Category::integer, 63, true},         // int64
    {Category::floating, 11, true, 15},    // float16
    {Category::floating, 8, true, 127},    // bfloat16
    {Category::floating, 24, true, 127},   // float32
    {Category::floating, 53, true, 1023},  // float64
    {Category::integer, 7, true},          // int8
    {Category::integer, 15, true},         // int16
    {Category::integer, 16, false},        // uint16
    {Category::integer, 32, false},        // uint32
    {Category::integer, 64, false},        // uint64
    {Category::complex, 24, true, 127},    // complex64
    {Category::complex, 53, true, 1023},   // complex128
}};

constexpr bool is_dtype(std::int64_t value) {
  return value >= 0 && value < std::ssize(dtype_table);
}
constexpr const DTypeTraits& traits(DType dtype) {
  // A value that is no dtype is refused where a tensor would be made of it.
  return dtype_table[static_cast<std::size_t>(dtype) % dtype_table.size()];
}
constexpr bool is_float(DType dtype) { return traits(dtype).category == Category::floating; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
constexpr bool is_integer(DType dtype) { return traits(dtype).category == Category::integer; }
constexpr bool is_complex(DType dtype) { return traits(dtype).category == Category::complex; }
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
/// Whether it has values that a float32 lacks.
constexpr bool exceeds_float32(DType dtype) { return traits(dtype).digits > 24; }

/// The dtype of a complex number's two parts. Any other is its own.
constexpr DType part_type(DType dtype) {
  return !is_complex(dtype) ? dtype : exceeds_float32(dtype) ? DType::float64 : DType::float32;
}
/// The smallest complex dtype that holds a float's or a complex dtype's values.
constexpr DType complex_type(DType dtype) {
  return exceeds_float32(dtype) ? DType::complex128 : DType::complex64;
}

/// The dtype in which a value is held between ops: float32 for the 16-bit floats.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

/// The one of the higher category, or else the smallest that has every value of both. Throws for
/// uint64 and a signed integer.
DType promote(DType a, DType b);

/// Finds the common dtype of an op's operands. A weaker operand has a say only if it is of a higher
/// category (bool < integer < float < complex) than all the stronger ones.
class Promotion {
 public:
  void add_tensor(DType dtype, std::size_t rank) { add(rank > 0 ? ranked_ : rank_zero_, dtype); }
  void add_scalar(DType dtype) { add(scalars_, dtype); }
  [[nodiscard]] DType result() const;

 private:
  static void add(std::optional<DType>& tier, DType dtype) {
    tier = tier ? promote(*tier, dtype) : dtype;
  }

  std::optional<DType> ranked_;
  std::optional<DType> rank_zero_;
  std::optional<DType> scalars_;
};

/// The nearest value of a float dtype, ties to even.
double round_to(DType dtype, double value);
// A uint64 is passed as its bits.

/// The value modulo the range of an integer dtype; for bool, whether it is non-zero.
std::int64_t wrap_to(DType dtype, std::int64_t value);
/// Truncates towards zero and clamps to an integer dtype. NaN gives 0.
std::int64_t saturate_to(DType dtype, double value);

/// A float as a launch argument: the bits of its compute type.
std::int64_t float_to_bits(DType dtype, double value);
double float_from_bits(DType dtype, std::int64_t bits);

}  // namespace kfuse::ir
