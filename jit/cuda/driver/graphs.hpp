#pragma once

// The host may capture a stream's work into a CUDA graph. That work does not run then, but each
// time the host launches the graph, which kfuse does not see. So all that it refers to is held
// until the driver says that the graph is gone.

#include "jit/cuda/driver/gpu.hpp"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

namespace kfuse::jit::cuda {

struct CaptureState {
  enum class Kind : std::uint8_t {
    none,
    active,
    spoiled,  ///< A call has failed in it, and the host has yet to end it.
    barred,   ///< The default stream, while one that is implicitly ordered with it is capturing.
  };

  Kind kind = Kind::none;
  std::uint64_t id = 0;
  Handle graph = nullptr;

  /// Whether a call on the stream would be something else than plain work.
  explicit operator bool() const { return kind != Kind::none; }
};

/// The context must be current.
CaptureState capture_state(const Gpu& gpu, Handle stream);

/// Throws, and leaves the capture as it was.
[[noreturn]] void refuse_in_capture(std::string_view action, std::string_view remedy);

/// What one graph refers to. Thread-safe.
class Graph {
 public:
  void hold(std::shared_ptr<const void> object);

  /// Holds memory that was allocated for this graph, and remembers it for `find_unused`.
  void hold_allocation(const std::shared_ptr<void>& buffer);
  /// One of the latest allocations that only this holds, and that `fits`. Its contents are then of
  /// use only to the work that has been captured, so later work of the same stream may have it.
  [[nodiscard]] std::shared_ptr<void> find_unused(const std::function<bool(const void*)>& fits);

  /// Notes how far a stream has come, since kfuse is about to let go of it.
  void note_end_of(Gpu& gpu, Handle stream);
  /// Puts a stream of this capture after all those.
  void follow_ends(Handle stream);

 private:
  std::mutex mutex_;
  std::unordered_set<std::shared_ptr<const void>> held_;
  std::vector<std::weak_ptr<void>> allocations_;  // The latest last.
  std::map<Handle, Event> ends_;
};

/// One device's graphs that have work of kfuse's. Thread-safe.
class Graphs {
 public:
  explicit Graphs(Gpu& gpu) : gpu_(gpu) {}

  /// For an active capture. It lasts at least until that ends. The context must be current.
  Graph& of(const CaptureState& capture);
  /// Lets go of what those that are gone held, which may call the host. It makes no call if none
  /// is.
  void collect() noexcept;
  /// For closing the device, when no other thread has it.
  void clear() noexcept;
  [[nodiscard]] bool empty();

 private:
  /// A thread of the driver's sets it, perhaps after the device has been closed.
  using Flag = std::shared_ptr<std::atomic<bool>>;
  struct Entry {
    Graph graph;
    Flag gone = std::make_shared<std::atomic<bool>>();
  };

  Gpu& gpu_;
  std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
  Flag any_gone_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace kfuse::jit::cuda
