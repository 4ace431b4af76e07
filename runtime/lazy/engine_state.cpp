#include "runtime/lazy/engine_state.hpp"

#include "ir/fail.hpp"

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> engines_made = 0;

}  // namespace

EngineState::EngineState(const FusionConfig& config, Environment variables, EngineOptions options,
                         std::unique_ptr<jit::Backend> cpu)
    : Services(config, std::move(variables), std::move(options), std::move(cpu)),
      id(++engines_made) {}

EngineState::~EngineState() {
  executables.clear();  // Their launches are of the contexts' queues.
  for (ContextState* context = first_context(); context != nullptr;)
    delete std::exchange(context, context->next);
}

ContextState& EngineState::acquire_context(Device device, Purpose purpose, void* stream) {
  const bool on_host_stream = purpose == Purpose::host_stream;
  if (on_host_stream && device.kind == Device::Kind::cpu)
    ir::fail(ErrorCode::invalid_argument,
             "make_context: the CPU has no streams, and one was given");
  for (ContextState* context = first_context(); context != nullptr; context = context->next) {
    if (context->device != device || context->purpose != purpose) continue;
    const std::lock_guard lock(context->mutex);
    if (context->owners > 0 || context->pending_count > 0 || context->evaluations > 0) continue;
    // Rather than wait here to learn whether the last owner left a fault, take another context.
    if (!context->queue->try_clear_fault()) continue;
    if (on_host_stream) context->queue->set_stream(stream);
    context->owners = 1;
    context->stream = stream;
    context->fault = {};
    activate(*context);
    return *context;
  }
  auto made = std::make_unique<ContextState>(*this, context_count_++, device, purpose);
  if (on_host_stream) made->queue->set_stream(stream);
  ContextState* context = made.release();
  context->owners = 1;
  context->stream = stream;
  context->next = first_context();
  while (!contexts_.compare_exchange_weak(context->next, context)) {
  }
  const std::lock_guard lock(context->mutex);
  activate(*context);
  return *context;
}

void EngineState::activate(ContextState& context) noexcept {
  if (std::exchange(context.is_active, true) || context.purpose == Purpose::capture ||
      context.purpose == Purpose::trace)
    return;
  ContextState* first = active_;
  do {
    context.next_active = first;
  } while (!active_.compare_exchange_weak(first, &context));
}

// One thread unlinks at a time, and never the first, where others may be adding.
void EngineState::retire_idle_contexts() {
  if (active_ == nullptr || is_retiring_.exchange(true)) return;
  ContextState* kept = active_;
  while (ContextState* context = kept->next_active) {
    const std::lock_guard lock(context->mutex);
    context->is_active = context->owners > 0 || !context->pending.empty() ||
                         !context->resting.empty() || !context->aliases.empty();
    if (context->is_active) {
      kept = context;
    } else {
      kept->next_active = context->next_active.load();
    }
  }
  is_retiring_ = false;
}

}  // namespace kfuse::runtime
