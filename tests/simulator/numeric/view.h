// A library's operand in device memory, with every access checked.
#pragma once

#include "core/memory.h"
#include "numeric/numbers.h"

namespace sim {

struct Axis {
  int64_t extent;
  int64_t stride;  // In elements, and not negative.

  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;

size_t count_of(const Axes& axes);

// Visits the offset of each element, with the first axis fastest.
template <class Visit>
void for_each_offset(const Axes& axes, Visit visit) {
  const Axis inner = axes.empty() ? Axis{1, 0} : axes[0];
  std::vector<int64_t> index(axes.size());
  for (int64_t start = 0;;) {
    for (int64_t i = 0; i < inner.extent; ++i) visit(start + i * inner.stride);
    size_t axis = 1;
    for (; axis < axes.size() && ++index[axis] == axes[axis].extent; ++axis) {
      start -= (axes[axis].extent - 1) * axes[axis].stride;
      index[axis] = 0;
    }
    if (axis >= axes.size()) return;
    start += axes[axis].stride;
  }
}

// Every member throws a Fault for a bad access.
class View {
 public:
  View(const char* name, uintptr_t base, int32_t type, Axes axes, Access access, const Work& work);

  Numbers read() const;
  void write(const Numbers& values) const;

  void check_apart_from(const View& other) const;
  void check_apart_from_itself() const;

  // Overwrites a workspace, which nothing may read afterwards.
  static View scratch(Span workspace, const Work& work);

 private:
  std::vector<Span> sorted_runs() const;

  const char* name_;
  int32_t type_;
  Axes axes_;
  Span extent_;
  Allocation* allocation_;
};

}  // namespace sim
