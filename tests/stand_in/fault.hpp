#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

namespace kfuse::stand_in {

/// A misuse of the driver, or a bug in a kernel.
struct Fault : std::runtime_error {
  Fault(CUresult code, const std::string& what) : std::runtime_error(what), result(code) {}

  CUresult result;
};

inline void require(bool holds, CUresult result, const char* complaint) {
  if (!holds) throw Fault(result, complaint);
}

}  // namespace kfuse::stand_in
