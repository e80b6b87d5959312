// What cuTENSOR's handles stand for.
#pragma once

#include <cstring>
#include <memory>

#include "core/device.h"
#include "cutensor/call.h"
#include "cutensor/operation.h"

namespace sim::cutensor {

using Handle = const void*;

struct CacheLine {
  uint64_t key;
  uint64_t visits;
};

struct Library {
  Device* device;
  uint32_t cache_capacity = 64;
  std::vector<CacheLine> cache = {};  // The most recently used is last.
};

struct Preference {
  Algo algorithm = Algo::kDefault;
  JitMode jit = JitMode::kNone;
  AutotuneMode autotune = AutotuneMode::kNone;
  CacheMode cache = CacheMode::kPedantic;
  int32_t incremental_count = 4;
  int32_t kernel_rank = 0;
  int32_t architecture = compute_capability();
};

struct Plan {
  std::shared_ptr<const Operation> operation;
  Device* device;
  int32_t architecture;
  int32_t kernel_rank;
  uint64_t workspace_bytes;
};

inline Handles<Handle, Library> libraries("cuTENSOR handle");
inline Handles<Handle, Tensor> tensors("tensor descriptor");
inline Handles<Handle, Tensor> sparse_tensors("block-sparse tensor descriptor");
inline Handles<Handle, Operation> operations("operation descriptor");
inline Handles<Handle, Preference> preferences("plan preference");
inline Handles<Handle, Plan> plans("cuTENSOR plan");

inline Library& library_of(Handle handle) {
  require(handle, kNotInitialized, "the handle is null");
  return libraries.at(handle);
}

inline void copy_attribute(void* to, size_t to_bytes, const void* from, size_t from_bytes) {
  require_valid(to && from && to_bytes == from_bytes, "the attribute has another size");
  std::memcpy(to, from, to_bytes);
}

// Notes a plan in the caches that its preference asks for. Returns how often it was there before.
uint64_t remember(Library& library, const Operation& operation, const Preference& preference);

}  // namespace sim::cutensor
