#include "tests/stand_in/machine.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace kfuse::stand_in {
namespace {

constexpr std::size_t most_queued = 256;  // A real device does not wait for ever either.

const char* why_gone = nullptr;

}  // namespace

thread_local ContextStack Machine::context_stack;
thread_local CUstreamCaptureMode Machine::capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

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
  ++counts.calls;
  if (const auto found = failing_.find(function); found != failing_.end()) {
    last_complaint = "a test asked for it";
    return static_cast<CUresult>(failing_.extract(found).mapped());
  }
  try {
    const std::string_view name = function;
    require(initialised || name == "cuInit" || name == "cuGetErrorString",
            CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    check_capture_mode(name);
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

void Machine::require_in_capture(bool holds, CUresult result, const char* complaint) {
  for (CUgraph capture : captures) capture->invalidated |= !holds;
  require(holds, result, complaint);
}

/// CUDA does not list the "potentially unsafe" calls, so this takes all that might be.
void Machine::check_capture_mode(std::string_view function) {
  constexpr std::array unsafe = {
      "cuMemAlloc", "cuMemFree",    "cuMemHostAlloc",     "cuMemPool",     "cuMemGetInfo",
      "cuModule",   "cuEventQuery", "cuEventSynchronize", "cuStreamQuery", "cuStreamSynchronize"};
  if (captures.empty() || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
      std::ranges::none_of(unsafe, [&](const char* start) { return function.starts_with(start); }))
    return;
  const auto forbids = [](CUgraph capture) {
    return capture->thread == std::this_thread::get_id()
               ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
               : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture_mode == capture->mode;
  };
  require_in_capture(std::ranges::none_of(captures, forbids), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "a call that may be unsafe was made during a capture");
}

bool Machine::bars_default_stream() {
  return !captures.empty() && std::ranges::any_of(current()->streams, [](CUstream each) {
    return each->blocking && each->capture != nullptr;
  });
}

CUstream Machine::stream(CUstream handle) {
  if (handle != nullptr) return own(handle);
  require_in_capture(!bars_default_stream(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                     "the default stream was used while a blocking one was capturing");
  return &current()->default_stream;
}

CUstream Machine::uncaptured(CUstream handle) {
  require_in_capture(stream(handle)->capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "a call that cannot be captured was made on a capturing stream");
  return stream(handle);
}

void Machine::enqueue(CUstream stream, CUstream_st::Work work) {
  if (CUgraph capture = stream->capture) {
    require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed");
    return capture->lanes.at(stream)->queued.push_back(std::move(work));
  }
  CUstream legacy = &stream->context->default_stream;
  for (CUstream other : stream->context->streams) {
    const bool implicit = stream == legacy ? other->blocking : stream->blocking && other == legacy;
    if (implicit && !other->queued.empty())
      stream->queued.push_back({nullptr, other, other->done + other->queued.size()});
  }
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

void Machine::make_green(void* stream) {
  auto* handle = static_cast<CUstream>(stream);
  handle->green = &green_contexts.emplace_back(handle->context->device, 1);
}

void Machine::fail_next(const std::string& function, int result) {
  const std::lock_guard lock(mutex_);
  failing_[function] = result;
}

}  // namespace kfuse::stand_in

kfuse::stand_in::Controls* kfuse_stand_in() { return &kfuse::stand_in::Machine::get(); }
