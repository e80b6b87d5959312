// Stream capture: the graph that it builds, and the calls that it forbids meanwhile.
#pragma once

#include <cuda.h>

#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "core/queue.h"

namespace sim {

struct Allocation;
struct Device;

// What one call asks of a stream.
struct Command {
  std::string name;
  std::function<void(const Work&)> run;
  std::function<void()> on_queue;  // Bookkeeping on the host, if any; a graph's at each launch.
};

using Nodes = std::set<size_t>;  // Indices into a graph's nodes.

struct Node {
  Command command;
  size_t lane;
  Nodes dependencies;
};

struct Graph {
  std::vector<Device*> lanes;  // One for each stream that took part.
  std::vector<Node> nodes;     // In the order of capture, which respects every dependency.
  std::vector<Allocation*> allocations;
  bool has_memory_nodes = false;
  int executables = 0;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  std::set<const Device*> blocked = {};  // Whose legacy streams would have to wait for it.
  bool is_valid = true;
  bool is_over = false;

  // Invalidates the capture, and throws the Refusal.
  [[noreturn]] void violate(CUresult status, const char* reason);
  void require_valid() const;
  void end();
};

// Where a stream, or an event, stands in a capture. Lane 0 is the stream that began it.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  size_t lane = 0;
  Nodes latest = {};

  bool is_active() const { return capture && !capture->is_over; }
};

extern thread_local CUstreamCaptureMode thread_capture_mode;

std::shared_ptr<Capture> begin_capture(CUstreamCaptureMode mode);
bool is_legacy_stream_blocked(const Device& device);

// Each of these invalidates the captures that forbid the call, and then throws a Refusal.
void check_legacy_stream_use(const Device& device);
void check_context_wide_call(const Device& device);
void check_thread_not_capturing(const char* reason);  // Even in relaxed mode.
void check_unsafe_call();  // See cuThreadExchangeStreamCaptureMode.

}  // namespace sim
