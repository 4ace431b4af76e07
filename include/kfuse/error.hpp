#pragma once

#include <kfuse/export.hpp>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace kfuse {

/// In the order of the C ABI's statuses.
enum class ErrorCode : std::uint8_t {
  invalid_argument = 1,
  invalid_shape,
  invalid_axis,
  invalid_dtype,
  invalid_config,
  index_out_of_range,
  out_of_memory,
  compilation_failed,
  callback_failed,  ///< Host code threw. `std::rethrow_if_nested` gives what it threw.
  device_unavailable,
  device_failed,  ///< The driver reported an error. After a fault in a kernel, it goes on doing so.
  io_failed,
  internal,  ///< A fault in kfuse, not in its input.
};

/// Every failure. The engine and all pending work stay usable after one.
class KFUSE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace kfuse
