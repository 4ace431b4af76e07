// The driver API for capturing streams into graphs, and for launching those.

#include "tests/stand_in/machine.hpp"

#include <algorithm>

using namespace kfuse::stand_in;

namespace {

using UserObject = std::shared_ptr<void>;

CUgraph graph_of(CUgraphExec executable) { return reinterpret_cast<CUgraph>(executable); }

/// Whether the first stream waits for all of a lane's work.
bool is_joined(const CUgraph_st& graph, CUstream lane) {
  CUstream first = graph.lanes.at(graph.origin);
  return lane == first || std::ranges::any_of(first->queued, [&](const CUstream_st::Work& work) {
           return work.after == lane && work.after_count == lane->queued.size();
         });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&](Machine&) { std::swap(*mode, Machine::capture_mode); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&](Machine& machine) {
    machine.own(machine.uncaptured(stream))->capture = &machine.graphs.emplace_back(
        stream, std::this_thread::get_id(), mode, machine.graphs.size() + 1);
    stream->capture->lanes[stream] = &machine.streams.emplace_back(stream->context);
    machine.captures.insert(stream->capture);
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* made) {
  return call(__func__, [&](Machine& machine) {
    CUgraph graph = machine.own(stream)->capture;
    require(graph != nullptr && graph->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
            "no capture began on this stream");
    machine.captures.erase(graph);
    bool joined = true;
    for (const auto& [member, lane] : graph->lanes) {
      member->capture = nullptr;
      joined = joined && is_joined(*graph, lane);
    }
    if (graph->invalidated || !joined) graph->user_objects.clear();
    require(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed");
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream was forked, and not joined");
    *made = graph;
  });
}

// The one that every driver from 12.1 on has. Newer headers no longer declare it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph,
                                              const CUgraphNode** /*dependencies*/,
                                              std::size_t* /*count*/) {
  return call(__func__, [&](Machine& machine) {
    if (stream == nullptr && machine.bars_default_stream())
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    CUgraph capture = machine.stream(stream)->capture;
    *status = capture == nullptr     ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE) std::tie(*id, *graph) = {capture->id, capture};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return call(__func__, [&](Machine& machine) {
    *executable = reinterpret_cast<CUgraphExec>(&machine.graphs.emplace_back(*graph));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call(__func__, [&](Machine& machine) {
    const CUgraph_st& graph = *graph_of(executable);
    CUstream stream = machine.uncaptured(handle);
    machine.enqueue(stream, {});
    std::map<CUstream, CUstream> copies;
    for (const auto& [member, lane] : graph.lanes)
      copies[lane] = &machine.streams.emplace_back(*lane);
    for (const auto& [lane, copy] : copies) {
      for (CUstream_st::Work& work : copy->queued) {
        if (work.after != nullptr) work = {nullptr, copies.at(work.after), work.after_count + 1};
      }
      copy->queued.push_front({nullptr, stream, stream->done + stream->queued.size()});
    }
    CUstream first = copies.at(graph.lanes.at(graph.origin));
    machine.enqueue(stream, {[held = graph.user_objects] {}, first, first->queued.size()});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&](Machine&) { graph->user_objects.clear(); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy(graph_of(executable)); }

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return call(__func__, [&](Machine&) {
    require(count == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE,
            "a user object has one reference, and the one flag");
    *object = reinterpret_cast<CUuserObject>(new UserObject(pointer, destroy));
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned /*count*/) {
  return call(__func__, [&](Machine&) { delete reinterpret_cast<UserObject*>(object); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned /*count*/,
                                 unsigned flags) {
  return call(__func__, [&](Machine&) {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "the stand-in moves no references");
    graph->user_objects.push_back(*reinterpret_cast<UserObject*>(object));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
