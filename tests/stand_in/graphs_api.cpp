// The driver API for graphs: captured from streams, or built as a chain of kernels.

#include "tests/stand_in/machine.hpp"

#include <algorithm>

using namespace kfuse::stand_in;

namespace {

using UserObject = std::shared_ptr<void>;

CUgraph graph_of(CUgraphExec executable) { return reinterpret_cast<CUgraph>(executable); }

CUgraph live(CUgraph graph) {
  require(graph != nullptr && !graph->destroyed, CUDA_ERROR_INVALID_HANDLE,
          "a graph was used after it was destroyed");
  return graph;
}

/// Whether the first stream waits for all of a lane's work.
bool is_joined(const CUgraph_st& graph, CUstream lane) {
  CUstream first = graph.lanes.at(graph.origin);
  return lane == first || std::ranges::any_of(first->queued, [&](const CUstream_st::Work& work) {
           return work.after == lane && work.after_count == lane->queued.size();
         });
}

CUgraphNode add_to_chain(Machine& machine, CUgraph graph, const CUgraphNode* before,
                         std::size_t count, std::function<void()> work, CUfunction function) {
  const std::size_t place = live(graph)->chain.size();
  require(count == 0 ? place == 0
                     : count == 1 && before[0]->graph == graph && before[0]->place + 1 == place,
          CUDA_ERROR_NOT_SUPPORTED, "the stand-in builds only chains");
  graph->chain.push_back(std::move(work));
  return &machine.nodes.emplace_back(graph, place, function);
}

void update_chain(Machine& machine, CUgraphExec executable, CUgraphNode node,
                  std::function<void()> work, CUfunction function) {
  require(live(graph_of(executable))->source == live(node->graph) && node->function == function,
          CUDA_ERROR_INVALID_VALUE, "the node is of another graph, or another kernel");
  graph_of(executable)->chain[node->place] = std::move(work);
  ++machine.counts.node_updates;
}

/// A copy of what was captured.
std::function<void()> work_of(CUgraph child) {
  require(live(child)->lanes.size() == 1, CUDA_ERROR_NOT_SUPPORTED,
          "the stand-in takes only a child that was captured on one stream");
  return [queued = child->lanes.begin()->second->queued] {
    for (const CUstream_st::Work& work : queued) work.action();
  };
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

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return call(__func__, [&](Machine& machine) {
    *graph = &machine.graphs.emplace_back();
    ++machine.counts.chains;
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              std::size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call(__func__, [&](Machine& machine) {
    *node =
        add_to_chain(machine, graph, before, count, kernel_work(machine, *launch), launch->func);
  });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                                  std::size_t count, CUgraph child) {
  return call(__func__, [&](Machine& machine) {
    *node = add_to_chain(machine, graph, before, count, work_of(child), nullptr);
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call(__func__, [&](Machine& machine) {
    update_chain(machine, executable, node, kernel_work(machine, *launch), launch->func);
  });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            CUgraph child) {
  return call(__func__, [&](Machine& machine) {
    update_chain(machine, executable, node, work_of(child), nullptr);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return call(__func__, [&](Machine& machine) {
    *executable = reinterpret_cast<CUgraphExec>(&machine.graphs.emplace_back(*live(graph)));
    graph_of(*executable)->source = graph;
    if (graph->lanes.empty()) ++machine.counts.chains;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call(__func__, [&](Machine& machine) {
    const CUgraph_st& graph = *live(graph_of(executable));
    CUstream stream = machine.uncaptured(handle);
    if (graph.lanes.empty()) {
      for (const auto& kernel : graph.chain) machine.enqueue(stream, {kernel});
      machine.counts.launches += std::ssize(graph.chain);
      ++machine.counts.chain_launches;
      return;
    }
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
  return call(__func__, [&](Machine& machine) {
    live(graph)->destroyed = true;
    graph->user_objects.clear();
    if (graph->lanes.empty()) --machine.counts.chains;
  });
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
