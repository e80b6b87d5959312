// Streams and events.
#include <chrono>
#include <memory>

#include "core/device.h"
#include "driver/call.h"
#include "driver/controls.h"

using namespace sim;

namespace {

using Instant = std::chrono::steady_clock::time_point;

struct Event {
  Device* device;
  bool is_timed;
  Clock clock = {};
  std::shared_ptr<Instant> reached = nullptr;  // Null until the first record.
  int polls = 0;
};

Handles<CUevent, Event> events("event");

// Unfinished work looks busy this many times; after that, polling runs it.
constexpr int kBusyPolls = 2;

CUresult poll_work(const Clock& clock, int& polls) {
  if (!clock.is_finished() && ++polls <= kBusyPolls) return CUDA_ERROR_NOT_READY;
  polls = 0;
  finish(clock);
  return fault_status();
}

void record_event(Event& event, Stream& stream) {
  require(event.device == &stream.device, CUDA_ERROR_INVALID_HANDLE,
          "the event belongs to another context");
  const auto reached = std::make_shared<Instant>();
  stream.submit("an event", [reached](const Work&) { *reached = Instant::clock::now(); });
  event.clock = stream.clock;
  event.reached = reached;
  event.polls = 0;
}

// The legacy stream is idle only when the blocking streams are too.
const Clock& work_of(Stream& stream) {
  if (stream.kind == Stream::Kind::kLegacy) stream.wait_for({});
  return stream.clock;
}

}  // namespace

size_t sim::live_event_count() { return events.size(); }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require_value(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, "unknown flags");
    const auto kind = flags ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking;
    *stream = streams.add(Stream(current_device(), kind));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] { streams.remove(stream); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, [&] { *context = reinterpret_cast<CUcontext>(&stream_of(stream).device); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { return host_wait(work_of(stream_of(stream))); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    return poll_work(work_of(stream), stream.polls);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call(__func__, [&] {
    require_value(flags == CU_EVENT_WAIT_DEFAULT, "flags must be 0 outside a capture");
    stream_of(stream).wait_for(events.at(event).clock);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    require_value((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0,
                  "unknown or unmodelled flags");
    *event = events.add({&current_device(), !(flags & CU_EVENT_DISABLE_TIMING)});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call(__func__, [&] { record_event(events.at(event), stream_of(stream)); });
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  return call(__func__, [&] {
    Stream observer(device_of(context), Stream::Kind::kNonBlocking);
    observer.wait_for(observer.device.all_work);
    record_event(events.at(event), observer);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    Event& event = events.at(handle);
    return poll_work(event.clock, event.polls);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] { return host_wait(events.at(event).clock); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return call(__func__, [&] {
    const Event& start = events.at(start_handle);
    const Event& end = events.at(end_handle);
    require(start.is_timed && end.is_timed, CUDA_ERROR_INVALID_HANDLE, "timing is disabled");
    require(start.reached && end.reached, CUDA_ERROR_INVALID_HANDLE, "an event was not recorded");
    require(start.device == end.device, CUDA_ERROR_INVALID_HANDLE, "the contexts differ");
    if (!start.clock.is_finished() || !end.clock.is_finished()) return CUDA_ERROR_NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(*end.reached - *start.reached).count();
    return CUDA_SUCCESS;
  });
}
