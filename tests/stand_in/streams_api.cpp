// The driver API for streams, events and memory.

#include "tests/stand_in/machine.hpp"

#include <cstring>

using namespace kfuse::stand_in;

namespace {

constexpr std::size_t device_bytes = std::size_t{64} << 30;

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT
CUdeviceptr address_of(const Allocation& allocation) {
  return reinterpret_cast<CUdeviceptr>(allocation.start);
}

Allocation& starting_at(Machine& machine, const void* start) {
  Allocation* allocation = machine.memory.find(start);
  require(allocation != nullptr && allocation->start == start, CUDA_ERROR_INVALID_VALUE,
          "what was freed is not the start of an allocation");
  return *allocation;
}

enum class Side : std::uint8_t { host, device };

/// Even the host's side is touched as late as it may be, as if it were pinned.
CUresult copy(const char* function, void* to, Side to_side, const void* from, Side from_side,
              std::size_t bytes, CUstream stream) {
  return call(function, [&](Machine& machine) {
    machine.enqueue(machine.stream(stream), {[=, &machine, device = machine.current()->device] {
                      if (to_side == Side::device) machine.memory.check(to, bytes, device);
                      if (from_side == Side::device) machine.memory.check(from, bytes, device);
                      std::memcpy(to, from, bytes);
                    }});
  });
}

CUevent uncaptured(Machine& machine, CUevent event) {
  machine.require_in_capture(machine.own(event)->capture == nullptr, CUDA_ERROR_CAPTURED_EVENT,
                             "an event that was recorded in a capture was asked about");
  return event;
}

void require_no_capture(Machine& machine) {
  machine.require_in_capture(machine.captures.empty(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             "the whole context was waited for during a capture");
}

CUmemoryPool live(CUmemoryPool pool) {
  require(!pool->destroyed, CUDA_ERROR_INVALID_VALUE, "a pool was used after it was destroyed");
  return pool;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&](Machine& machine) {
    *stream = &machine.streams.emplace_back(machine.current());
    (*stream)->blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
    machine.current()->streams.push_back(*stream);
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&](Machine& machine) { machine.own(stream)->destroyed = true; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, [&](Machine& machine) {
    *context = stream == nullptr || stream == CU_STREAM_PER_THREAD ? machine.current()
               : stream->green != nullptr                          ? stream->green
                                                                   : stream->context;  // NOLINT
  });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* context) {
  return call(__func__, [&](Machine&) { *context = reinterpret_cast<CUgreenCtx>(stream->green); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__,
              [&](Machine& machine) { return machine.finish(machine.uncaptured(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, [&](Machine& machine) {
    return machine.uncaptured(stream)->queued.empty() ? machine.status(machine.current())
                                                      : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/) {
  return call(__func__, [&](Machine& machine) {
    CUstream stream = machine.stream(handle);
    CUgraph capture = machine.own(event)->capture;
    if (stream->capture == nullptr && machine.captures.contains(capture) && handle != nullptr) {
      stream->capture = capture;
      capture->lanes[stream] = &machine.streams.emplace_back(stream->context);
    }
    machine.require_in_capture(stream->capture == capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                               "a wait crosses the boundary of a capture");
    machine.enqueue(stream, {nullptr, event->stream, event->count});
    ++machine.counts.stream_waits;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&](Machine& machine) {
    *event =
        &machine.events.emplace_back(machine.current(), (flags & CU_EVENT_DISABLE_TIMING) == 0);
    ++machine.current()->others;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&](Machine& machine) {
    machine.own(event)->destroyed = true;
    --event->context->others;
  });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call(__func__, [&](Machine& machine) {
    CUstream stream = machine.own(event)->stream = machine.stream(handle);
    if (event->timed)
      machine.enqueue(stream, {[event] { event->time = std::chrono::steady_clock::now(); }});
    event->capture = stream->capture;
    if (event->capture != nullptr) event->stream = event->capture->lanes.at(stream);
    event->count = event->stream->done + event->stream->queued.size();
  });
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  return call(__func__, [&](Machine& machine) {
    require_no_capture(machine);
    CUstream all = machine.own(event)->stream = &machine.streams.emplace_back(context);
    for (CUstream each : context->streams)
      all->queued.push_back({nullptr, each, each->done + each->queued.size()});
    event->capture = nullptr;
    event->count = all->queued.size();
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&](Machine& machine) {
    require_no_capture(machine);
    for (CUstream each : machine.current()->streams) machine.finish(each);
    return machine.status(machine.current());
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, [&](Machine& machine) {
    const bool waiting =
        uncaptured(machine, event)->stream != nullptr && event->stream->done < event->count;
    return waiting && !event->context->broken ? CUDA_ERROR_NOT_READY
                                              : machine.status(event->context);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&](Machine& machine) {
    machine.run_until(uncaptured(machine, event)->stream, event->count);
    return machine.status(event->context);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&](Machine& machine) {
    for (CUevent event : {start, end}) {
      require(uncaptured(machine, event)->timed && event->stream->done >= event->count,
              CUDA_ERROR_NOT_READY, "an event has no time");
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&](Machine& machine) {
    CUmemPoolProps expected{};
    expected.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    expected.location = {CU_MEM_LOCATION_TYPE_DEVICE, machine.current()->device};
    require(std::memcmp(properties, &expected, sizeof expected) == 0,
            CUDA_ERROR_INVALID_VALUE,  // NOLINT
            "the pool is not a plain one on the current device");
    require(machine.current()->device == 0 || machine.second_card != SecondCard::bare,
            CUDA_ERROR_NOT_SUPPORTED, "the device has no pools");
    *pool = &machine.pools.emplace_back(machine.current());
    ++machine.current()->others;
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return call(__func__, [&](Machine&) {
    live(pool)->destroyed = true;
    --pool->context->others;
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&](Machine&) {
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_INVALID_VALUE,
            "unknown attribute");
    live(pool)->threshold = *static_cast<cuuint64_t*>(value);
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&](Machine&) {
    const bool used = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    require(used || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CUDA_ERROR_INVALID_VALUE,
            "unknown attribute");
    *static_cast<cuuint64_t*>(value) = used ? live(pool)->used : live(pool)->reserved;
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, std::size_t keep) {
  return call(__func__, [&](Machine& machine) {
    ++machine.counts.trims;
    pool->reserved = std::max(live(pool)->used, std::min<std::uint64_t>(pool->reserved, keep));
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
  return call(__func__, [&](Machine& machine) {
    // A real capture would make it a node, whose memory lasts for one launch.
    CUstream stream = machine.uncaptured(handle);
    if (machine.own(pool)->used + bytes > device_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation& allocation = machine.memory.allocate(bytes, pool->context->device);
    machine.pool_of[&allocation] = pool;
    pool->reserved = std::max(pool->reserved, pool->used += bytes);
    machine.peak_bytes = std::max(machine.peak_bytes, static_cast<std::int64_t>(pool->used));
    machine.enqueue(stream, {[&allocation] { Memory::make_live(allocation); }});
    *address = address_of(allocation);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call(__func__, [&](Machine& machine) {
    Allocation& allocation = starting_at(machine, pointer(address));
    machine.enqueue(machine.uncaptured(stream), {[&allocation] { Memory::free(allocation); }});
    if (const auto entry = machine.pool_of.extract(&allocation))
      entry.mapped()->used -= allocation.bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call(__func__, [&](Machine& machine) {
    Allocation& allocation = machine.memory.allocate(bytes, machine.current()->device);
    const Memory::Mapped mapped(machine.memory);
    Memory::make_live(allocation);
    *address = address_of(allocation);
  });
}

// Unlike the real one it does not wait, as a host's caching allocator would not.
CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__,
              [&](Machine& machine) { Memory::free(starting_at(machine, pointer(address))); });
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned flags) {
  return call(__func__, [&](Machine& machine) {
    machine.current();
    require((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0, CUDA_ERROR_INVALID_VALUE,
            "it would not be mapped");
    Allocation& allocation = machine.memory.allocate(bytes, -1);
    Memory::make_live(allocation);
    *address = allocation.start;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned /*flags*/) {
  return call(__func__,
              [&](Machine& machine) { *address = address_of(starting_at(machine, host)); });
}

CUresult cuMemFreeHost(void* address) {
  return call(__func__, [&](Machine& machine) { Memory::free(starting_at(machine, address)); });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return call(__func__, [&](Machine& machine) {
    const Allocation* found = machine.memory.find(pointer(address));
    const bool known = found != nullptr && address - address_of(*found) < found->bytes &&
                       found->state != Allocation::State::freed;
    const int type = !known ? 0 : found->device < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    const std::map<CUpointer_attribute, int> answers = {
        {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, type},
        {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, known ? found->device : CU_DEVICE_INVALID},
        {CU_POINTER_ATTRIBUTE_IS_MANAGED, 0}};
    for (unsigned i = 0; i < count; ++i) {
      const bool start = attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
      if (start || attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
        if (known)
          *static_cast<std::uint64_t*>(values[i]) = start ? address_of(*found) : found->bytes;
        continue;
      }
      require(answers.contains(attributes[i]), CUDA_ERROR_INVALID_VALUE, "unknown attribute");
      std::memcpy(values[i], &answers.at(attributes[i]), sizeof(int));
    }
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return copy(__func__, pointer(to), Side::device, from, Side::host, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return copy(__func__, to, Side::host, pointer(from), Side::device, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return copy(__func__, pointer(to), Side::device, pointer(from), Side::device, bytes, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
