#include "tests/stand_in/machine.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace kfuse::stand_in {
namespace {

constexpr std::size_t most_queued = 256;  // A real device does not wait for ever either.

const char* why_gone = nullptr;

}  // namespace

thread_local ContextStack Machine::context_stack;

Machine& Machine::get() {
  static auto* const machine = new Machine;
  return *machine;
}

Machine::Machine() {
  for (std::size_t i = 0; i < contexts.size(); ++i) {
    contexts[i].device = static_cast<int>(i);
    contexts[i].default_stream.context = &contexts[i];
    contexts[i].streams = {&contexts[i].default_stream};
  }
  std::atexit([] { why_gone = "after the driver had shut down"; });
  pthread_atfork(nullptr, nullptr, [] { why_gone = "in a forked child"; });
}

CUresult Machine::call(const char* function, const std::function<CUresult()>& body) {
  if (why_gone != nullptr) {
    std::fprintf(stderr, "%s was called %s\n", function, why_gone);
    _exit(1);
  }
  const std::lock_guard lock(mutex_);
  if (const auto found = failing_.find(function); found != failing_.end()) {
    last_complaint = "a test asked for it";
    return static_cast<CUresult>(failing_.extract(found).mapped());
  }
  try {
    const std::string_view name = function;
    require(initialised || name == "cuInit" || name == "cuGetErrorString",
            CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    return body();
  } catch (const Fault& fault) {
    last_complaint = fault.what();
    faults_.push_back(std::string(function) + ": " + fault.what());
    return fault.result;
  }
}

CUcontext Machine::current() {
  require(context_stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  require(context_stack.top()->references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED,
          "the context was released");
  return context_stack.top();
}

void Machine::enqueue(CUstream stream, CUstream_st::Work work) {
  stream->queued.push_back(std::move(work));
  if (stream->queued.size() > most_queued) run_until(stream, stream->done + most_queued / 2);
}

void Machine::run_until(CUstream stream, std::size_t count) {
  while (stream->done < count) {
    const CUstream_st::Work work = std::move(stream->queued.front());
    stream->queued.pop_front();
    if (work.after != nullptr) run_until(work.after, work.after_count);
    ++stream->done;
    if (!work.action || stream->context->broken) continue;
    try {
      const Memory::Mapped mapped(memory);
      work.action();
    } catch (const Fault& fault) {
      faults_.emplace_back(fault.what());
      stream->context->broken = fault;
    }
  }
}

CUresult Machine::finish(CUstream stream) {
  run_until(stream, stream->done + stream->queued.size());
  for (CUmemPoolHandle_st& pool : pools)
    pool.reserved = std::max(pool.used, std::min(pool.reserved, pool.threshold));
  return status(stream->context);
}

CUresult Machine::status(CUcontext context) {
  if (!context->broken) return CUDA_SUCCESS;
  last_complaint = context->broken->what();
  return context->broken->result;
}

std::vector<std::string> Machine::take_faults() {
  const std::lock_guard lock(mutex_);
  return std::exchange(faults_, {});
}

Traffic Machine::traffic(const void* address) {
  const std::lock_guard lock(mutex_);
  return memory.find(address)->traffic;
}

Census Machine::census() {
  const std::lock_guard lock(mutex_);
  Census census = counts;
  for (const CUctx_st& context : contexts) {
    census.modules += context.modules;
    census.allocations += memory.count(context.device);
    for (const CUstream_st* stream : context.streams) census.queued += std::ssize(stream->queued);
  }
  return census;
}

bool Machine::take_failure(const std::string& function) {
  const std::lock_guard lock(mutex_);
  return failing_.erase(function) > 0;
}

void Machine::fail_next(const std::string& function, int result) {
  const std::lock_guard lock(mutex_);
  failing_[function] = result;
}

}  // namespace kfuse::stand_in

kfuse::stand_in::Controls* kfuse_stand_in() { return &kfuse::stand_in::Machine::get(); }
