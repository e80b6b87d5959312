#include "core/capture.h"

#include <algorithm>

#include "core/errors.h"

namespace sim {
namespace {

std::vector<std::shared_ptr<Capture>> open_captures;

template <class Predicate>
void refuse_if_any(Predicate conflicts, CUresult status, const char* reason) {
  bool is_allowed = true;
  for (const auto& capture : open_captures) {
    if (conflicts(*capture)) capture->is_valid = is_allowed = false;
  }
  require(is_allowed, status, reason);
}

}  // namespace

thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void Capture::violate(CUresult status, const char* reason) {
  is_valid = false;
  throw Refusal{status, reason};
}

void Capture::require_valid() const {
  require(is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call broke the capture");
}

void Capture::end() {
  is_over = true;
  graph.reset();
  std::erase_if(open_captures, [this](const auto& each) { return each.get() == this; });
}

std::shared_ptr<Capture> begin_capture(CUstreamCaptureMode mode) {
  return open_captures.emplace_back(std::make_shared<Capture>(Capture{mode}));
}

bool is_legacy_stream_blocked(const Device& device) {
  return std::ranges::any_of(open_captures,
                             [&](const auto& each) { return each->blocked.contains(&device); });
}

void check_legacy_stream_use(const Device& device) {
  refuse_if_any([&](const Capture& each) { return each.blocked.contains(&device); },
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                "the legacy stream would wait for a blocking stream that is capturing");
}

void check_context_wide_call(const Device& device) {
  refuse_if_any([&](const Capture& each) { return std::ranges::count(each.graph->lanes, &device); },
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the context is capturing");
}

void check_thread_not_capturing(const char* reason) {
  refuse_if_any([](const Capture& each) { return each.thread == std::this_thread::get_id(); },
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, reason);
  check_unsafe_call();
}

void check_unsafe_call() {
  if (thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  const auto forbids = [](const Capture& each) {
    if (each.thread == std::this_thread::get_id()) {
      return each.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return each.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  refuse_if_any(forbids, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "the call is potentially unsafe during a capture that is not relaxed");
}

}  // namespace sim
