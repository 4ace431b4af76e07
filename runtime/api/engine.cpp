#include "ir/infer.hpp"
#include "jit/cpu/backend.hpp"
#include "runtime/api/explain.hpp"
#include "runtime/inplace/assign.hpp"
#include "runtime/inplace/settle.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/record.hpp"
#include "runtime/lazy/targets.hpp"

namespace kfuse {
namespace {

using runtime::ContextState;
using runtime::EngineState;
using runtime::Handles;

std::shared_ptr<EngineState> make_state(const FusionConfig& config, EngineOptions options) {
  runtime::check_options(options);
  runtime::Environment environment = runtime::read_environment();
  if (options.threads == 0) options.threads = environment.threads;
  std::unique_ptr<jit::Backend> cpu = jit::cpu::make_backend(options);
  return std::make_shared<EngineState>(config, std::move(environment), std::move(options),
                                       std::move(cpu));
}

void settle_region(EngineState& engine, const ir::Region& region) {
  ir::RegionSet regions;
  regions.add(region, 0);
  regions.sort();
  runtime::settle(engine, regions);
  for (const auto& [device, backend] : engine.devices.opened())
    runtime::current_context(engine, device).queue->host_will_write(region);
}

}  // namespace

Engine::Engine(const FusionConfig& config, EngineOptions options)
    : state_(make_state(config, std::move(options))) {}

void detail::set_interpreter_lock(const Engine& engine, InterpreterLock lock) {
  Handles::state(engine).interpreter_lock = lock;
}

std::shared_ptr<EngineState> detail::state_of(const Engine& engine) {
  return Handles::state(engine).shared_from_this();
}
Engine detail::engine_of(std::shared_ptr<EngineState> state) {
  return Handles::engine(std::move(state));
}

Engine detail::engine_of(const Context& context) {
  return Handles::engine(Handles::state(context).engine.shared_from_this());
}

void Engine::eval(std::span<const Tensor> tensors) const {
  runtime::for_each_context(
      *state_, "eval", tensors,
      [&](ContextState& context, std::span<const runtime::Target> targets) {
        runtime::evaluate_for(runtime::current_context(*state_, context.device), context, targets);
      });
}

void Engine::eval_into(Tensor& destination, Tensor value) const {
  const Assignment assignment(destination, std::move(value));
  eval_into(std::span(&assignment, 1));
}

void Engine::eval_into(Tensor&& destination, Tensor value) const {
  Tensor consumed = std::move(destination);
  eval_into(consumed, std::move(value));
}

void Engine::settle(const void* data, std::size_t bytes) const {
  ir::check_shape("settle", {bytes}, DType::uint8);
  settle_region(*state_,
                {{bytes}, DType::uint8, {static_cast<std::byte*>(const_cast<void*>(data)), {1}}});
}

void Engine::settle(const Tensor& borrowed) const {
  const runtime::Node& node = Handles::node("settle", borrowed, *state_);
  if (!node.in_memory()) {
    ir::fail(ErrorCode::invalid_argument,
             "settle: the tensor of shape {} is a lazy result, not borrowed memory",
             node.operation.shape);
  }
  settle_region(*state_, node.region());
}

void Engine::synchronize() const {
  std::vector<ContextState*> contexts;
  for (const auto& [device, backend] : state_->devices.opened()) {
    contexts.push_back(&runtime::current_context(*state_, device));
    runtime::run_pending(*contexts.back(), 0);
  }
  for (ContextState* context : contexts) context->queue->wait();
  state_->instruments.poll();
  state_->instruments.follow_up();
  for (ContextState* context : contexts) runtime::raise_index_fault(*context);
}

std::string Engine::explain(std::span<const Tensor> tensors) const {
  return runtime::explain(*state_, tensors, runtime::to_text);
}
std::string Engine::explain_dot(std::span<const Tensor> tensors) const {
  return runtime::explain(*state_, tensors, runtime::to_dot);
}
std::string Engine::explain(std::span<const Assignment> assignments) const {
  return runtime::explain(*state_, assignments, runtime::to_text);
}
std::string Engine::explain_dot(std::span<const Assignment> assignments) const {
  return runtime::explain(*state_, assignments, runtime::to_dot);
}

FusionConfig Engine::config() const { return state_->config(); }
void Engine::set_config(const FusionConfig& config) const { state_->set_config(config); }

FusionStatsSnapshot Engine::stats() const {
  FusionStatsSnapshot snapshot = state_->stats.snapshot();
  const cache::Usage usage = state_->kernels.usage();
  snapshot.cache_entries = usage.entries;
  snapshot.cache_bytes = usage.bytes + state_->executables.usage().bytes;
  for (const auto& [device, backend] : state_->devices.opened())
    snapshot.pool_bytes += backend->pool_bytes();
  return snapshot;
}

void Engine::reset_stats() const { state_->stats.reset(); }
void Engine::trim() const {
  for (const auto& [device, backend] : state_->devices.opened()) backend->trim();
}

Context Engine::context() const {
  return runtime::share_context(runtime::current_context(*state_));
}

Context Engine::context(Device device) const {
  return runtime::share_context(runtime::current_context(*state_, device));
}

Context Engine::make_context() const { return make_context(context().device()); }

Context Engine::make_context(Device device, void* stream) const {
  using runtime::Purpose;
  return runtime::new_context(*state_, device,
                              stream != nullptr ? Purpose::host_stream : Purpose::ordinary, stream);
}

}  // namespace kfuse
