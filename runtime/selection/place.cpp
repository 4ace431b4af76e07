#include "runtime/selection/place.hpp"

#include "ir/fail.hpp"
#include "jit/host_call.hpp"

#include <chrono>

namespace kfuse::runtime {

experimental::MemoryUse MemoryGauge::read() {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration lifetime = std::chrono::milliseconds(100);
  if (const std::int64_t now = Clock::now().time_since_epoch().count(); now > good_until_) {
    const jit::MemoryFigures figures = backend_.memory();
    free_bytes_ = figures.free_bytes + static_cast<std::int64_t>(backend_.pool_bytes());
    total_bytes_ = figures.total_bytes;
    good_until_ = now + lifetime.count();
  }
  return {free_bytes_, total_bytes_};
}

experimental::MemoryUse Place::memory() const {
  if (!executor || !executor->memory) return gauge->read();
  const auto use = jit::call_host(ErrorCode::callback_failed, name, executor->memory);
  if (use.total_bytes <= 0 || use.free_bytes < 0 || use.free_bytes > use.total_bytes) {
    ir::fail(ErrorCode::callback_failed,
             "{}: its memory function says that {} of {} bytes are free", name, use.free_bytes,
             use.total_bytes);
  }
  return use;
}

}  // namespace kfuse::runtime
