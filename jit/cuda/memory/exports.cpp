#include "jit/cuda/memory/exports.hpp"

namespace kfuse::jit::cuda {

void Exports::add(std::shared_ptr<Buffer> buffer) {
  const std::lock_guard lock(mutex_);
  returned_.push_back(std::move(buffer));
  any_ = true;
}

void Exports::collect(const SharedStream& stream) noexcept {
  if (!any_) return;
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
    any_ = false;
  });
}

}  // namespace kfuse::jit::cuda
