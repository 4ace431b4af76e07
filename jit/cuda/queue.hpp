#pragma once

#include "jit/cuda/memory.hpp"
#include "jit/cuda/target.hpp"
#include "jit/cuda/timing.hpp"

#include <atomic>
#include <mutex>

namespace kfuse::jit::cuda {

/// What the queues of one device share.
struct DeviceState {
  DeviceState(const Driver& driver, int index, const EngineOptions& options,
              const std::filesystem::path& nvrtc);

  /// Hold no lock, and be in no evaluation: this may call the host.
  void collect() noexcept {
    own_clean_ups.collect();
    releases.collect();
  }

  Gpu gpu;
  const Target target;
  Streams streams{gpu};
  Retirement own_clean_ups{gpu, streams};
  Retirement releases{gpu, streams};  ///< The host's callbacks, which an eviction must not run.
  Memory memory;
  Timing timing{gpu};
  std::atomic<double> copy_bytes_per_second = 0;  ///< 0 until it has been measured.
};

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
  void call_with_stream(const std::function<void(void*)>& function) override;
  std::shared_ptr<Stopwatch> start_stopwatch(const Clock& clock) override {
    return device.timing.start(stream(), clock);
  }

  [[nodiscard]] bool is_asynchronous() const override { return true; }
  void will_read(Buffer& buffer) override;
  void will_write(Buffer& buffer) override;
  void host_will_write(const ir::Region& region) override;
  void set_stream(void* stream) override;
  void wait() override;
  ir::IndexFault fault(bool clear) override;
  bool try_clear_fault() override;

  [[nodiscard]] Handle stream() const { return stream_->handle; }
  /// Where kernels report a bad index: the host's memory, so that reading it takes no copy.
  std::byte* fault_address();
  /// Call after launching a kernel that may report there.
  void note_checks() { ++checks_queued_; }

  DeviceState& device;

 private:
  void will(Use use, Buffer& buffer);
  void wait_for_stream();

  SharedStream stream_;
  std::mutex fault_mutex_;
  ir::IndexFault* fault_ = nullptr;
  std::atomic<std::byte*> fault_address_ = nullptr;
  std::atomic<std::uint64_t> checks_queued_ = 0;
  std::uint64_t checks_finished_ = 0;
};

}  // namespace kfuse::jit::cuda
