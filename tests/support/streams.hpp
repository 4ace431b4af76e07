#pragma once

// A host's streams and graphs.

#include "tests/support/support.hpp"

#include <map>
#include <optional>

namespace kfuse::test {

/// A context on a stream of the host's, which is destroyed straight after it.
class OnAStream {
 public:
  explicit OnAStream(const Engine& engine, bool blocking = false)
      : stream(host.make_stream(blocking)), context_(engine.make_context(Device::cuda(), stream)) {}
  OnAStream(const OnAStream&) = delete;
  OnAStream& operator=(const OnAStream&) = delete;
  ~OnAStream() {
    context_.reset();
    host.destroy_stream(stream);
  }

  auto operator()(const auto& work) const {
    const Context::Scope scope(context_.value());  // NOLINT(bugprone-unchecked-optional-access)
    return work();
  }

  CudaHost host;
  void* stream;

 private:
  std::optional<Context> context_;
};

/// What `work` queues on a stream, captured in CUDA's default mode, which is the strictest.
class HostGraph {
 public:
  HostGraph(void* stream, const std::function<void()>& work) : stream_(stream) {
    host_.call("cuStreamBeginCapture_v2", stream, 0);
    EXPECT_NO_THROW(work());
    void* graph = nullptr;
    host_.call("cuStreamEndCapture", stream, &graph);
    host_.call("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
    host_.call("cuGraphDestroy", graph);
  }
  HostGraph(const OnAStream& on, const std::function<void()>& work)
      : HostGraph(on.stream, [&] { on(work); }) {}
  HostGraph(const HostGraph&) = delete;
  HostGraph& operator=(const HostGraph&) = delete;
  ~HostGraph() { EXPECT_NO_THROW(host_.call("cuGraphExecDestroy", executable_)); }

  void launch() const { host_.call("cuGraphLaunch", executable_, stream_); }

 private:
  CudaHost host_;
  void* stream_;
  void* executable_ = nullptr;
};

/// A host's caching allocator: it calls the driver only for a size that it has no block of.
class CachingAllocator {
 public:
  CachingAllocator() = default;
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;
  ~CachingAllocator() {
    for (const auto& [bytes, memory] : idle) EXPECT_NO_THROW(host_.free(memory));
  }

  [[nodiscard]] EngineOptions options() {
    const auto allocate = [this](std::size_t bytes, std::size_t, int, void*) {
      const auto block = idle.extract(bytes);
      return block.empty() ? host_.allocate(bytes) : block.mapped();
    };
    const auto deallocate = [this](void* memory, std::size_t bytes, int, void*) {
      idle.emplace(bytes, memory);
    };
    return {.cuda = {.allocator = {allocate, deallocate}}};
  }

  std::multimap<std::size_t, void*> idle;

 private:
  CudaHost host_;
};

inline Tensor evaluated(const Engine& engine, Tensor tensor) {
  engine.eval(tensor);
  return tensor;
}

}  // namespace kfuse::test
