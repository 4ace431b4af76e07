// The driver API for devices, contexts, modules and launches.

#include "tests/stand_in/machine.hpp"

#include <cuda_occupancy.h>

#include <cstring>

using namespace kfuse::stand_in;

namespace {

struct Card {
  const char* name;
  int major;
  int minor;
  int sm_count;
  int threads_per_sm;
  int blocks_per_sm;
  int shared_bytes_per_sm;
  int reserved_shared_bytes;
  bool has_pools;
  bool has_clusters;
};

// By SecondCard.
constexpr std::array<Card, 4> cards = {
    {{"stand-in sm_75", 7, 5, 2, 1024, 16, 64 << 10, 0, true, false},
     {"stand-in sm_90", 9, 0, 4, 2048, 32, 228 << 10, 1024, true, true},
     {"bare stand-in", 9, 0, 4, 2048, 32, 228 << 10, 1024, false, false},
     {"counting stand-in", 9, 0, 132, 2048, 32, 228 << 10, 1024, true, true}}};
constexpr int device_count = 2;

thread_local std::string error_text;

std::size_t index_of(CUdevice device) {
  require(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE, "no such device");
  return static_cast<std::size_t>(device);
}

const Card& card_of(CUdevice device) {
  return cards[static_cast<std::size_t>(index_of(device) == 0 ? SecondCard::twin
                                                              : Machine::get().second_card)];
}

int attribute_of(const Card& card, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card.major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card.minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return card.sm_count;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return card.threads_per_sm;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return card.blocks_per_sm;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return card.shared_bytes_per_sm;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return card.reserved_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return card.sm_count > 4 ? 50 << 20 : 1 << 20;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return card.has_pools ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return card.has_clusters ? 1 : 0;
    default: throw Fault(CUDA_ERROR_INVALID_VALUE, "the stand-in does not know that attribute");
  }
}

/// By the toolkit's calculator, and not by kfuse's.
int blocks_per_sm(const Card& card, const LoadedKernel& kernel, int threads) {
  cudaOccDeviceProp device;
  device.computeMajor = card.major;
  device.computeMinor = card.minor;
  device.maxThreadsPerBlock = 1024;
  device.maxThreadsPerMultiprocessor = card.threads_per_sm;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32;
  device.numSms = card.sm_count;
  device.sharedMemPerBlock = device.sharedMemPerBlockOptin = 48 << 10;
  device.sharedMemPerMultiprocessor = static_cast<std::size_t>(card.shared_bytes_per_sm);
  device.reservedSharedMemPerBlock = static_cast<std::size_t>(card.reserved_shared_bytes);
  cudaOccFuncAttributes attributes;
  attributes.maxThreadsPerBlock = kernel.program.max_threads;
  attributes.numRegs = kernel.registers;
  attributes.sharedSizeBytes = static_cast<std::size_t>(kernel.shared_bytes);
  const cudaOccDeviceState state;
  cudaOccResult result{};
  cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &attributes, &state, threads, 0);
  return result.activeBlocksPerMultiprocessor;
}

void end_context(Machine& machine, CUctx_st& context) {
  for (CUstream stream : context.streams) machine.finish(stream);
  const bool leaked =
      context.modules > 0 || context.others > 0 || machine.memory.count(context.device) > 0;
  const bool was_broken = std::exchange(context.broken, std::nullopt).has_value();
  machine.memory.forget(context.device);
  context.modules = context.others = 0;
  require(!leaked || was_broken, CUDA_ERROR_INVALID_VALUE,
          "memory, a module, an event or a pool leaked");
}

}  // namespace

