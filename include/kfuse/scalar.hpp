#pragma once

#include <kfuse/dtype.hpp>
#include <kfuse/error.hpp>
#include <kfuse/size.hpp>

#include <complex>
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
      if (std::is_unsigned_v<T> && integer_ < 0) dtype_ = DType::uint64;
    }
  }
  template <class T>
  Scalar(std::complex<T> value)
      : real_(static_cast<double>(value.real())),
        imag_(static_cast<double>(value.imag())),
        dtype_(DType::complex64) {}
  Scalar(Size size) : Scalar(size.example()) { size_id_ = size.id_; }

  /// The dtype that it has alone: bool, int64, float32 or complex64, or uint64 from 2^63 up.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] double real() const noexcept { return real_; }
  [[nodiscard]] double imag() const noexcept { return imag_; }
  /// The exact value of a bool or an integer, or the bits of a uint64.
  [[nodiscard]] std::int64_t integer() const noexcept { return integer_; }

 private:
  friend struct runtime::SizeHandles;

  double real_;
  double imag_ = 0;
  std::int64_t integer_ = 0;
  std::uint64_t size_id_ = 0;
  DType dtype_ = DType::float32;
};

}  // namespace kfuse
