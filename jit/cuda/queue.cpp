#include "jit/cuda/queue.hpp"

#include "jit/cuda/batch.hpp"
#include "jit/cuda/pipeline.hpp"

#include <new>
#include <utility>

namespace kfuse::jit::cuda {
namespace {

constexpr unsigned mapped_to_the_device = 2;
constexpr std::string_view read_later = "Do that once the graph has run.";

/// What `run_step` has found out, for the calls inside it.
struct OpenStep {
  const CudaQueue* queue = nullptr;
  Graph* graph = nullptr;
};
thread_local OpenStep open_step;

}  // namespace

CudaQueue::~CudaQueue() {
  if (checks_ && Driver::is_usable()) checks_->close();
}

Graph* CudaQueue::graph() {
  if (open_step.queue == this) return open_step.graph;
  // The default stream cannot be captured.
  if (stream() == nullptr || !Driver::is_usable()) return nullptr;
  const Gpu::Current current(device.gpu);
  const CaptureState capture = capture_state(device.gpu, stream());
  stream_->was_capturing = static_cast<bool>(capture);
  if (capture.kind == CaptureState::Kind::spoiled) {
    ir::fail(ErrorCode::device_failed,
             "the stream's capture into a CUDA graph has failed. End it, and capture again.");
  }
  return capture.kind == CaptureState::Kind::active ? &device.graphs.of(capture) : nullptr;
}

void CudaQueue::run_step(const std::function<void()>& step) {
  const Gpu::Current current(device.gpu);
  const auto restore = [outer = std::exchange(open_step, {this, graph()})](OpenStep* own) {
    *own = outer;
  };
  const std::unique_ptr<OpenStep, decltype(restore)> open(&open_step, restore);
  step();
}

void CudaQueue::require_no_capture(std::string_view action, std::string_view remedy) {
  if (is_capturing()) refuse_in_capture(action, remedy);
}

void CudaQueue::will_need(const std::shared_ptr<const void>& object) {
  if (Graph* capturing = graph()) return capturing->hold(object);
  stream_->has_work.store(true, std::memory_order_relaxed);
}

void CudaQueue::collect() noexcept {
  device.graphs.collect();
  device.exports.collect_if_many(stream_);
}

std::shared_ptr<Buffer> CudaQueue::allocate(std::size_t bytes) {
  if (Graph* capturing = graph()) return device.memory.allocate(bytes, stream_, *capturing);
  return device.memory.allocate(bytes, stream_);
}

std::shared_ptr<Buffer> CudaQueue::borrow(std::byte* data, const ir::Region& region) {
  return device.memory.borrow(data, region, stream_);
}

void CudaQueue::copy_in(std::byte* destination, const void* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Relaxed relaxed(device.gpu);
  require_no_capture("Copying values to a GPU", "Make the tensor before the capture begins.");
  driver.check(driver.copy_in(destination, source, bytes, stream()), "copying to the GPU");
  wait_for_stream();
}

void CudaQueue::copy_out(void* destination, const std::byte* source, std::size_t bytes) {
  const Driver& driver = device.gpu.driver;
  const Gpu::Relaxed relaxed(device.gpu);
  require_no_capture("Reading a tensor's values", read_later);
  driver.check(driver.copy_out(destination, source, bytes, stream()), "copying from the GPU");
  wait_for_stream();
}

std::unique_ptr<Launch> CudaQueue::make_launch() { return std::make_unique<StepLaunch>(*this); }

void CudaQueue::run_in_any_order(std::span<Launch* const> loaded, ir::IndexFault& /*fault*/) {
  StreamSink sink(*this);
  StepLaunch::emit_in_any_order(loaded, nullptr, sink);
}

std::unique_ptr<Pipeline> CudaQueue::make_pipeline(std::span<Launch* const> loaded,
                                                   std::vector<Link> links,
                                                   const FindCode& find_code) {
  return std::make_unique<CudaPipeline>(*this, loaded, std::move(links), find_code);
}

std::unique_ptr<Batch> CudaQueue::make_batch() { return std::make_unique<CudaBatch>(*this); }

void CudaQueue::call_with_stream(const std::function<void(void*)>& function) {
  will_need(nullptr);
  device.gpu.lend_context([&] { function(stream()); });
}

void CudaQueue::will(Use use, const std::shared_ptr<Buffer>& buffer) {
  auto& on_device = static_cast<DeviceBuffer&>(*buffer);
  if (Graph* capturing = graph()) capturing->hold(buffer);
  device.streams.will(use, stream_, on_device.users);
  if (buffer->borrowed) device.streams.will(use, stream_, on_device.range);
}

void CudaQueue::host_will_write(const ir::Region& region) {
  if (Driver::is_usable())
    device.streams.will(Use::write, stream_, Range{region.begin, region.end});
}

void CudaQueue::set_stream(void* stream) {
  is_green_ = false;
  if (stream == nullptr) return device.streams.park(stream_);
  const Gpu& gpu = device.gpu;
  const Gpu::Relaxed relaxed(gpu);
  Handle context = nullptr;
  gpu.driver.check(gpu.driver.stream_context(stream, &context), "asking about the host's stream");
  // CU_STREAM_PER_THREAD, which names another stream on each thread.
  const bool per_thread = reinterpret_cast<std::uintptr_t>(stream) == 2;
  is_green_ = !per_thread && gpu.has_green_stream(stream);
  if (per_thread || (context != gpu.context() && !is_green_)) {
    ir::fail(ErrorCode::invalid_argument, "make_context: the stream {}",
             per_thread ? "is the per-thread one, and a context can be used from any thread"
                        : fmt::format("is not of cuda:{}'s primary context, or of a green one",
                                      gpu.index));
  }
  stream_ = device.streams.attach(stream);
}

void CudaQueue::wait_for_stream() {
  const std::uint64_t checks = checks_queued_;
  const Gpu::Relaxed relaxed(device.gpu);
  stream_->has_work = false;
  device.gpu.driver.check(device.gpu.driver.stream_wait(stream()), "waiting for its work");
  const std::lock_guard lock(fault_mutex_);
  checks_finished_ = std::max(checks_finished_, checks);
  if (checks_) take_report(false);
}

void CudaQueue::wait() {
  // A forked child can have queued nothing.
  if (!Driver::is_usable()) return;
  require_no_capture("Waiting for a GPU", read_later);
  collect();
  wait_for_stream();
  device.collect();
  device.memory.shrink();
  device.gpu.raise_deferred();
}

std::byte* CudaQueue::fault_address() {
  if (std::byte* address = fault_address_) return address;
  const std::lock_guard lock(fault_mutex_);
  const Driver& driver = device.gpu.driver;
  const Gpu::Relaxed relaxed(device.gpu);
  if (report_ == nullptr) {
    void* memory = nullptr;
    driver.check(driver.host_allocate(&memory, sizeof *report_, mapped_to_the_device),
                 "allocating");
    report_ = {
        new (memory) ir::IndexFault, [&shared = device](ir::IndexFault* fault) {
          shared.own_clean_ups.add(nullptr, [&gpu = shared.gpu, fault] {
            gpu.clean_up([&] { gpu.driver.check(gpu.driver.host_free(fault), "freeing memory"); });
          });
        }};
  }
  std::byte* address = nullptr;
  driver.check(driver.host_address(&address, report_.get(), 0), "allocating");
  return fault_address_ = address;
}

void CudaQueue::note_checks() {
  ++checks_queued_;
  if (Graph* capturing = graph()) capturing->hold(report_);
}

void CudaQueue::drain() {
  if (!is_capturing()) wait_for_stream();
}

std::shared_ptr<const Failure> CudaQueue::open_checks() {
  if (is_capturing()) return nullptr;
  fault_address();
  std::unique_lock lock(fault_mutex_);
  // What has failed already should not take the next kernels with it.
  if (report_->raised != 0) {
    lock.unlock();
    wait_for_stream();
    lock.lock();
    take_report(false);
  }
  if (!checks_) {
    checks_ = std::make_shared<Checks>(report_.get());
    open_ = std::make_shared<const Failure>(checks_);
  }
  return open_;
}

bool CudaQueue::has_captured_checks() {
  const std::lock_guard lock(fault_mutex_);
  return report_.use_count() > 1;
}

ir::IndexFault CudaQueue::take_report(bool clear) {
  ir::IndexFault found = *report_;
  if (open_.use_count() <= 1 && checks_finished_ >= checks_queued_) {
    found = checks_ ? checks_->close() : std::exchange(*report_, {});
    checks_ = nullptr;
    open_ = nullptr;
  }
  if (unreported_.raised == 0) unreported_ = found;
  return clear ? std::exchange(unreported_, {}) : unreported_;
}

ir::IndexFault CudaQueue::fault(bool clear) {
  if (checks_queued_ == 0 || !Driver::is_usable()) return {};
  std::unique_lock lock(fault_mutex_);
  // A graph may have been launched at any time.
  if (checks_finished_ < checks_queued_ || report_.use_count() > 1) {
    lock.unlock();
    if (is_capturing()) return {};
    wait_for_stream();
    lock.lock();
  }
  return take_report(clear);
}

bool CudaQueue::try_clear_fault() {
  if (checks_queued_ == 0 || !Driver::is_usable()) return true;
  const std::lock_guard lock(fault_mutex_);
  if (report_.use_count() > 1) return false;
  if (checks_finished_ < checks_queued_) {
    const Gpu::Relaxed relaxed(device.gpu);
    if (capture_state(device.gpu, stream()) ||
        device.gpu.driver.stream_query(stream()) != Result::success)
      return false;
  }
  checks_finished_ = checks_queued_;
  take_report(true);
  return true;
}

}  // namespace kfuse::jit::cuda
