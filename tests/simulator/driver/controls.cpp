// What the Python package calls through ctypes.
#include "driver/controls.h"

#include <utility>

#include "core/device.h"
#include "core/timing.h"

using namespace sim;

extern "C" {

// The text stays valid until this thread's next call.
const char* simulator_take_fault() {
  const std::lock_guard guard(big_lock);
  thread_local std::string message;
  finish_everything();
  if (!first_fault) return nullptr;
  message = first_fault->message;
  first_fault.reset();
  return message.c_str();
}

const char* simulator_last_refusal() {
  const std::lock_guard guard(big_lock);
  thread_local std::string reason;
  reason = last_refusal;
  return reason.c_str();
}

struct Counts {
  uint64_t allocations, bytes, handles, streams, host_waits, launches, matmuls;
  uint64_t kernel_launches, graph_launches, cutensor_executions;
};

void simulator_count(Counts* counts) {
  const std::lock_guard guard(big_lock);
  uint64_t bytes = 0;
  for (const Device& device : devices()) bytes += device.used_bytes;
  *counts = {.allocations = live_allocation_count(),
             .bytes = bytes,
             .handles = live_event_count() + live_graph_count() + live_pinned_count() +
                        controls.live_cublas_objects + controls.live_cutensor_objects,
             .streams = streams.size(),
             .host_waits = controls.host_waits,
             .launches = controls.launches,
             .matmuls = controls.matmuls,
             .kernel_launches = controls.kernel_launches,
             .graph_launches = controls.graph_launches,
             .cutensor_executions = controls.cutensor_executions};
}

// Leaves each device `bytes` of free memory; a negative number lifts the limit.
void simulator_limit_memory(int64_t bytes) {
  const std::lock_guard guard(big_lock);
  for (Device& device : devices()) {
    device.limit = bytes < 0 ? std::nullopt : std::optional(device.used_bytes + bytes);
  }
}

// Returns what was left of the last countdown, which is negative if its call has failed.
int64_t simulator_fail_call(int64_t calls_before, int for_memory) {
  const std::lock_guard guard(big_lock);
  fails_for_memory = for_memory;
  return std::exchange(calls_before_failure, calls_before);
}

void simulator_offer_cublas_algorithms(int offer) {
  const std::lock_guard guard(big_lock);
  controls.has_cublas_algorithms = offer;
}

void simulator_offer_cutensor_kernels(int offer) {
  const std::lock_guard guard(big_lock);
  controls.has_cutensor_kernels = offer;
}

// A negative engine makes the clock honest again.
void simulator_favour(int engine, int rank) {
  const std::lock_guard guard(big_lock);
  favourite = engine < 0 ? std::nullopt : std::optional(Favourite{Engine(engine), rank});
}

}  // extern "C"
