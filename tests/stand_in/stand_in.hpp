#pragma once

// A CUDA driver for tests, which needs no GPU. It interprets the PTX that NVRTC made for each
// kernel, and sees every access. Work runs as late as it may, so that a missing wait shows. It
// cannot judge ptxas, the bits of approximate instructions, blocks that run at the same time, or
// speed.
//
// The library is a driver, a cuBLASLt and an NVRTC: it passes compilations on to the real one, and
// notes which PTX each cubin came from. Device 0 is an sm_90 with 4 SMs, and device 1 an sm_75
// with 2.

#include <cstdint>
#include <string>
#include <vector>

namespace kfuse::stand_in {

/// What kernels have moved, in bytes.
struct Traffic {
  std::int64_t read = 0;
  std::int64_t written = 0;
  std::int64_t in_128_bit_accesses = 0;
};

struct Census {
  std::int64_t queued = 0;  ///< Launches and the like that have not run.
  std::int64_t modules = 0;
  std::int64_t allocations = 0;
  std::int64_t stream_waits = 0;  ///< Calls of cuStreamWaitEvent so far.
  std::int64_t calls = 0;         ///< Of any function so far, launches included.
  std::int64_t launches = 0;
  std::int64_t last_block = 0;  ///< Of the latest launch.
  std::int64_t last_grid = 0;
  std::int64_t chains = 0;  ///< Graphs that were built node by node, and their instances.
  std::int64_t chain_launches = 0;
  std::int64_t node_updates = 0;
  std::int64_t trims = 0;
  std::int64_t products = 0;   ///< Calls of cublasLtMatmul.
  std::int64_t dnn_calls = 0;  ///< Calls of cuDNN.
};

/// What device 1 is.
enum class SecondCard : std::uint8_t {
  sm_75,
  twin,      ///< Of device 0.
  bare,      ///< The same, with no memory pools and no clusters.
  counting,  ///< As large as an H100. It checks launches, but runs nothing.
};

/// What a test can ask of it, beyond the driver API.
class Controls {
 public:
  /// Each misuse since the last call. The driver API has reported them too, where it could.
  virtual std::vector<std::string> take_faults() = 0;
  /// Of the allocation that holds an address.
  virtual Traffic traffic(const void* address) = 0;
  virtual Census census() = 0;
  /// Makes the next call of a function, such as "cuLaunchKernel", fail.
  virtual void fail_next(const std::string& function, int result) = 0;
  /// Device 1 must not be open.
  virtual void set_second_card(SecondCard card) = 0;
  /// Of the kernels that the counting card has been given since the last call.
  virtual std::vector<std::int64_t> take_grids() = 0;
  /// The most that any pool has had in use since the last call.
  virtual std::int64_t take_peak_bytes() = 0;
  /// Makes the stream one of a green context.
  virtual void make_green(void* stream) = 0;

 protected:
  ~Controls() = default;
};

}  // namespace kfuse::stand_in

extern "C" kfuse::stand_in::Controls* kfuse_stand_in();
