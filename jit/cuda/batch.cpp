#include "jit/cuda/batch.hpp"

#include "jit/cuda/pipeline.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

constexpr std::string_view making_a_graph = "making a CUDA graph";

}  // namespace

void CudaBatch::take_node(const std::shared_ptr<const Module>& module,
                          std::span<const std::int64_t> words, const auto& add,
                          const auto& update) {
  if (instance_ == nullptr) {
    Handle node = nullptr;
    const Result result =
        nodes_.empty() ? add(&node, nullptr, 0U) : add(&node, &nodes_.back().handle, 1U);
    gpu_.driver.check(result, making_a_graph);
    return nodes_.push_back({node, module, {words.begin(), words.end()}});
  }
  is_stale_ = is_stale_ || next_ == nodes_.size() || nodes_[next_].module != module;
  if (is_stale_) return;
  Node& node = nodes_[next_++];
  if (std::ranges::equal(node.words, words)) return;
  const Result result = update(node.handle);
  // The library may have chosen other kernels for the new addresses.
  is_stale_ = result == Result::invalid_value || result == Result::update_failure;
  if (!is_stale_) gpu_.driver.check(result, "updating a CUDA graph");
  node.words.assign(words.begin(), words.end());
}

void CudaBatch::launch(const std::shared_ptr<const Module>& module, BlockSearch::Choice choice,
                       std::vector<std::int64_t>& words, bool has_checks) {
  const Driver& driver = gpu_.driver;
  void* parameter = words.data();
  const KernelNodeParameters parameters = module->node(choice, &parameter);
  has_checks_ |= has_checks;
  take_node(
      module, words,
      [&](Handle* node, const Handle* before, std::size_t count) {
        return driver.graph_add_kernel(node, graph_, before, count, &parameters);
      },
      [&](Handle node) { return driver.instance_set_kernel(instance_, node, &parameters); });
}

/// A library does not tell which kernels it launches, so each call is captured into a graph of its
/// own.
void CudaBatch::call(std::span<const std::int64_t> addresses,
                     const std::function<void(Handle)>& work) {
  const Driver& driver = gpu_.driver;
  const auto captured = [&] { return gpu_.capture(work); };
  take_node(
      nullptr, addresses,
      [&](Handle* node, const Handle* before, std::size_t count) {
        return driver.graph_add_child(node, graph_, before, count, captured().get());
      },
      [&](Handle node) { return driver.instance_set_child(instance_, node, captured().get()); });
}

void CudaBatch::emit(std::span<const Turn> turns, std::byte* scratch) {
  next_ = 0;
  is_stale_ = false;
  for (const auto& [loaded, pipeline] : turns) {
    pipeline ? static_cast<CudaPipeline&>(*pipeline).emit(scratch, *this)
             : StepLaunch::emit_in_any_order(loaded, scratch, *this);
  }
}

void CudaBatch::run(std::span<const Turn> turns) {
  const Driver& driver = gpu_.driver;
  const Gpu::Current current(gpu_);
  std::size_t bytes = 0;
  for (const auto& [loaded, pipeline] : turns) {
    if (pipeline) bytes = std::max(bytes, static_cast<CudaPipeline&>(*pipeline).scratch_bytes());
    for (const Launch* launch : loaded)
      bytes = std::max(bytes, static_cast<const StepLaunch*>(launch)->scratch_bytes());
  }
  const std::shared_ptr<Buffer> buffer = bytes > 0 ? queue_.allocate(bytes) : nullptr;
  std::byte* scratch = buffer ? buffer->data : nullptr;
  if (instance_ != nullptr) emit(turns, scratch);
  if (instance_ == nullptr || is_stale_ || next_ != nodes_.size()) {
    destroy();
    const Gpu::Relaxed relaxed(gpu_);
    driver.check(driver.graph_create(&graph_, 0), making_a_graph);
    emit(turns, scratch);
    Handle instance = nullptr;
    driver.check(driver.graph_instantiate(&instance, graph_, 0), making_a_graph);
    instance_ = instance;
  }
  queue_.will_need(nullptr);
  driver.check(driver.instance_launch(instance_, queue_.stream()), "launching a CUDA graph");
  if (has_checks_) queue_.note_checks();
}

/// The driver lets a launch that is queued finish.
void CudaBatch::destroy() noexcept {
  const Driver& driver = gpu_.driver;
  for (const auto& [handle, function] :
       {std::pair(&instance_, driver.instance_destroy), std::pair(&graph_, driver.graph_destroy)}) {
    if (*handle == nullptr) continue;
    gpu_.clean_up([&driver, destroy = function, object = std::exchange(*handle, nullptr)] {
      driver.check(destroy(object), "destroying a CUDA graph");
    });
  }
  nodes_.clear();
}

}  // namespace kfuse::jit::cuda
