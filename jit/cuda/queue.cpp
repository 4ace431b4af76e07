#include "jit/cuda/queue.hpp"

#include "jit/cuda/launch.hpp"

#include <new>
#include <utility>

namespace kfuse::jit::cuda {
namespace {

constexpr unsigned mapped_to_the_device = 2;

}  // namespace

DeviceState::DeviceState(const Driver& driver, int index, const EngineOptions& options,
                         const std::filesystem::path& nvrtc)
    : gpu(driver, index),
      target(gpu.properties, options.cuda.heuristics, Nvrtc::load(nvrtc, driver.major_version)),
      memory(gpu, streams, releases, options.cuda.allocator, options.pool_max_bytes) {}

CudaQueue::~CudaQueue() {
  if (fault_ == nullptr) return;
  device.own_clean_ups.add(nullptr, [&gpu = device.gpu, fault = fault_] {
    gpu.clean_up([&] { gpu.driver.check(gpu.driver.host_free(fault), "freeing memory"); });
  });
}

std::shared_ptr<Buffer> CudaQueue::allocate(std::size_t bytes) {
  return device.memory.allocate(bytes, stream_);
}

std::shared_ptr<Buffer> CudaQueue::borrow(std::byte* data, const ir::Region& region) {
  return device.memory.borrow(data, region, stream_);
}

void CudaQueue::copy_in(std::byte* destination, const void* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Current current(device.gpu);
  driver.check(driver.copy_in(destination, source, bytes, stream()), "copying to the GPU");
  wait_for_stream();
}

void CudaQueue::copy_out(void* destination, const std::byte* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Current current(device.gpu);
  driver.check(driver.copy_out(destination, source, bytes, stream()), "copying from the GPU");
  wait_for_stream();
}

std::unique_ptr<Launch> CudaQueue::make_launch() { return std::make_unique<CudaLaunch>(*this); }

void CudaQueue::call_with_stream(const std::function<void(void*)>& function) {
  const Gpu::Current current(device.gpu);
  function(stream());
}

void CudaQueue::will(Use use, Buffer& buffer) {
  auto& on_device = static_cast<DeviceBuffer&>(buffer);
  device.streams.will(use, stream_, on_device.users);
  if (buffer.borrowed) device.streams.will(use, stream_, on_device.range);
}

void CudaQueue::will_read(Buffer& buffer) { will(Use::read, buffer); }
void CudaQueue::will_write(Buffer& buffer) { will(Use::write, buffer); }

void CudaQueue::host_will_write(const ir::Region& region) {
  if (Driver::is_usable())
    device.streams.will(Use::write, stream_, Range{region.begin, region.end});
}

void CudaQueue::set_stream(void* stream) {
  if (stream == nullptr) return device.streams.park(stream_);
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
  stream_ = device.streams.attach(stream);
}

void CudaQueue::wait_for_stream() {
  const std::uint64_t checks = checks_queued_;
  const Gpu::Current current(device.gpu);
  device.gpu.driver.check(device.gpu.driver.stream_wait(stream()), "waiting for its work");
  const std::lock_guard lock(fault_mutex_);
  checks_finished_ = std::max(checks_finished_, checks);
}

void CudaQueue::wait() {
  // A forked child can have queued nothing.
  if (!Driver::is_usable()) return;
  wait_for_stream();
  device.collect();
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

ir::IndexFault CudaQueue::fault(bool clear) {
  if (checks_queued_ == 0 || !Driver::is_usable()) return {};
  std::unique_lock lock(fault_mutex_);
  if (checks_finished_ < checks_queued_) {
    lock.unlock();
    wait_for_stream();
    lock.lock();
  }
  return clear && fault_->raised != 0 ? std::exchange(*fault_, {}) : *fault_;
}

bool CudaQueue::try_clear_fault() {
  if (checks_queued_ == 0 || !Driver::is_usable()) return true;
  const std::lock_guard lock(fault_mutex_);
  if (checks_finished_ < checks_queued_) {
    const Gpu::Current current(device.gpu);
    if (device.gpu.driver.stream_query(stream()) != Result::success) return false;
  }
  checks_finished_ = checks_queued_;
  *fault_ = {};
  return true;
}

}  // namespace kfuse::jit::cuda
