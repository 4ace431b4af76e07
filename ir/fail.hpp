#pragma once

#include <kfuse/error.hpp>
#include <kfuse/shape.hpp>

#include <fmt/format.h>

#include <string_view>
#include <utility>

template <>
struct fmt::formatter<kfuse::Dims> : fmt::formatter<std::string_view> {
  template <class Context>
  auto format(const kfuse::Dims& dims, Context& context) const {
    return fmt::formatter<std::string_view>::format(kfuse::to_string(dims), context);
  }
};

namespace kfuse::ir {

/// Reports bad input: what was asked, what was found, and where possible what to do.
template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a broken invariant, which no input should be able to cause.
[[noreturn]] inline void internal_error(std::string_view what) {
  fail(ErrorCode::internal, "internal error in kfuse: {}. Please report it.", what);
}

}  // namespace kfuse::ir
