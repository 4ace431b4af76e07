#pragma once

#include "jit/cuda/module.hpp"

namespace kfuse::jit::cuda {

/// Where launches go: to a stream, or into a graph.
class Sink {
 public:
  virtual void launch(const std::shared_ptr<const Module>& module, BlockSearch::Choice choice,
                      std::vector<std::int64_t>& words, bool has_checks) = 0;
  /// `work` queues a library's kernels, which use the addresses, on the stream that it is given.
  virtual void call(std::span<const std::int64_t> addresses,
                    const std::function<void(Handle)>& work) = 0;

 protected:
  ~Sink() = default;
};

/// A queue's stream, whose context is current while this lives.
class StreamSink final : public Sink {
 public:
  explicit StreamSink(CudaQueue& queue) : queue_(queue), current_(queue.device.gpu) {}

  void launch(const std::shared_ptr<const Module>& module, BlockSearch::Choice choice,
              std::vector<std::int64_t>& words, bool has_checks) override {
    queue_.will_need(module);
    module->launch(choice, queue_.stream(), words);
    if (has_checks) queue_.note_checks();
  }
  void call(std::span<const std::int64_t> /*addresses*/,
            const std::function<void(Handle)>& work) override {
    queue_.will_need(nullptr);
    work(queue_.stream());
  }

 private:
  CudaQueue& queue_;
  Gpu::Current current_;
};

/// Launches that lack only scratch memory. They leave nothing in it, so the next work can have it.
class Work {
 public:
  [[nodiscard]] virtual std::size_t scratch_bytes() const = 0;
  virtual void emit(std::byte* scratch, Sink& sink) = 0;

 protected:
  ~Work() = default;
};

}  // namespace kfuse::jit::cuda
