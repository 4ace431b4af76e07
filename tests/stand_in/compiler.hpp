#pragma once

#include "tests/stand_in/ptx/program.hpp"

namespace kfuse::stand_in {

/// A cubin's figures, and the PTX that it was made from.
struct LoadedKernel {
  int architecture = 0;
  int registers = 0;
  int shared_bytes = 0;
  ptx::Program program;
};

/// The cubin must have come from this library's NVRTC functions. The kernel lives for ever.
const LoadedKernel& kernel_in(const void* cubin);

}  // namespace kfuse::stand_in
