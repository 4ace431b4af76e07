#pragma once

// The part of the CUDA driver API that kfuse calls. It is declared here, and found at run time, so
// that the library builds and runs without the toolkit. The tests' stand-in driver is built against
// the real cuda.h, which checks these names, numbers and layouts.

#include "jit/cuda/driver/shared_library.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

namespace kfuse::jit::cuda {

enum class Result : int {  // NOLINT(performance-enum-size)
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  stub = 34,
  not_ready = 600,
  implicit_capture = 906,
  update_failure = 910,
};

using Handle = void*;  ///< A context, stream, event, pool, module, function, graph or node.

inline constexpr unsigned non_blocking_stream = 1;

struct PoolProperties {
  int allocation_type = 1;  // Pinned.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int device = 0;
  std::array<std::int64_t, 9> unused{};
};

struct KernelNodeParameters {
  Handle function = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  std::array<void*, 3> unused{};
};

// X(member, symbol, parameters). A symbol without its _v2 would be an older ABI.
#define KFUSE_DRIVER_FUNCTIONS(X)                                                               \
  X(init, cuInit, unsigned)                                                                     \
  X(version, cuDriverGetVersion, int*)                                                          \
  X(error_name, cuGetErrorName, Result, const char**)                                           \
  X(error_string, cuGetErrorString, Result, const char**)                                       \
  X(device_count, cuDeviceGetCount, int*)                                                       \
  X(device_get, cuDeviceGet, int*, int)                                                         \
  X(device_name, cuDeviceGetName, char*, int, int)                                              \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                     \
  X(device_bus, cuDeviceGetPCIBusId, char*, int, int)                                           \
  X(memory_info, cuMemGetInfo_v2, std::size_t*, std::size_t*)                                   \
  X(context_retain, cuDevicePrimaryCtxRetain, Handle*, int)                                     \
  X(context_release, cuDevicePrimaryCtxRelease_v2, int)                                         \
  X(context_get, cuCtxGetCurrent, Handle*)                                                      \
  X(context_wait, cuCtxSynchronize, void)                                                       \
  X(context_push, cuCtxPushCurrent_v2, Handle)                                                  \
  X(context_pop, cuCtxPopCurrent_v2, Handle*)                                                   \
  X(context_device, cuCtxGetDevice, int*)                                                       \
  X(plain_allocate, cuMemAlloc_v2, std::byte**, std::size_t)                                    \
  X(plain_free, cuMemFree_v2, std::byte*)                                                       \
  X(pool_create, cuMemPoolCreate, Handle*, const PoolProperties*)                               \
  X(pool_destroy, cuMemPoolDestroy, Handle)                                                     \
  X(pool_set, cuMemPoolSetAttribute, Handle, int, std::uint64_t*)                               \
  X(pool_get, cuMemPoolGetAttribute, Handle, int, std::uint64_t*)                               \
  X(pool_trim, cuMemPoolTrimTo, Handle, std::size_t)                                            \
  X(allocate, cuMemAllocFromPoolAsync, std::byte**, std::size_t, Handle, Handle)                \
  X(free, cuMemFreeAsync, std::byte*, Handle)                                                   \
  X(host_allocate, cuMemHostAlloc, void**, std::size_t, unsigned)                               \
  X(host_address, cuMemHostGetDevicePointer_v2, std::byte**, void*, unsigned)                   \
  X(host_free, cuMemFreeHost, void*)                                                            \
  X(pointer_attributes, cuPointerGetAttributes, unsigned, int*, void**, const std::byte*)       \
  X(copy_in, cuMemcpyHtoDAsync_v2, std::byte*, const void*, std::size_t, Handle)                \
  X(copy_out, cuMemcpyDtoHAsync_v2, void*, const std::byte*, std::size_t, Handle)               \
  X(copy, cuMemcpyDtoDAsync_v2, std::byte*, const std::byte*, std::size_t, Handle)              \
  X(module_load, cuModuleLoadData, Handle*, const void*)                                        \
  X(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                         \
  X(module_unload, cuModuleUnload, Handle)                                                      \
  X(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Handle, void**, void**)                                                           \
  X(event_create, cuEventCreate, Handle*, unsigned)                                             \
  X(event_destroy, cuEventDestroy_v2, Handle)                                                   \
  X(event_record, cuEventRecord, Handle, Handle)                                                \
  X(event_query, cuEventQuery, Handle)                                                          \
  X(event_wait, cuEventSynchronize, Handle)                                                     \
  X(stream_create, cuStreamCreate, Handle*, unsigned)                                           \
  X(stream_destroy, cuStreamDestroy_v2, Handle)                                                 \
  X(stream_query, cuStreamQuery, Handle)                                                        \
  X(stream_context, cuStreamGetCtx, Handle, Handle*)                                            \
  X(stream_follow, cuStreamWaitEvent, Handle, Handle, unsigned)                                 \
  X(stream_wait, cuStreamSynchronize, Handle)                                                   \
  X(capture_info, cuStreamGetCaptureInfo_v2, Handle, int*, std::uint64_t*, Handle*,             \
    const Handle**, std::size_t*)                                                               \
  X(capture_begin, cuStreamBeginCapture_v2, Handle, int)                                        \
  X(capture_end, cuStreamEndCapture, Handle, Handle*)                                           \
  X(capture_mode_swap, cuThreadExchangeStreamCaptureMode, int*)                                 \
  X(object_create, cuUserObjectCreate, Handle*, void*, void (*)(void*), unsigned, unsigned)     \
  X(object_release, cuUserObjectRelease, Handle, unsigned)                                      \
  X(graph_create, cuGraphCreate, Handle*, unsigned)                                             \
  X(graph_destroy, cuGraphDestroy, Handle)                                                      \
  X(graph_add_kernel, cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, std::size_t,     \
    const KernelNodeParameters*)                                                                \
  X(graph_add_child, cuGraphAddChildGraphNode, Handle*, Handle, const Handle*, std::size_t,     \
    Handle)                                                                                     \
  X(instance_set_child, cuGraphExecChildGraphNodeSetParams, Handle, Handle, Handle)             \
  X(graph_instantiate, cuGraphInstantiateWithFlags, Handle*, Handle, std::uint64_t)             \
  X(instance_set_kernel, cuGraphExecKernelNodeSetParams_v2, Handle, Handle,                     \
    const KernelNodeParameters*)                                                                \
  X(instance_launch, cuGraphLaunch, Handle, Handle)                                             \
  X(instance_destroy, cuGraphExecDestroy, Handle)                                               \
  X(graph_retain, cuGraphRetainUserObject, Handle, Handle, unsigned, unsigned)

class Driver {
 public:
  /// The initialised driver at this path, or the system's for an empty one. It lives for ever.
  static const Driver& load(const std::filesystem::path& path);
  /// False in a forked child, where the driver can hang, and once the process has begun to exit.
  static bool is_usable();

  /// Throws unless the result is success.
  void check(Result result, std::string_view doing) const {
    if (result != Result::success) fail(result, doing);
  }

#define KFUSE_MEMBER(member, symbol, ...) Result (*member)(__VA_ARGS__) = nullptr;  // NOLINT
  KFUSE_DRIVER_FUNCTIONS(KFUSE_MEMBER)
#undef KFUSE_MEMBER
  Result (*event_milliseconds)(float*, Handle, Handle) = nullptr;
  Result (*context_record)(Handle, Handle) = nullptr;         ///< Null before CUDA 12.5.
  Result (*stream_green_context)(Handle, Handle*) = nullptr;  ///< Null before CUDA 12.4.

  const SharedLibrary library;
  int major_version = 0;

 private:
  explicit Driver(const std::string& path);
  [[nodiscard]] std::string describe(Result result) const;
  [[noreturn]] void fail(Result result, std::string_view doing) const;
};

/// Throws, with the reason, unless `Driver::is_usable()`.
void require_usable_driver();

}  // namespace kfuse::jit::cuda
