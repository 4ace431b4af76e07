#pragma once

#include "jit/cuda/memory.hpp"
#include "jit/cuda/target.hpp"

#include <atomic>
#include <mutex>

namespace kfuse::jit::cuda {

/// What the queues of one device share.
struct DeviceState {
  DeviceState(const Driver& driver, int index, const EngineOptions& options,
              const std::filesystem::path& nvrtc);

  Gpu gpu;
  const Target target;
  Streams streams;
  Memory memory;
  std::atomic<double> copy_bytes_per_second = 0;  ///< 0 until it has been measured.
};

class CudaQueue final : public Queue {
 public:
  CudaQueue(DeviceState& shared, Stream& stream) : device(shared), stream_(stream) {}
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() override;

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override;
  std::shared_ptr<Buffer> borrow(std::byte* data, std::size_t bytes, DType dtype) override;
  void copy_from_host(std::byte* destination, const void* source, std::size_t bytes) override;
  void copy_to_host(void* destination, const std::byte* source, std::size_t bytes) override;
  std::unique_ptr<Launch> make_launch() override;
  void call_with_stream(const std::function<void(void*)>& function) override;

  [[nodiscard]] bool is_asynchronous() const override { return true; }
  void will_read(Buffer& buffer) override;
  void will_write(Buffer& buffer) override;
  void host_will_write() override;
  void set_stream(void* stream) override;
  void wait() override;
  ir::IndexFault take_fault() override;

  [[nodiscard]] Handle stream() const { return stream_.handle; }
  /// Where kernels report a bad index: the host's memory, so that reading it takes no copy.
  std::byte* fault_address();
  /// Call after launching a kernel that may report there.
  void note_checks() { unchecked_ = true; }

  DeviceState& device;

 private:
  Stream& stream_;
  std::mutex fault_mutex_;
  ir::IndexFault* fault_ = nullptr;
  std::atomic<std::byte*> fault_address_ = nullptr;
  std::atomic<bool> unchecked_ = false;
};

}  // namespace kfuse::jit::cuda
