#include "jit/cuda/memory/exports.hpp"

namespace kfuse::jit::cuda {

void Exports::add(std::shared_ptr<Buffer> buffer) {
  const std::lock_guard lock(mutex_);
  bytes_ += returned_.emplace_back(std::move(buffer))->bytes;
  ++count_;
}

void Exports::collect(const SharedStream& stream) noexcept {
  if (count_ == 0) return;
  std::vector<std::shared_ptr<Buffer>> ordered;
  gpu_.clean_up([&] {
    if (streams_.any_capturing(nullptr)) return;
    const std::lock_guard lock(mutex_);
    const Event everything(gpu_);
    everything.record_everywhere();
    everything.hold_back(stream->handle);
    for (const std::shared_ptr<Buffer>& buffer : returned_)
      streams_.will(Use::read, stream, static_cast<DeviceBuffer&>(*buffer).users);
    ordered.swap(returned_);
    bytes_ = count_ = 0;
  });
}

}  // namespace kfuse::jit::cuda
