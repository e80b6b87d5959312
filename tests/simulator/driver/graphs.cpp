// Graphs, which only stream capture can make, and their launches.
#include "core/device.h"
#include "driver/allocation.h"
#include "driver/call.h"
#include "driver/controls.h"

using namespace sim;

namespace {

struct GraphWithNodes {
  std::shared_ptr<Graph> graph;
  std::vector<CUgraphNode> nodes;  // Only to be counted and compared: no call takes one.
};

struct Executable {
  std::shared_ptr<Graph> graph;
  bool frees_on_launch;
  std::vector<Stream> lanes = {};  // So that branches are no more ordered than they were captured.
  Clock last_launch = {};
};

Handles<CUgraph, GraphWithNodes> graphs("graph");
Handles<CUgraphExec, Executable> executables("executable graph");

void require_capture_mode(CUstreamCaptureMode mode) {
  require_value(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, "unknown mode");
}

bool depends_on_every_node(const Graph& graph, Nodes reached) {
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    if (!reached.contains(index)) return false;
    reached.merge(Nodes(graph.nodes[index].dependencies));
  }
  return true;
}

void replay(Executable& executable, Stream& stream) {
  for (Stream& lane : executable.lanes) lane.wait_for(stream.clock);
  std::vector<Clock> clocks;  // By node.
  for (const Node& node : executable.graph->nodes) {
    Stream& lane = executable.lanes[node.lane];
    for (size_t dependency : node.dependencies) lane.wait_for(clocks[dependency]);
    const Command& command = node.command;
    // The queued work keeps the graph, which may be destroyed before it runs.
    auto run = [graph = executable.graph, &command](const Work& work) { command.run(work); };
    lane.submit(command.name + " of a graph", std::move(run), command.on_queue);
    clocks.push_back(lane.clock);
  }
  for (Stream& lane : executable.lanes) stream.wait_for(lane.clock);
}

}  // namespace

size_t sim::live_graph_count() { return graphs.size() + executables.size(); }

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require_capture_mode(mode);
    Stream& stream = stream_of(handle);
    require(stream.kind != Stream::Kind::kLegacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream.capture(), CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stream.join(begin_capture(mode));
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* result) {
  return call(__func__, [&] {
    require_value(result, "there is no room for the graph");
    *result = nullptr;
    Stream& stream = stream_of(handle);
    Capture* capture = stream.capture();
    require(capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (stream.point.lane != 0) {
      capture->violate(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
    }
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id()) {
      capture->violate(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    }
    GraphWithNodes made{capture->graph, {}};
    capture->end();
    capture->require_valid();
    require(depends_on_every_node(*made.graph, stream.point.latest),
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "another stream's work was not joined");
    while (made.nodes.size() < made.graph->nodes.size()) {
      made.nodes.push_back(new_handle<CUgraphNode>());
    }
    *result = graphs.add(std::move(made));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    const Stream& stream = stream_of(handle);
    require(stream.kind != Stream::Kind::kLegacy || !is_legacy_stream_blocked(stream.device),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    const Capture* capture = stream.capture();
    *status = !capture            ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->is_valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                  : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] {
    require_value(mode, "the mode is null");
    require_capture_mode(*mode);
    std::swap(*mode, thread_capture_mode);
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return call(__func__, [&] {
    require_value(graph && count, "the graph or the count is null");
    const std::vector<CUgraphNode>& all = graphs.at(graph).nodes;
    for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = i < all.size() ? all[i] : nullptr;
    *count = nodes ? std::min(*count, all.size()) : all.size();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] {
    require_value(graph, "the graph is null");
    graphs.remove(graph);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph handle,
                                     unsigned long long flags) {
  return call(__func__, [&] {
    constexpr auto kAutoFree = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    current_device();
    require_value(handle, "the graph is null");
    require_value((flags & ~(kAutoFree | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)) == 0,
                  "unknown or unmodelled flags");
    const std::shared_ptr<Graph>& graph = graphs.at(handle).graph;
    require(!graph->has_memory_nodes || graph->executables == 0, CUDA_ERROR_NOT_SUPPORTED,
            "a graph that allocates or frees can have only one executable at a time");
    Executable executable{graph, (flags & kAutoFree) != 0};
    for (Device* device : graph->lanes) {
      executable.lanes.emplace_back(*device, Stream::Kind::kNonBlocking);
    }
    ++graph->executables;
    *result = executables.add(std::move(executable));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return call(__func__, [&] {
    require_value(handle, "the executable graph is null");
    Executable& executable = executables.at(handle);
    Stream& stream = stream_of(stream_handle);
    stream.check_not_capturing();
    stream.wait_for(executable.last_launch);
    prepare_allocations(*executable.graph, executable.frees_on_launch ? &stream : nullptr);
    replay(executable, stream);
    executable.last_launch = stream.clock;
    ++controls.graph_launches;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call(__func__, [&] {
    require_value(handle, "the executable graph is null");
    --executables.at(handle).graph->executables;
    executables.remove(handle);
  });
}
