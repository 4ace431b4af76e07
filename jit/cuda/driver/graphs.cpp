#include "jit/cuda/driver/graphs.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::jit::cuda {
namespace {

constexpr unsigned no_destructor_sync = 1;
constexpr std::size_t most_searched_allocations = 64;

}  // namespace

CaptureState capture_state(const Gpu& gpu, Handle stream) {
  CaptureState state;
  int status = 0;
  const Result result =
      gpu.driver.capture_info(stream, &status, &state.id, &state.graph, nullptr, nullptr);
  if (result == Result::implicit_capture) return {CaptureState::Kind::barred};
  gpu.driver.check(result, "asking whether a stream is being captured");
  state.kind = static_cast<CaptureState::Kind>(status);
  return state;
}

void refuse_in_capture(std::string_view action, std::string_view remedy) {
  ir::fail(ErrorCode::invalid_argument,
           "{} cannot be done while the stream is being captured into a CUDA graph. {}", action,
           remedy);
}

void Graph::hold(std::shared_ptr<const void> object) {
  const std::lock_guard lock(mutex_);
  held_.insert(std::move(object));
}

void Graph::hold_allocation(const std::shared_ptr<void>& buffer) {
  const std::lock_guard lock(mutex_);
  held_.insert(buffer);
  if (allocations_.size() == most_searched_allocations) allocations_.erase(allocations_.begin());
  allocations_.push_back(buffer);
}

std::shared_ptr<void> Graph::find_unused(const std::function<bool(const void*)>& fits) {
  const std::lock_guard lock(mutex_);
  for (auto each = allocations_.begin(); each != allocations_.end(); ++each) {
    if (each->use_count() != 1) continue;
    std::shared_ptr<void> buffer = each->lock();
    if (!fits(buffer.get())) continue;
    std::rotate(each, each + 1, allocations_.end());
    return buffer;
  }
  return nullptr;
}

void Graph::note_end_of(Gpu& gpu, Handle stream) {
  const std::lock_guard lock(mutex_);
  ends_.try_emplace(stream, gpu).first->second.record(stream);
}

void Graph::follow_ends(Handle stream) {
  const std::lock_guard lock(mutex_);
  for (const auto& [other, end] : ends_) {
    if (other != stream) end.hold_back(stream);
  }
}

Graph& Graphs::of(const CaptureState& capture) {
  const std::lock_guard lock(mutex_);
  const auto [place, added] = entries_.try_emplace(capture.id);
  if (!added) return place->second.graph;
  // The graph, its copies and their launches share this object, which goes with the last of them.
  using Flags = std::pair<Flag, Flag>;
  const auto raise_flags = [](void* pointer) {
    const std::unique_ptr<Flags> flags(static_cast<Flags*>(pointer));
    *flags->first = true;
    *flags->second = true;
  };
  const Driver& driver = gpu_.driver;
  try {
    auto flags = std::make_unique<Flags>(place->second.gone, any_gone_);
    Handle object = nullptr;
    driver.check(driver.object_create(&object, flags.get(), raise_flags, 1, no_destructor_sync),
                 "watching a graph");
    std::ignore = flags.release();
    const Result retained = driver.graph_retain(capture.graph, object, 1, 0);
    driver.check(driver.object_release(object, 1), "watching a graph");
    driver.check(retained, "watching a graph");
  } catch (...) {
    entries_.erase(place);
    throw;
  }
  return place->second.graph;
}

void Graphs::collect() noexcept {
  if (!*any_gone_ || !any_gone_->exchange(false)) return;
  std::map<std::uint64_t, Entry> gone;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; *entry->second.gone) gone.insert(entries_.extract(entry));
  }
}

void Graphs::clear() noexcept { entries_.clear(); }

bool Graphs::empty() {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

}  // namespace kfuse::jit::cuda
