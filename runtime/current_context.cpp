#include "runtime/current_context.hpp"

#include <pthread.h>

#include <algorithm>
#include <ranges>

namespace kfuse {
namespace runtime {
namespace {

struct ThreadState {
  struct Own {
    std::uint64_t engine_id;
    std::weak_ptr<EngineState> engine;
    ContextState* context;
  };

  std::vector<Own> own;
  std::vector<ContextState*> scopes;
};

// Not an object with a destructor: the main thread's would run before those of the host's statics,
// which may still use tensors.
thread_local ThreadState* this_thread = nullptr;

void disown(ContextState& context) {
  std::unique_lock<std::mutex> lock(context.mutex);
  if (context.owners == 1 && context.purpose == Purpose::host_stream) {
    // The host may destroy its stream next, though tensors that were recorded here live on, and
    // another thread may be evaluating one.
    context.finished.wait(lock, [&] { return context.evaluations == 0; });
    context.queue->set_stream(nullptr);
  }
  --context.owners;
}

void end_thread(void* pointer) {
  const std::unique_ptr<ThreadState> state(static_cast<ThreadState*>(pointer));
  this_thread = nullptr;
  for (const ThreadState::Own& own : state->own) {
    if (const std::shared_ptr<EngineState> alive = own.engine.lock()) disown(*own.context);
  }
}

ThreadState& thread_state() {
  if (this_thread != nullptr) return *this_thread;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    if (pthread_key_create(&made, end_thread) != 0)
      throw Error(ErrorCode::out_of_memory, "no thread-specific key is left");
    return made;
  }();
  this_thread = new ThreadState;
  pthread_setspecific(key, this_thread);
  return *this_thread;
}

}  // namespace

ContextState& current_context(EngineState& engine) {
  for (ContextState* context : thread_state().scopes | std::views::reverse) {
    if (&context->engine == &engine) return *context;
  }
  return current_context(engine, engine.devices.options.device);
}

ContextState& current_context(EngineState& engine, Device device) {
  ThreadState& state = thread_state();
  for (ContextState* context : state.scopes | std::views::reverse) {
    if (&context->engine == &engine && context->device == device) return *context;
  }
  for (const ThreadState::Own& own : state.own) {
    if (own.engine_id == engine.id && own.context->device == device) return *own.context;
  }
  std::erase_if(state.own, [](const ThreadState::Own& own) { return own.engine.expired(); });
  state.own.push_back(
      {engine.id, engine.weak_from_this(), &engine.acquire_context(device, Purpose::ordinary)});
  return *state.own.back().context;
}

Context share_context(ContextState& context) {
  {
    const std::lock_guard lock(context.mutex);
    ++context.owners;
  }
  return Handles::context({&context, [engine = context.engine.shared_from_this()](
                                         ContextState* shared) { disown(*shared); }});
}

Context new_context(EngineState& engine, Device device, Purpose purpose, void* stream) {
  ContextState& context = engine.acquire_context(device, purpose, stream);
  const Context handle = share_context(context);
  disown(context);
  return handle;
}

}  // namespace runtime

Context::Scope::Scope(const Context& context) : state_(context.state_) {
  runtime::thread_state().scopes.push_back(state_.get());
}

Context::Scope::~Scope() {
  std::vector<runtime::ContextState*>& scopes = runtime::this_thread->scopes;
  const auto innermost = std::ranges::find(scopes.rbegin(), scopes.rend(), state_.get());
  if (innermost != scopes.rend()) scopes.erase(std::next(innermost).base());
}

void* Context::stream() const { return state_->stream; }
Device Context::device() const { return state_->device; }

std::int64_t Context::pending_ops() const {
  const std::lock_guard lock(state_->mutex);
  return state_->pending_count;
}

}  // namespace kfuse
