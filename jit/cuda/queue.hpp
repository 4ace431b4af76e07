#pragma once

#include "jit/cuda/device_state.hpp"

#include <atomic>
#include <mutex>

namespace kfuse::jit::cuda {

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(DeviceState& shared)
      : device(shared), stream_(device.streams.default_stream) {}
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() override;

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override;
  std::shared_ptr<Buffer> borrow(std::byte* data, const ir::Region& region) override;
  void copy_in(std::byte* destination, const void* source, std::size_t bytes) override;
  void copy_out(void* destination, const std::byte* source, std::size_t bytes) override;
  std::unique_ptr<Launch> make_launch() override;
  void run_in_any_order(std::span<Launch* const> loaded, ir::IndexFault& fault) override;
  std::unique_ptr<Pipeline> make_pipeline(std::span<Launch* const> loaded, std::vector<Link> links,
                                          const FindCode& find_code) override;
  void call_with_stream(const std::function<void(void*)>& function) override;
  std::shared_ptr<Stopwatch> start_stopwatch(const Clock& clock) override {
    return device.timing.start(stream(), clock);
  }

  [[nodiscard]] bool is_asynchronous() const override { return true; }
  [[nodiscard]] bool is_capturing() override { return graph() != nullptr; }
  /// A graph's nodes would not keep to a green context's SMs.
  [[nodiscard]] bool takes_batches() override { return !is_green_ && !is_capturing(); }
  std::unique_ptr<Batch> make_batch() override;
  void run_step(const std::function<void()>& step) override;
  void collect() noexcept override;
  void will_read(const std::shared_ptr<Buffer>& buffer) override { will(Use::read, buffer); }
  void will_write(const std::shared_ptr<Buffer>& buffer) override { will(Use::write, buffer); }
  void host_will_write(const ir::Region& region) override;
  void set_stream(void* stream) override;
  void wait() override;
  void drain() override;
  std::shared_ptr<const Failure> open_checks() override;
  bool has_captured_checks() override;
  ir::IndexFault fault(bool clear) override;
  bool try_clear_fault() override;

  [[nodiscard]] Handle stream() const { return stream_->handle; }
  /// Where kernels report a bad index: the host's memory, so that reading it takes no copy.
  std::byte* fault_address();
  /// Call after launching a kernel that may report there.
  void note_checks();
  /// Call before queueing work that needs the object. A graph that the work goes into will hold it.
  void will_need(const std::shared_ptr<const void>& object);
  /// Throws during a capture.
  void require_no_capture(std::string_view action, std::string_view remedy);

  DeviceState& device;

 private:
  /// What the stream is being captured into, or null.
  [[nodiscard]] Graph* graph();
  void will(Use use, const std::shared_ptr<Buffer>& buffer);
  void wait_for_stream();
  /// Hold `fault_mutex_`. Gives what has been found since it was last cleared.
  ir::IndexFault take_report(bool clear);

  SharedStream stream_;
  bool is_green_ = false;
  std::mutex fault_mutex_;
  std::shared_ptr<ir::IndexFault> report_;  // Graphs share it.
  std::shared_ptr<Checks> checks_;          // Of the kernels that write to that now.
  std::shared_ptr<const Failure> open_;     // The same, and shared by those who are queueing more.
  ir::IndexFault unreported_;
  std::atomic<std::byte*> fault_address_ = nullptr;
  std::atomic<std::uint64_t> checks_queued_ = 0;
  std::uint64_t checks_finished_ = 0;
};

}  // namespace kfuse::jit::cuda
