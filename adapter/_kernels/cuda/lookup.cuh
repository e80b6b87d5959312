// Indices that come from tensors. A bad one never traps: it is skipped and recorded for the host.
#pragma once
#include "arrays.cuh"

// The first bad index since the host last looked. `site` names the op and argument; 0 is none.
struct Fault {
  uint64 site;
  int64 value, low, end;
};

struct IndexRule {
  int64 size, stride, low, fault_address, site;

  DEVICE bool allows(int64 index) const { return index >= low && index < size; }

  DEVICE bool check(int64 index) const {
    if (allows(index)) return true;
    Fault* fault = reinterpret_cast<Fault*>(fault_address);
    if (atomicCAS(&fault->site, 0ull, uint64(site)) == 0) {
      fault->value = index;
      fault->low = low;
      fault->end = size;
    }
    return false;
  }

  DEVICE int64 offset(int64 index) const { return (index < 0 ? index + size : index) * stride; }
};
