#pragma once

#include <kfuse/dtype.hpp>
#include <kfuse/error.hpp>

#include <cstdint>
#include <string>
#include <type_traits>

namespace kfuse {

/// A plain number. It is weak: beside a tensor of its own kind it takes the tensor's dtype.
class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) {
      dtype_ = std::is_same_v<T, bool> ? DType::bool_ : DType::int64;
      integer_ = static_cast<std::int64_t>(+value);
      if (std::is_unsigned_v<T> && integer_ < 0) {
        throw Error(ErrorCode::invalid_argument,
                    "the scalar " + std::to_string(value) + " does not fit int64");
      }
    }
  }

  /// The dtype that it has alone: bool, int64 or float32.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] double real() const noexcept { return real_; }
  /// The exact value of a bool or an integer.
  [[nodiscard]] std::int64_t integer() const noexcept { return integer_; }

 private:
  double real_;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::float32;
};

}  // namespace kfuse
