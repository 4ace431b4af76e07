#include "jit/cuda/queue.hpp"

#include "jit/cuda/launch.hpp"

#include <new>
#include <utility>

namespace kfuse::jit::cuda {
namespace {

constexpr unsigned mapped_to_the_device = 2;

Users& users_of(Buffer& buffer) { return static_cast<DeviceBuffer&>(buffer).users; }

}  // namespace

DeviceState::DeviceState(const Driver& driver, int index, const EngineOptions& options,
                         const std::filesystem::path& nvrtc)
    : gpu(driver, index),
      target(gpu.properties, options.cuda.heuristics, Nvrtc::load(nvrtc, driver.major_version)),
      streams(gpu),
      memory(gpu, streams, options.cuda.allocator, options.pool_max_bytes) {}

CudaQueue::~CudaQueue() {
  if (fault_ == nullptr) return;
  device.streams.retire(nullptr, [&gpu = device.gpu, fault = fault_] {
    gpu.clean_up([&] { gpu.driver.check(gpu.driver.host_free(fault), "freeing memory"); });
  });
}

std::shared_ptr<Buffer> CudaQueue::allocate(std::size_t bytes) {
  return device.memory.allocate(bytes, stream_);
}

std::shared_ptr<Buffer> CudaQueue::borrow(std::byte* data, std::size_t bytes, DType dtype) {
  return device.memory.borrow(data, bytes, dtype, stream_);
}

void CudaQueue::copy_from_host(std::byte* destination, const void* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Current current(device.gpu);
  driver.check(driver.copy_in(destination, source, bytes, stream()), "copying to the GPU");
  wait();
}

void CudaQueue::copy_to_host(void* destination, const std::byte* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Current current(device.gpu);
  driver.check(driver.copy_out(destination, source, bytes, stream()), "copying from the GPU");
  wait();
}

std::unique_ptr<Launch> CudaQueue::make_launch() { return std::make_unique<CudaLaunch>(*this); }

void CudaQueue::call_with_stream(const std::function<void(void*)>& function) {
  const Gpu::Current current(device.gpu);
  function(stream());
}

void CudaQueue::will_read(Buffer& buffer) {
  device.streams.will_read(stream_, users_of(buffer));
  if (buffer.borrowed) device.streams.will_read(stream_, device.memory.all_borrowed);
}

void CudaQueue::will_write(Buffer& buffer) {
  device.streams.will_write(stream_, users_of(buffer));
  if (buffer.borrowed) host_will_write();
}

void CudaQueue::host_will_write() {
  if (Driver::is_usable()) device.streams.will_write(stream_, device.memory.all_borrowed);
}

void CudaQueue::set_stream(void* stream) {
  if (stream != nullptr) {
    const Gpu& gpu = device.gpu;
    const Gpu::Current current(gpu);
    Handle context = nullptr;
    gpu.driver.check(gpu.driver.stream_context(stream, &context), "asking about the host's stream");
    // CU_STREAM_PER_THREAD, which names another stream on each thread.
    const bool per_thread = reinterpret_cast<std::uintptr_t>(stream) == 2;
    if (per_thread || context != gpu.context()) {
      ir::fail(ErrorCode::invalid_argument, "make_context: the stream {}",
               per_thread ? "is the per-thread one, and a context can be used from any thread"
                          : fmt::format("is not of cuda:{}'s primary context", gpu.index));
    }
  }
  device.streams.move(stream_, stream);
}

void CudaQueue::wait() {
  // A forked child can have queued nothing.
  if (!Driver::is_usable()) return;
  const Gpu::Current current(device.gpu);
  device.gpu.driver.check(device.gpu.driver.stream_wait(stream()), "waiting for its work");
  device.streams.collect();
  device.memory.shrink();
  device.gpu.raise_deferred();
}

std::byte* CudaQueue::fault_address() {
  if (std::byte* address = fault_address_) return address;
  const std::lock_guard lock(fault_mutex_);
  const Driver& driver = device.gpu.driver;
  const Gpu::Current current(device.gpu);
  if (fault_ == nullptr) {
    void* memory = nullptr;
    driver.check(driver.host_allocate(&memory, sizeof *fault_, mapped_to_the_device), "allocating");
    fault_ = new (memory) ir::IndexFault;
  }
  std::byte* address = nullptr;
  driver.check(driver.host_address(&address, fault_, 0), "allocating");
  return fault_address_ = address;
}

ir::IndexFault CudaQueue::take_fault() {
  if (!unchecked_ || !Driver::is_usable() || !unchecked_.exchange(false)) return {};
  wait();
  const std::lock_guard lock(fault_mutex_);
  return fault_->raised == 0 ? ir::IndexFault{} : std::exchange(*fault_, {});
}

}  // namespace kfuse::jit::cuda
