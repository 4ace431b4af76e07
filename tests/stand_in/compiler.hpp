#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace kfuse::stand_in {

/// A cubin's figures, and its source built for the host.
struct HostKernel {
  std::string name;
  unsigned cluster = 1;
  int architecture = 0;
  int registers = 0;
  int shared_bytes = 0;
  int max_threads = 0;

  void (*entry)(const void* parameters) = nullptr;
  std::size_t parameter_bytes = 0;
  std::span<std::byte> shared;  ///< Its static variables.
};

/// The cubin must have come from this library's NVRTC functions. The kernel lives for ever.
const HostKernel& host_kernel_for(const void* cubin);

}  // namespace kfuse::stand_in
