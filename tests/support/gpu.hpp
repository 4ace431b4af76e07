#pragma once

// Tests that need a GPU run on the stand-in driver, or on the system's if KFUSE_TEST_GPU is 1.

#include "jit/cuda/driver/gpu.hpp"
#include "tests/stand_in/stand_in.hpp"

#include <gtest/gtest.h>

namespace kfuse::test {

/// Why there is neither kind of GPU, or null if there is one.
const char* why_no_gpu();
/// Null on a real GPU.
stand_in::Controls* stand_in_controls();

/// Skips the test if there is no GPU, or fails it in CI. Call it from a fixture's SetUp.
void need_gpu();
/// The same, and skips it on a real GPU.
void need_stand_in();

/// Fails the test if the stand-in saw a misuse while this lived. Make it before any engine.
class FaultWatch {
 public:
  FaultWatch() = default;
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;
  ~FaultWatch();
};

/// What a host does with the driver itself, on one device.
class CudaHost {
 public:
  explicit CudaHost(int device = 0);

  [[nodiscard]] void* make_stream(bool blocking = false) const;
  void destroy_stream(void* stream) const;
  [[nodiscard]] std::byte* allocate(std::size_t bytes) const;
  void free(void* memory) const;
  /// Both wait for the stream.
  void write(void* to, const std::vector<float>& values, void* stream = nullptr) const;
  void read(void* to, const void* from, std::size_t bytes, void* stream = nullptr) const;
  [[nodiscard]] void* current_context() const;

  /// Any function of the driver's, with the context current.
  template <class... Args>
  void call(const char* symbol, Args... args) const {
    const jit::cuda::Gpu::Current current(gpu);
    jit::cuda::Result (*function)(Args...) = nullptr;
    gpu.driver.library.find(symbol, function);
    gpu.driver.check(function(args...), symbol);
  }

  jit::cuda::Gpu gpu;
};

}  // namespace kfuse::test
