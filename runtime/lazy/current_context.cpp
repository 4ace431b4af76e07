#include "runtime/lazy/current_context.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <ranges>

namespace kfuse {
namespace runtime {
namespace {

/// What a Scope leaves with its thread. A coroutine may end the Scope on another, which only marks
/// this. The context may be gone from then on, so it is not read to tell whose it is.
struct Entered {
  std::shared_ptr<ContextState> owner;
  ContextState* context = nullptr;
  std::uint64_t engine_id = 0;
  std::atomic<bool> ended = false;

  [[nodiscard]] bool is_for(const EngineState& engine) const {
    return engine_id == engine.id && !ended.load(std::memory_order_acquire);
  }
};

struct ThreadState {
  struct Own {
    std::uint64_t engine_id;
    std::weak_ptr<EngineState> engine;
    ContextState* context;
  };

  std::vector<Own> own;
  std::vector<std::shared_ptr<Entered>> scopes;  ///< Those that have ended are used again.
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

ThreadState& thread_state(const EngineState& engine) {
  if (engine.interpreter_lock.update_scopes != nullptr) engine.interpreter_lock.update_scopes();
  return thread_state();
}

ContextState& context_on(ThreadState& state, EngineState& engine, Device device) {
  for (const std::shared_ptr<Entered>& scope : state.scopes | std::views::reverse) {
    if (scope->is_for(engine) && scope->context->device == device) return *scope->context;
  }
  for (const ThreadState::Own& own : state.own) {
    if (own.engine_id == engine.id && own.context->device == device) return *own.context;
  }
  std::erase_if(state.own, [](const ThreadState::Own& own) { return own.engine.expired(); });
  state.own.push_back(
      {engine.id, engine.weak_from_this(), &engine.acquire_context(device, Purpose::ordinary)});
  return *state.own.back().context;
}

std::shared_ptr<Entered> enter(const std::shared_ptr<ContextState>& context) {
  std::vector<std::shared_ptr<Entered>>& scopes = thread_state(context->engine).scopes;
  const auto spare =
      std::ranges::find_if(scopes, [](const auto& each) { return each->ended.load(); });
  if (spare == scopes.end()) {
    scopes.push_back(std::make_shared<Entered>());
  } else {
    std::rotate(spare, spare + 1, scopes.end());
  }
  Entered& scope = *scopes.back();
  scope.owner = context;
  scope.context = context.get();
  scope.engine_id = context->engine.id;
  scope.ended = false;
  return scopes.back();
}

}  // namespace

ContextState& current_context(EngineState& engine) {
  ThreadState& state = thread_state(engine);
  for (const std::shared_ptr<Entered>& scope : state.scopes | std::views::reverse) {
    if (scope->is_for(engine)) return *scope->context;
  }
  return context_on(state, engine, engine.devices.options.device);
}

ContextState& current_context(EngineState& engine, Device device) {
  return context_on(thread_state(engine), engine, device);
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

Context::Scope::Scope(const Context& context) : entered_(runtime::enter(context.state_)) {}

Context::Scope::~Scope() {
  auto& scope = *static_cast<runtime::Entered*>(entered_.get());
  const std::shared_ptr<runtime::ContextState> last = std::move(scope.owner);
  scope.ended.store(true, std::memory_order_release);
}

void* Context::stream() const { return state_->stream; }
Device Context::device() const { return state_->device; }

std::int64_t Context::pending_ops() const {
  const std::lock_guard lock(state_->mutex);
  return state_->pending_count;
}

}  // namespace kfuse
