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
  return *context;
}

}  // namespace kfuse::runtime
