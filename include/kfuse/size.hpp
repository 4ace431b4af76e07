#pragma once

#include <kfuse/export.hpp>

#include <concepts>
#include <cstdint>
#include <string>

namespace kfuse {

namespace runtime {
struct SizeHandles;
}

namespace detail {
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;
}

/// An integer that a Program works out afresh in each run. Outside a capture it is just a number.
/// It can stand for an extent, a bound of a slice, or a plain number in an op.
class Size {
 public:
  template <detail::Integer T>
  Size(T value) : value_(static_cast<std::int64_t>(+value)) {}

  /// Its value. In a capture that is the example's, and a Program keeps whatever is done with it.
  [[nodiscard]] std::int64_t example() const noexcept { return value_; }
  /// Whether a capture is following it.
  [[nodiscard]] bool is_captured() const noexcept { return id_ != 0; }

 private:
  friend class Scalar;
  friend struct runtime::SizeHandles;

  std::int64_t value_;
  std::uint64_t id_ = 0;
};

// Division rounds down, and the remainder takes the divisor's sign. Overflow is an error.
KFUSE_API Size operator+(Size a, Size b);
KFUSE_API Size operator-(Size a, Size b);
KFUSE_API Size operator*(Size a, Size b);
KFUSE_API Size operator/(Size a, Size b);
KFUSE_API Size operator%(Size a, Size b);
KFUSE_API Size larger_of(Size a, Size b);

/// Throws unless the size is from `least` to `most`. A Program checks that again in each run.
KFUSE_API void require_size(Size size, Size least, Size most, const std::string& name);

}  // namespace kfuse
