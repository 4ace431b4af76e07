#pragma once

// The stand-in's state: its devices, and the work that is queued on their streams.

#include "tests/stand_in/fault.hpp"
#include "tests/stand_in/grid.hpp"

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

// cuda.h leaves these for the driver to define. None is ever deleted, so a use after its end shows.
// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st {
  struct Work {
    std::function<void()> action;
    CUstream after = nullptr;  ///< It waits until this has done `after_count` pieces of work.
    std::size_t after_count = 0;
  };

  CUcontext context = nullptr;
  std::deque<Work> queued;
  std::size_t done = 0;
  bool destroyed = false;
  bool blocking = false;  ///< It is implicitly ordered with the default stream.
  CUgraph capture = nullptr;
  CUcontext green = nullptr;  ///< What the host is told is its context, if that is a green one.
};

struct CUgraphNode_st {
  CUgraph graph = nullptr;
  std::size_t place = 0;
  CUfunction function = nullptr;  ///< Null for a child graph.
};

/// A graph, or an executable one. Each stream of its capture has a lane, whose work never runs: a
/// launch runs copies. One that was built node by node has a chain of kernels instead.
struct CUgraph_st {
  CUstream origin = nullptr;
  std::thread::id thread;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  cuuint64_t id = 0;
  bool invalidated = false;
  std::map<CUstream, CUstream> lanes;
  std::vector<std::shared_ptr<void>> user_objects;
  std::vector<std::function<void()>> chain = {};
  CUgraph source = nullptr;  ///< Of an executable one.
  bool destroyed = false;
};

struct CUctx_st {
  int device = 0;
  int references = 0;
  CUstream_st default_stream;
  std::vector<CUstream> streams;  ///< With the default one.
  std::int64_t modules = 0;
  std::int64_t others = 0;                       ///< Events and pools.
  std::optional<kfuse::stand_in::Fault> broken;  ///< By a kernel, until the context is released.
};

struct CUevent_st {
  CUcontext context = nullptr;
  bool timed = false;
  CUstream stream = nullptr;
  std::size_t count = 0;
  std::chrono::steady_clock::time_point time;
  bool destroyed = false;
  CUgraph capture = nullptr;  ///< That it was last recorded in. Its stream is then a lane.
};

struct CUmod_st {
  CUcontext context = nullptr;
  const kfuse::stand_in::LoadedKernel* kernel = nullptr;
  bool destroyed = false;
};

struct CUmemPoolHandle_st {
  CUcontext context = nullptr;
  std::uint64_t threshold = 0;
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  bool destroyed = false;
};
// NOLINTEND(readability-identifier-naming)

namespace kfuse::stand_in {

/// It has no destructor, so that it can still be used while the process exits.
class ContextStack {
 public:
  void push(CUcontext context) { contexts_.at(depth_++) = context; }
  void pop() { --depth_; }
  [[nodiscard]] CUcontext top() const { return depth_ > 0 ? contexts_[depth_ - 1] : nullptr; }

 private:
  std::array<CUcontext, 16> contexts_{};
  std::size_t depth_ = 0;
};

class Machine final : public Controls {
 public:
  static Machine& get();

  /// Runs one call of the API under the lock, and turns a Fault into its result.
  CUresult call(const char* function, const std::function<CUresult()>& body);

  /// Throws unless this thread has one.
  CUcontext current();
  /// A handle that must be live and of the current context.
  template <class Handle>
  Handle own(Handle handle) {
    require(handle != nullptr && !handle->destroyed, CUDA_ERROR_INVALID_HANDLE,
            "a handle was used after it was destroyed");
    require(handle->context == current(), CUDA_ERROR_INVALID_HANDLE,
            "a handle is not of the current context");
    return handle;
  }
  /// Throws for the default one while a blocking stream is capturing.
  CUstream stream(CUstream handle);
  /// The same, for a call that cannot be captured.
  CUstream uncaptured(CUstream handle);
  /// Spoils the captures that are going on, and throws, unless `holds`.
  void require_in_capture(bool holds, CUresult result, const char* complaint);
  [[nodiscard]] bool bars_default_stream();

  /// During a capture, this adds it to the graph.
  void enqueue(CUstream stream, CUstream_st::Work work);
  /// Runs a stream's work until it has done `count` pieces, and no other that this does not need.
  void run_until(CUstream stream, std::size_t count);
  /// Returns what a synchronising call does.
  CUresult finish(CUstream stream);
  CUresult status(CUcontext context);

  std::vector<std::string> take_faults() override;
  Traffic traffic(const void* address) override;
  Census census() override;
  void fail_next(const std::string& function, int result) override;
  void set_second_card(SecondCard card) override { second_card = card; }
  std::vector<std::int64_t> take_grids() override { return std::exchange(grids, {}); }
  std::int64_t take_peak_bytes() override { return std::exchange(peak_bytes, 0); }
  void make_green(void* stream) override;
  [[nodiscard]] bool only_counts(int device) const {
    return device == 1 && second_card == SecondCard::counting;
  }

  static thread_local ContextStack context_stack;
  static thread_local CUstreamCaptureMode capture_mode;
  std::array<CUctx_st, 2> contexts;
  std::deque<CUctx_st> green_contexts;
  std::deque<CUstream_st> streams;
  std::deque<CUgraph_st> graphs;
  std::deque<CUgraphNode_st> nodes;
  std::set<CUgraph> captures;  ///< That are going on.
  std::deque<CUevent_st> events;
  std::deque<CUmod_st> modules;
  std::deque<CUmemPoolHandle_st> pools;
  std::map<const Allocation*, CUmemoryPool> pool_of;
  Memory memory;
  Census counts;
  /// Whether a test has asked for this call to fail.
  bool take_failure(const std::string& function);

  bool initialised = false;
  SecondCard second_card = SecondCard::sm_75;
  std::vector<std::int64_t> grids;
  std::int64_t peak_bytes = 0;
  std::string last_complaint;

 private:
  Machine();
  void check_capture_mode(std::string_view function);

  std::mutex mutex_;
  std::vector<std::string> faults_;
  std::map<std::string, int, std::less<>> failing_;
};

/// Checks a kernel's launch, and gives the work that runs it.
std::function<void()> kernel_work(Machine& machine, const CUDA_KERNEL_NODE_PARAMS& launch);

/// A call of the API, whose body returns a result, or nothing for success.
CUresult call(const char* function, const auto& body) {
  Machine& machine = Machine::get();
  return machine.call(function, [&] {
    if constexpr (std::is_void_v<decltype(body(machine))>) {
      body(machine);
      return CUDA_SUCCESS;
    } else {
      return body(machine);
    }
  });
}

}  // namespace kfuse::stand_in
