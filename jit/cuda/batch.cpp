#include "jit/cuda/batch.hpp"

#include "jit/cuda/step_launch.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

constexpr std::string_view making_a_graph = "making a CUDA graph";

/// Calls `visit(module, words, parameters)` for each node that the launches take.
void for_each_node(std::span<Launch* const> loaded, const auto& visit) {
  for (Launch* launch : loaded) {
    static_cast<StepLaunch*>(launch)->at(0).for_each_phase(
        [&](const auto& module, BlockSearch::Choice choice, std::vector<std::int64_t>& words) {
          void* parameter = words.data();
          visit(module, words, module->node(choice, &parameter));
        });
  }
}

}  // namespace

void CudaBatch::build(std::span<Launch* const> loaded) {
  destroy();  // What a failure left.
  const Driver& driver = gpu_.driver;
  const Gpu::Relaxed relaxed(gpu_);
  driver.check(driver.graph_create(&graph_, 0), making_a_graph);
  for_each_node(loaded, [&](const auto& module, const auto& words, const auto& parameters) {
    const Handle* before = nodes_.empty() ? nullptr : &nodes_.back().handle;
    Handle node = nullptr;
    driver.check(
        driver.graph_add_kernel(&node, graph_, before, nodes_.empty() ? 0 : 1, &parameters),
        making_a_graph);
    nodes_.push_back({node, module, words});
  });
  Handle instance = nullptr;
  driver.check(driver.graph_instantiate(&instance, graph_, 0), making_a_graph);
  instance_ = instance;
}

void CudaBatch::update(std::span<Launch* const> loaded) {
  const Driver& driver = gpu_.driver;
  auto next = nodes_.begin();
  for_each_node(loaded, [&](const auto& /*module*/, const auto& words, const auto& parameters) {
    Node& node = *next++;
    if (node.words == words) return;
    driver.check(driver.instance_set_kernel(instance_, node.handle, &parameters),
                 "updating a CUDA graph");
    node.words = words;
  });
}

void CudaBatch::run(std::span<Launch* const> loaded) {
  const Gpu::Current current(gpu_);
  // cuBLASLt does not tell which kernels it launches, so they cannot be made into nodes.
  if (std::ranges::any_of(loaded, [](Launch* each) {
        return static_cast<StepLaunch*>(each)->recipe() != nullptr;
      })) {
    ir::IndexFault unused;
    for (Launch* launch : loaded) launch->run(unused);
    return;
  }
  instance_ == nullptr ? build(loaded) : update(loaded);
  queue_.will_need(nullptr);
  gpu_.driver.check(gpu_.driver.instance_launch(instance_, queue_.stream()),
                    "launching a CUDA graph");
  const auto checks = [](Launch* launch) {
    return static_cast<StepLaunch*>(launch)->at(0).has_checks();
  };
  if (std::ranges::any_of(loaded, checks)) queue_.note_checks();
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
