#pragma once

// Dtypes: their categories, PyTorch's promotion, and how numbers are rounded and encoded.

#include <kfuse/dtype.hpp>

#include <cstdint>
#include <optional>

namespace kfuse::ir {

constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::bool_ && !is_float(dtype); }
constexpr bool is_signed_integer(DType dtype) {
  return dtype == DType::int32 || dtype == DType::int64;
}

/// The dtype in which a value is held between ops: float32 for the 16-bit floats.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

DType promote(DType a, DType b);

/// Finds the common dtype of an op's operands. A weaker operand has a say only if it is of a higher
/// category (bool < integer < float) than all the stronger ones.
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
/// The value modulo the range of an integer dtype; for bool, whether it is non-zero.
std::int64_t wrap_to(DType dtype, std::int64_t value);
/// Truncates towards zero and clamps to an integer dtype. NaN gives 0.
std::int64_t saturate_to(DType dtype, double value);

/// A float as a launch argument: the bits of its compute type.
std::int64_t float_to_bits(DType dtype, double value);
double float_from_bits(DType dtype, std::int64_t bits);

}  // namespace kfuse::ir