std::function<void()> kfuse::stand_in::kernel_work(Machine& machine,
                                                   const CUDA_KERNEL_NODE_PARAMS& launch) {
  auto [function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, parameters,
        extra, library_kernel, context] = launch;
  CUmodule module = machine.own(reinterpret_cast<CUmodule>(function));
  const LoadedKernel& kernel = *module->kernel;
  const Card& card = card_of(module->context->device);
  require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0 &&
              extra == nullptr && library_kernel == nullptr && context == nullptr,
          CUDA_ERROR_NOT_SUPPORTED, "the stand-in runs one dimension, with static shared memory");
  require(grid_x >= 1 && grid_x <= INT32_MAX && block_x >= 1 && block_x <= 1024,
          CUDA_ERROR_INVALID_VALUE, "the grid or the block is past the launch limits");
  require(grid_x % kernel.program.cluster == 0 &&
              kernel.program.cluster <= (card.has_clusters ? 8U : 1U),
          CUDA_ERROR_INVALID_CLUSTER_SIZE,
          "the grid is not made of clusters that every card can run");
  const int resident = blocks_per_sm(card, kernel, static_cast<int>(block_x));
  require(resident > 0 && std::cmp_less_equal(block_x, kernel.program.max_threads),
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block is too large for this kernel");
  const auto* bytes = static_cast<const std::byte*>(parameters[0]);
  const Grid grid{&kernel,
                  grid_x,
                  block_x,
                  {bytes, bytes + kernel.program.parameter_bytes},
                  module->context->device,
                  static_cast<unsigned>(card.sm_count),
                  static_cast<unsigned>(resident)};
  return [&machine, module, grid] {
    require(!module->destroyed, CUDA_ERROR_LAUNCH_FAILED, "a kernel was unloaded before it ran");
    machine.only_counts(grid.device) ? machine.grids.push_back(grid.blocks)
                                     : run(grid, machine.memory);
  };
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuGetErrorName(CUresult result, const char** name) {
  *name = result == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "the stand-in's error";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*result*/, const char** text) {
  return call(__func__,
              [&](Machine& machine) { *text = (error_text = machine.last_complaint).c_str(); });
}

CUresult cuInit(unsigned /*flags*/) {
  return call(__func__, [](Machine& machine) { machine.initialised = true; });
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, [&](Machine&) { *version = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&](Machine&) { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&](Machine&) { *device = static_cast<CUdevice>(index_of(ordinal)); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return call(__func__, [&](Machine&) {
    std::strncpy(name, card_of(device).name, static_cast<std::size_t>(size));
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&](Machine&) { *value = attribute_of(card_of(device), attribute); });
}

CUresult cuDeviceGetPCIBusId(char* bus, int size, CUdevice device) {
  return call(__func__, [&](Machine&) {
    std::strncpy(bus, index_of(device) == 0 ? "0000:17:00.0" : "0000:65:00.0",
                 static_cast<std::size_t>(size));
  });
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return call(__func__, [&](Machine& machine) {
    std::ignore = machine.current();
    *total = std::size_t{4} << 30;
    *free = *total / 4 * 3;
  });
}

// NVML, which knows only the first card, and the profiler's switch, which is not in cuda.h.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, const void** device) {
  *device = cards.data();
  return std::strcmp(bus, "0000:17:00.0") == 0 ? 0 : 6;
}
int nvmlDeviceGetEnforcedPowerLimit(const void* device, unsigned* milliwatts) {
  *milliwatts = 700'000;
  return device == cards.data() ? 0 : 2;
}

CUresult cuProfilerStart() {
  return call(__func__, [](Machine& machine) { machine.current(); });
}
CUresult cuProfilerStop() { return cuProfilerStart(); }
}
// NOLINTEND(readability-identifier-naming)

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&](Machine& machine) {
    *context = &machine.contexts[index_of(device)];
    ++(*context)->references;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&](Machine& machine) {
    CUctx_st& context = machine.contexts[index_of(device)];
    require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT, "the context was released twice");
    if (--context.references == 0) end_context(machine, context);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&](Machine&) { Machine::context_stack.push(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&](Machine& machine) {
    *context = machine.current();
    Machine::context_stack.pop();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&](Machine&) { *context = Machine::context_stack.top(); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&](Machine& machine) { *device = machine.current()->device; });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&](Machine& machine) {
    const LoadedKernel& kernel = kernel_in(image);
    const Card& card = card_of(machine.current()->device);
    require(kernel.architecture == 10 * card.major + card.minor, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the cubin is for another architecture");
    *module = &machine.modules.emplace_back(machine.current(), &kernel);
    ++machine.current()->modules;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, [&](Machine& machine) {
    require(machine.own(module)->kernel->program.name == name, CUDA_ERROR_NOT_FOUND,
            "no such function");
    *function = reinterpret_cast<CUfunction>(module);
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&](Machine& machine) {
    machine.own(module)->destroyed = true;
    --module->context->modules;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return call(__func__, [&](Machine& machine) {
    machine.enqueue(machine.stream(stream),
                    {kernel_work(machine, {function, grid_x, grid_y, grid_z, block_x, block_y,
                                           block_z, shared_bytes, parameters, extra})});
    ++machine.counts.launches;
    machine.counts.last_block = block_x;
    machine.counts.last_grid = grid_x;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
