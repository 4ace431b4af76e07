#include "tests/support/gpu.hpp"

#include "runtime/system/environment.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

namespace kfuse::test {
namespace {

using jit::cuda::Driver;

bool uses_system_gpu() {
  const char* asked = std::getenv("KFUSE_TEST_GPU");
  return asked != nullptr && std::string_view(asked) == "1";
}

/// Points every engine of this process at the stand-in, if that was built.
const char* choose_driver() {
  if (uses_system_gpu()) return nullptr;
#if defined(KFUSE_THREAD_SANITIZER)
  return "the stand-in driver cannot share a process with ThreadSanitizer";
#elif defined(KFUSE_STAND_IN)
  setenv("KFUSE_CUDA_DRIVER", KFUSE_STAND_IN, 1);
  setenv("KFUSE_NVRTC", KFUSE_STAND_IN, 1);
  setenv("KFUSE_CUBLASLT", KFUSE_STAND_IN, 1);
  setenv("KFUSE_CUDNN", KFUSE_STAND_IN, 1);
  return nullptr;
#else
  return "NVRTC or the CUDA headers were not found. Set CUDA_HOME, and configure again.";
#endif
}

const char* const reason = choose_driver();

stand_in::Controls* find_controls(int flags) {
  const std::filesystem::path path = runtime::read_environment().cuda_driver;
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), flags);
  void* function = library == nullptr ? nullptr : dlsym(library, "kfuse_stand_in");
  return function == nullptr ? nullptr : reinterpret_cast<decltype(&kfuse_stand_in)>(function)();
}

}  // namespace

const char* why_no_gpu() { return reason; }

stand_in::Controls* stand_in_controls() { return find_controls(RTLD_NOW); }

void need_gpu() {
  if (reason == nullptr) return;
  ASSERT_EQ(std::getenv("CI"), nullptr) << "CI must test the CUDA back end, but " << reason;
  GTEST_SKIP() << reason;
}

void need_stand_in() {
  if (uses_system_gpu()) GTEST_SKIP() << "it needs the stand-in driver, and KFUSE_TEST_GPU is 1";
  need_gpu();
}

FaultWatch::~FaultWatch() {
  if (stand_in::Controls* controls = find_controls(RTLD_NOW | RTLD_NOLOAD)) {
    EXPECT_THAT(controls->take_faults(), testing::IsEmpty());
  }
}

CudaHost::CudaHost(int device)
    : gpu(Driver::load(runtime::read_environment().cuda_driver), device) {}

void* CudaHost::make_stream(bool blocking) const {
  void* stream = nullptr;
  call("cuStreamCreate", &stream, blocking ? 0U : 1U);
  return stream;
}

void CudaHost::destroy_stream(void* stream) const { call("cuStreamDestroy_v2", stream); }

std::byte* CudaHost::allocate(std::size_t bytes) const {
  std::byte* memory = nullptr;
  call("cuMemAlloc_v2", &memory, bytes);
  return memory;
}

void CudaHost::free(void* memory) const { call("cuMemFree_v2", memory); }

void CudaHost::write(void* to, const std::vector<float>& values, void* stream) const {
  call("cuMemcpyHtoDAsync_v2", to, values.data(), values.size() * sizeof(float), stream);
  call("cuStreamSynchronize", stream);
}

void CudaHost::read(void* to, const void* from, std::size_t bytes, void* stream) const {
  call("cuMemcpyDtoHAsync_v2", to, from, bytes, stream);
  call("cuStreamSynchronize", stream);
}

void* CudaHost::current_context() const {
  jit::cuda::Result (*function)(void**) = nullptr;
  gpu.driver.library.find("cuCtxGetCurrent", function);
  void* context = nullptr;
  gpu.driver.check(function(&context), "cuCtxGetCurrent");
  return context;
}

}  // namespace kfuse::test
