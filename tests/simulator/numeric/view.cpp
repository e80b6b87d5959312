#include "numeric/view.h"

#include <algorithm>
#include <cstring>

#include "core/errors.h"

namespace sim {
namespace {

[[noreturn]] void report_overlap(const char* name, const char* other) {
  throw Fault{CUDA_ERROR_LAUNCH_FAILED, format("race: %s overlaps %s", name, other)};
}

}  // namespace

size_t count_of(const Axes& axes) {
  size_t count = 1;
  for (Axis axis : axes) count *= axis.extent;
  return count;
}

View::View(const char* name, uintptr_t base, int32_t type, Axes axes, Access access,
           const Work& work)
    : name_(name), type_(type), axes_(std::move(axes)) {
  size_t last = 0;
  for (Axis axis : axes_) last += (axis.extent - 1) * axis.stride;
  extent_ = {base, base + (last + 1) * bytes_of(type)};
  try {
    allocation_ = &use(extent_, access, work);
  } catch (const Fault& fault) {
    throw Fault{fault.status, format("%s (%s)", fault.message.c_str(), name)};
  }
}

Numbers View::read() const {
  const size_t bytes = bytes_of(type_);
  const auto* data = reinterpret_cast<const char*>(extent_.begin);
  const uint8_t* states = allocation_->states_at(extent_.begin);
  Numbers values;
  values.reserve(count_of(axes_));
  for_each_offset(axes_, [&](int64_t offset) {
    for (size_t i = 0; i < bytes; ++i) {
      if (states[offset * bytes + i] != kUnwritten) continue;
      throw Fault{CUDA_ERROR_LAUNCH_FAILED,
                  format("uninitialised memory: element %ld of %s", offset, name_)};
    }
    values.push_back(load(type_, data + offset * bytes));
  });
  return values;
}

void View::write(const Numbers& values) const {
  const size_t bytes = bytes_of(type_);
  const Number* next = values.data();
  for_each_offset(axes_, [&](int64_t offset) {
    const uintptr_t address = extent_.begin + offset * bytes;
    store(type_, reinterpret_cast<void*>(address), *next++);
    std::memset(allocation_->states_at(address), kWritten, bytes);
  });
}

// Views may interleave without touching, so this compares their contiguous runs.
void View::check_apart_from(const View& other) const {
  if (!extent_.overlaps(other.extent_)) return;
  const std::vector<Span> own = sorted_runs();
  for (Span theirs : other.sorted_runs()) {
    const auto next = std::ranges::upper_bound(own, theirs.begin, {}, &Span::end);
    if (next != own.end() && next->overlaps(theirs)) report_overlap(name_, other.name_);
  }
}

void View::check_apart_from_itself() const {
  const std::vector<Span> own = sorted_runs();
  if (std::ranges::adjacent_find(own, &Span::overlaps) != own.end()) {
    report_overlap(name_, "itself");
  }
}

View View::scratch(Span workspace, const Work& work) {
  const View view("the workspace", workspace.begin, CUDA_R_8I, {{int64_t(workspace.size()), 1}},
                  Access::kWrite, work);
  std::memset(reinterpret_cast<void*>(workspace.begin), 0xff, workspace.size());
  if (!view.allocation_->is_host_visible()) {
    std::memset(view.allocation_->states_at(workspace.begin), kUnwritten, workspace.size());
  }
  return view;
}

std::vector<Span> View::sorted_runs() const {
  Axes outer = axes_;
  int64_t length = 1;
  for (auto next = outer.begin();
       (next = std::ranges::find(outer, length, &Axis::stride)) != outer.end(); outer.erase(next)) {
    length *= next->extent;
  }
  const size_t bytes = bytes_of(type_);
  std::vector<Span> runs;
  for_each_offset(outer, [&](int64_t offset) {
    runs.push_back({extent_.begin + offset * bytes, extent_.begin + (offset + length) * bytes});
  });
  std::ranges::sort(runs, {}, &Span::begin);
  return runs;
}

}  // namespace sim
