#include "core/device.h"

#include <cstdlib>

namespace sim {
namespace {

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value ? std::atoi(value) : otherwise;
}

void publish(Stream& stream) {
  if (stream.kind == Stream::Kind::kBlocking) stream.device.blocking_work.merge(stream.clock);
  stream.device.all_work.merge(stream.clock);
}

}  // namespace

Controls controls;
Handles<CUstream, Stream> streams("stream");
thread_local std::vector<Device*> context_stack;

void Stream::wait_for(const Clock& other) {
  if (kind == Kind::kLegacy) clock.merge(device.blocking_work);
  if (kind == Kind::kBlocking) clock.merge(device.legacy.clock);
  clock.merge(other);
  publish(*this);
}

void Stream::submit(std::string name, std::function<void(const Work&)> run,
                    std::function<void()> on_queue) {
  if (capture()) {
    capture()->require_valid();
    std::vector<Node>& nodes = capture()->graph->nodes;
    nodes.push_back({{std::move(name), std::move(run), on_queue}, point.lane, point.latest});
    point.latest = {nodes.size() - 1};
    return;
  }
  check_not_capturing();
  if (on_queue) on_queue();
  const Ticket ticket = new_ticket();
  Clock itself;
  itself.add(id, ticket);
  wait_for(itself);
  enqueue({std::move(name), device.ordinal, id, ticket, clock, std::move(run)});
}

void Stream::join(std::shared_ptr<Capture> capture) {
  if (kind == Kind::kBlocking) capture->blocked.insert(&device);
  point = {capture, capture->graph->lanes.size()};
  capture->graph->lanes.push_back(&device);
}

void Stream::check_not_capturing() const {
  if (kind == Kind::kLegacy) check_legacy_stream_use(device);
  if (!capture()) return;
  capture()->violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
}

std::deque<Device>& devices() {
  static std::deque<Device> all;
  static const int count = setting("SIMULATOR_DEVICES", 2);
  for (int ordinal = all.size(); ordinal < count; ++ordinal) all.emplace_back(ordinal);
  return all;
}

int compute_capability() {
  static const int capability = setting("SIMULATOR_CAPABILITY", 90);
  return capability;
}

Device& device_at(CUdevice ordinal) {
  require(static_cast<size_t>(ordinal) < devices().size(), CUDA_ERROR_INVALID_DEVICE,
          "there is no such device");
  return devices()[ordinal];
}

Device& device_of(CUcontext context) {
  for (Device& device : devices()) {
    if (device.is_retained && context == reinterpret_cast<CUcontext>(&device)) return device;
  }
  throw Refusal{CUDA_ERROR_INVALID_CONTEXT, "that is not a retained context"};
}

Device& current_device() {
  require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT,
          "no context is current on this thread");
  return *context_stack.back();
}

Stream& stream_of(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return current_device().legacy;
  if (handle != CU_STREAM_PER_THREAD) return streams.at(handle);
  thread_local std::map<int, Stream> per_thread;
  Device& device = current_device();
  return per_thread.try_emplace(device.ordinal, device, Stream::Kind::kBlocking).first->second;
}

CUresult fault_status() { return first_fault ? first_fault->status : CUDA_SUCCESS; }

CUresult host_wait(const Clock& clock) {
  ++controls.host_waits;
  finish(clock);
  return fault_status();
}

}  // namespace sim
