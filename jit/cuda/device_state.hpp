#pragma once

#include "jit/cuda/codegen/target.hpp"
#include "jit/cuda/driver/blas.hpp"
#include "jit/cuda/driver/dnn.hpp"
#include "jit/cuda/driver/timing.hpp"
#include "jit/cuda/libraries.hpp"
#include "jit/cuda/memory/exports.hpp"

#include <atomic>

namespace kfuse::jit::cuda {

/// What the queues of one device share.
struct DeviceState {
  DeviceState(const Driver& driver, int index, const EngineOptions& options,
              const Libraries& libraries);
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;
  ~DeviceState();

  /// Destroys it, or if one of the host's graphs still needs it, leaves that to a later call.
  /// Either way the host's allocator and callbacks, which may go next, are never called again.
  static void close(std::unique_ptr<DeviceState> device) noexcept;

  /// Does the clean-ups that are due. Hold no lock, and be in no evaluation: this may call the
  /// host.
  void collect() noexcept;

  Gpu gpu;
  const Target target;
  Blas blas;
  Dnn dnn;
  Graphs graphs{gpu};
  Streams streams{gpu, graphs};
  Retirement own_clean_ups{gpu, streams};
  Retirement releases{gpu, streams};  ///< The host's callbacks, which an eviction must not run.
  Memory memory;
  Exports exports;
  Timing timing{gpu};
  std::atomic<double> copy_bytes_per_second = 0;  ///< 0 until it has been measured.

 private:
  void finish_with_host() noexcept;
};

}  // namespace kfuse::jit::cuda
