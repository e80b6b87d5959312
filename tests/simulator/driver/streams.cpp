// Streams and events.
#include <memory>

#include "core/device.h"
#include "core/timing.h"
#include "driver/call.h"
#include "driver/controls.h"

using namespace sim;

namespace {

struct Event {
  Device* device;
  bool is_timed;
  Clock clock = {};
  std::shared_ptr<Instant> reached = nullptr;  // Null until the first record.
  int polls = 0;
  CapturePoint point = {};  // Has a capture if that is where it was last recorded.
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
  if (stream.capture()) {
    stream.capture()->require_valid();
    event.point = stream.point;
    return;
  }
  const auto reached = std::make_shared<Instant>();
  stream.submit("an event", [reached](const Work&) { *reached = instant_now(); });
  event.clock = stream.clock;
  event.reached = reached;
  event.polls = 0;
  event.point = {};
}

void check_not_captured(const Event& event) {
  if (!event.point.capture) return;
  event.point.capture->violate(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
}

// The stream joins the event's capture, if it is not part of it yet.
void wait_in_capture(Stream& stream, const CapturePoint& event) {
  Capture& capture = *event.capture;
  if (stream.kind == Stream::Kind::kLegacy) {
    capture.violate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join a capture");
  }
  if (stream.capture() && stream.capture() != &capture) {
    stream.capture()->is_valid = false;
    capture.violate(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
  }
  capture.require_valid();
  if (!stream.capture()) stream.join(event.capture);
  stream.point.latest.insert(event.latest.begin(), event.latest.end());
}

void wait_for_event(Stream& stream, const Event& event) {
  if (event.point.is_active()) return wait_in_capture(stream, event.point);
  if (stream.capture()) {
    if (!event.reached && !event.point.capture) return;
    stream.capture()->violate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                              "the event was recorded outside the capture");
  }
  check_not_captured(event);
  stream.check_not_capturing();
  stream.wait_for(event.clock);
}

// For the host to wait for, or to ask about.
const Clock& work_of(const Event& event) {
  check_not_captured(event);
  check_unsafe_call();
  return event.clock;
}

// The legacy stream is idle only when the blocking streams are too.
const Clock& work_of(Stream& stream) {
  stream.check_not_capturing();
  check_unsafe_call();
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

CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&] {
    const Stream& stream = streams.at(handle);
    if (stream.capture() && stream.point.lane == 0) stream.capture()->end();
    streams.remove(handle);
  });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return call(__func__, [&] {
    const bool is_non_blocking = stream_of(stream).kind == Stream::Kind::kNonBlocking;
    *flags = is_non_blocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
  });
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice* device) {
  return call(__func__, [&] { *device = stream_of(stream).device.ordinal; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, [&] { *context = reinterpret_cast<CUcontext>(&stream_of(stream).device); });
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green_context) {
  if (green_context) *green_context = nullptr;
  return cuStreamGetCtx(stream, context);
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
    require_value(flags == CU_EVENT_WAIT_DEFAULT, "external event nodes are not modelled");
    wait_for_event(stream_of(stream), events.at(event));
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
    check_context_wide_call(device_of(context));
    Stream observer(device_of(context), Stream::Kind::kNonBlocking);
    observer.wait_for(observer.device.all_work);
    record_event(events.at(event), observer);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    Event& event = events.at(handle);
    return poll_work(work_of(event), event.polls);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] { return host_wait(work_of(events.at(event))); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return call(__func__, [&] {
    const Event& start = events.at(start_handle);
    const Event& end = events.at(end_handle);
    check_not_captured(start);
    check_not_captured(end);
    require(start.is_timed && end.is_timed, CUDA_ERROR_INVALID_HANDLE, "timing is disabled");
    require(start.reached && end.reached, CUDA_ERROR_INVALID_HANDLE, "an event was not recorded");
    require(start.device == end.device, CUDA_ERROR_INVALID_HANDLE, "the contexts differ");
    if (!start.clock.is_finished() || !end.clock.is_finished()) return CUDA_ERROR_NOT_READY;
    *milliseconds = milliseconds_between(*start.reached, *end.reached);
    return CUDA_SUCCESS;
  });
}
