#include "ir/infer.hpp"
#include "jit/cpu/backend.hpp"
#include "runtime/evaluate.hpp"
#include "runtime/explain.hpp"
#include "runtime/record.hpp"
#include "runtime/settle.hpp"

#include <algorithm>

namespace kfuse {
namespace {

using runtime::ContextState;
using runtime::EngineState;
using runtime::Handles;

std::shared_ptr<EngineState> make_state(const FusionConfig& config, EngineOptions options) {
  const auto refuse = [](std::string_view problem) {
    ir::fail(ErrorCode::invalid_config, "EngineOptions: {}", problem);
  };
  if (options.threads < 0)
    refuse(fmt::format("threads is {}, and must be 0 or more", options.threads));
  if (options.parallel_for.run && options.parallel_for.threads < 1) {
    refuse(fmt::format("parallel_for.threads is {}, and must be at least 1",
                       options.parallel_for.threads));
  }
  if (!options.parallel_for.run && options.parallel_for.threads != 0)
    refuse("parallel_for has threads but no run function");
  if (!options.allocator.allocate != !options.allocator.deallocate)
    refuse("allocator needs both allocate and deallocate");
  runtime::Environment environment = runtime::read_environment();
  if (options.threads == 0) options.threads = environment.threads;
  return std::make_shared<EngineState>(config, std::move(environment),
                                       jit::cpu::make_backend(std::move(options)));
}

/// Calls `visit(context, targets)` for each context that has some of the tensors still to evaluate.
void for_each_context(const EngineState& engine, std::string_view op,
                      std::span<const Tensor> tensors, const auto& visit) {
  // A few targets, which is the usual case, need no allocation.
  std::array<runtime::Target, 8> few{};
  std::vector<runtime::Target> many(tensors.size() > few.size() ? tensors.size() : 0);
  std::span<runtime::Target> rest =
      many.empty() ? std::span(few).first(tensors.size()) : std::span(many);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    rest[i] = {&Handles::node(op, tensors[i], engine)};
  const auto is_lazy = [](const runtime::Target& target) { return !target.node->in_memory(); };
  rest = {rest.begin(), std::partition(rest.begin(), rest.end(), is_lazy)};
  while (!rest.empty()) {
    ContextState* context = rest.front().node->context;
    const auto others = std::partition(rest.begin(), rest.end(), [&](const runtime::Target& t) {
      return t.node->context == context;
    });
    visit(*context, std::span<const runtime::Target>(rest.begin(), others));
    rest = {others, rest.end()};
  }
}

std::string explain_as(EngineState& engine, std::span<const Tensor> tensors,
                       std::string (*format)(const runtime::Report&)) {
  std::string text;
  const auto describe = [&](runtime::Snapshot snapshot) {
    const fusion::Plan plan = fusion::make_plan(snapshot.graph.structure, engine.config());
    text += format(runtime::make_report(*engine.backend, std::move(snapshot), plan));
  };
  for_each_context(engine, "explain", tensors,
                   [&](ContextState& context, std::span<const runtime::Target> targets) {
                     runtime::Subgraph subgraph;
                     std::unique_lock lock(context.mutex);
                     runtime::extract_when_free(context, lock, subgraph, targets, false);
                     runtime::Snapshot snapshot = runtime::snapshot(subgraph);
                     lock.unlock();
                     describe(std::move(snapshot));
                   });
  if (text.empty()) describe({});
  return text;
}

void settle_region(EngineState& engine, const ir::Region& region) {
  ir::RegionSet regions;
  regions.add(region, 0);
  regions.sort();
  runtime::settle(engine, regions);
}

}  // namespace

Engine::Engine(const FusionConfig& config, EngineOptions options)
    : state_(make_state(config, std::move(options))) {}

void Engine::eval(std::span<const Tensor> tensors) const {
  for_each_context(*state_, "eval", tensors,
                   [&](ContextState& context, std::span<const runtime::Target> targets) {
                     runtime::evaluate_for(runtime::current_context(*state_), context, targets);
                   });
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
  ContextState& context = runtime::current_context(*state_);
  runtime::run_pending(context, 0);
  runtime::raise_index_fault(context);
}

std::string Engine::explain(std::span<const Tensor> tensors) const {
  return explain_as(*state_, tensors, runtime::to_text);
}
std::string Engine::explain_dot(std::span<const Tensor> tensors) const {
  return explain_as(*state_, tensors, runtime::to_dot);
}

FusionConfig Engine::config() const { return state_->config(); }
void Engine::set_config(const FusionConfig& config) const { state_->set_config(config); }

FusionStatsSnapshot Engine::stats() const {
  FusionStatsSnapshot snapshot = state_->stats.snapshot();
  const cache::Usage usage = state_->kernels.usage();
  snapshot.cache_entries = usage.entries;
  snapshot.cache_bytes = usage.bytes;
  snapshot.pool_bytes = state_->backend->pool_bytes();
  return snapshot;
}

void Engine::reset_stats() const { state_->stats.reset(); }
void Engine::trim() const { state_->backend->trim(); }

Context Engine::context() const {
  return Context(runtime::share_context(runtime::current_context(*state_)));
}

Context Engine::make_context() const {
  ContextState& context = state_->acquire_context();
  Context handle(runtime::share_context(context));
  runtime::disown(context);
  return handle;
}

}  // namespace kfuse
