// Allocation: plain, stream-ordered, managed and pinned.
//
// A pool is only a set of counters. What it has reserved is never reused, so that early frees show,
// and never stands in the way of another allocation.
#include "driver/allocation.h"

#include <algorithm>

#include "driver/call.h"
#include "driver/controls.h"

using namespace sim;

namespace {

constexpr size_t kPinnableBytes = size_t{4} << 30;

struct Pool {
  Device* device;
  size_t max_bytes = 0;  // 0 for no limit.
  cuuint64_t release_threshold = 0;
  cuuint64_t used = 0;
  cuuint64_t most_used = 0;
  cuuint64_t outstanding = 0;  // What is used, and what queued frees have yet to give back.
  cuuint64_t reserved = 0;
  cuuint64_t most_reserved = 0;

  void take(size_t bytes) {
    used += bytes;
    outstanding += bytes;
    reserved = std::max(reserved, used);
    most_used = std::max(most_used, used);
    most_reserved = std::max(most_reserved, reserved);
  }

  void trim_to(cuuint64_t bytes) { reserved = std::min(reserved, std::max(bytes, outstanding)); }
};

struct Owned {
  Allocation* allocation;
  Pool* pool;  // Null for any other kind of memory.
};

Handles<CUmemoryPool, Pool> pools("memory pool");
std::map<CUdeviceptr, Owned> owned;  // What the host has yet to ask to free.
size_t pinned_count = 0;
size_t pinned_bytes = 0;

CUmemoryPool default_pool(Device& device) {
  static std::map<int, CUmemoryPool> by_device;
  CUmemoryPool& pool = by_device[device.ordinal];
  if (!pool) pool = pools.add({&device});
  return pool;
}

size_t free_bytes(const Device& device) {
  return device.capacity() - std::min(device.capacity(), device.used_bytes);
}

void require_room(const Device& device, size_t bytes) {
  require(bytes <= free_bytes(device), CUDA_ERROR_OUT_OF_MEMORY, "the device is out of memory");
}

size_t& bytes_counted_with(const Allocation& allocation) {
  return allocation.kind == Memory::kPinned ? pinned_bytes
                                            : device_at(allocation.device).used_bytes;
}

void own(Allocation& allocation, Pool* pool = nullptr) {
  owned[allocation.span.begin] = {&allocation, pool};
  bytes_counted_with(allocation) += allocation.span.size();
  pinned_count += allocation.kind == Memory::kPinned;
  if (pool) pool->take(allocation.span.size());
}

Owned owned_at(CUdeviceptr address) {
  const auto found = owned.find(address);
  if (found != owned.end()) return found->second;
  throw Fault{CUDA_ERROR_INVALID_VALUE,
              format("invalid free: %#llx is not the start of a live allocation", address)};
}

void disown(CUdeviceptr address) {
  const auto [allocation, pool] = owned_at(address);
  owned.erase(address);
  bytes_counted_with(*allocation) -= allocation->span.size();
  pinned_count -= allocation->kind == Memory::kPinned;
  if (pool) pool->used -= allocation->span.size();
}

void give_back(Owned entry) {
  release(*entry.allocation);
  if (!entry.pool) return;
  entry.pool->outstanding -= entry.allocation->span.size();
  entry.pool->trim_to(entry.pool->release_threshold);
}

CUdeviceptr allocate_now(size_t bytes, Memory kind) {
  Device& device = current_device();
  check_unsafe_call();
  require_value(bytes > 0, "the size is 0");
  if (kind == Memory::kPinned) {
    require(bytes <= kPinnableBytes - pinned_bytes, CUDA_ERROR_OUT_OF_MEMORY,
            "no more host memory can be pinned");
  } else {
    require_room(device, bytes);
  }
  Allocation& allocation = reserve(bytes, device.ordinal, kind);
  allocation.stage = Allocation::Stage::kLive;
  own(allocation);
  return allocation.span.begin;
}

void free_now(CUdeviceptr address, bool is_pinned) {
  current_device();
  check_unsafe_call();
  if (!address) return;
  const Owned entry = owned_at(address);
  const Memory kind = entry.allocation->kind;
  require_value((kind == Memory::kPinned) == is_pinned,
                "cuMemFreeHost frees pinned memory, and cuMemFree all other");
  disown(address);
  // The driver waits for the device first, but never for stream-ordered memory.
  if (kind != Memory::kPool && kind != Memory::kGraph) {
    host_wait(device_at(entry.allocation->device).all_work);
  }
  give_back(entry);
}

// The address is fixed now, and each launch of the graph makes the allocation anew.
CUdeviceptr allocate_in_graph(size_t bytes, Device& device, Stream& stream) {
  Allocation& allocation = reserve(bytes, device.ordinal, Memory::kGraph);
  const auto run = [&allocation](const Work& work) {
    if (allocation.stage == Allocation::Stage::kLive) {
      throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS,
                  "missing stream wait, not ordered after the free of the last launch's memory"};
    }
    allocation.stage = Allocation::Stage::kLive;
    allocation.created = work.receipt();
  };
  stream.submit("an allocation", run, [&allocation] { own(allocation); });
  stream.capture()->graph->allocations.push_back(&allocation);
  stream.capture()->graph->has_memory_nodes = true;
  return allocation.span.begin;
}

// The header does not say whether a stream-ordered call beside a capture is "potentially unsafe",
// so here it is.
void check_beside_capture(const Stream& stream) {
  stream.check_not_capturing();
  check_unsafe_call();
}

CUdeviceptr allocate_in_order(size_t bytes, Pool& pool, Stream& stream) {
  if (bytes == 0) return 0;
  if (stream.capture()) return allocate_in_graph(bytes, *pool.device, stream);
  check_beside_capture(stream);
  require_room(*pool.device, bytes);
  require(!pool.max_bytes || pool.used + bytes <= pool.max_bytes, CUDA_ERROR_OUT_OF_MEMORY,
          "the pool is at its maximum size");
  Allocation& allocation = reserve(bytes, pool.device->ordinal, Memory::kPool);
  own(allocation, &pool);
  stream.submit("an allocation", [&allocation](const Work& work) {
    if (allocation.stage == Allocation::Stage::kFreed) {
      throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "early free, not ordered after the allocation"};
    }
    allocation.stage = Allocation::Stage::kLive;
    allocation.created = work.receipt();
  });
  return allocation.span.begin;
}

void free_in_order(Owned entry, Stream& stream) {
  const auto run = [entry](const Work& work) {
    check_release(*entry.allocation, work);
    give_back(entry);
  };
  stream.submit("a free", run, [entry] { disown(entry.allocation->span.begin); });
}

void free_in_graph(CUdeviceptr address, Stream& stream) {
  Allocation* allocation = nearest_allocation(address);
  if (!allocation || allocation->kind != Memory::kGraph || allocation->span.begin != address) {
    stream.capture()->violate(CUDA_ERROR_INVALID_VALUE, "a capture can free only graph memory");
  }
  free_in_order({allocation, nullptr}, stream);
  stream.capture()->graph->has_memory_nodes = true;
}

}  // namespace

size_t sim::live_allocation_count() { return owned.size() - pinned_count; }
size_t sim::live_pinned_count() { return pinned_count; }

const Allocation* sim::find_owned(CUdeviceptr address) {
  const auto after = owned.upper_bound(address);
  if (after == owned.begin()) return nullptr;
  const Allocation* allocation = std::prev(after)->second.allocation;
  return address < allocation->span.end ? allocation : nullptr;
}

void sim::prepare_allocations(const Graph& graph, Stream* auto_free) {
  std::map<int, size_t> needed;  // By device. No two of a graph's allocations share memory here.
  for (Allocation* allocation : graph.allocations) {
    if (owned.contains(allocation->span.begin)) {
      require_value(auto_free, "memory from the graph's last launch has not been freed");
      free_in_order({allocation, nullptr}, *auto_free);
    }
    needed[allocation->device] += allocation->span.size();
  }
  for (const auto& [ordinal, bytes] : needed) require_room(device_at(ordinal), bytes);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    *free = free_bytes(current_device());
    *total = current_device().capacity();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, [&] { *address = allocate_now(bytes, Memory::kPlain); });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    require_value(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST,
                  "flags must be CU_MEM_ATTACH_GLOBAL or CU_MEM_ATTACH_HOST");
    *address = allocate_now(bytes, Memory::kManaged);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&] { free_now(address, false); });
}

// With unified addressing, all pinned memory is portable and mapped whatever the flags say.
CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    require_value((flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) == 0,
                  "unknown or unmodelled flags");
    *pointer = reinterpret_cast<void*>(allocate_now(bytes, Memory::kPinned));
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] { free_now(reinterpret_cast<CUdeviceptr>(pointer), true); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    *address = allocate_in_order(bytes, pools.at(default_pool(stream.device)), stream);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return call(__func__,
              [&] { *address = allocate_in_order(bytes, pools.at(pool), stream_of(stream)); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = stream_of(handle);
    if (!address) return;
    if (stream.capture()) return free_in_graph(address, stream);
    check_beside_capture(stream);
    const Owned entry = owned_at(address);
    require(!entry.allocation->is_host_visible(), CUDA_ERROR_NOT_SUPPORTED,
            "managed and pinned memory cannot be freed in stream order");
    free_in_order(entry, stream);
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return call(__func__, [&] { *pool = default_pool(device_at(device)); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    require_value(properties, "the properties are null");
    require_value(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED,
                  "allocType must be CU_MEM_ALLOCATION_TYPE_PINNED");
    require_value(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
                  "only pools of device memory are modelled");
    require_value(properties->handleTypes == CU_MEM_HANDLE_TYPE_NONE,
                  "exportable pools are not modelled");
    require_value(std::ranges::all_of(properties->reserved, [](auto byte) { return byte == 0; }),
                  "the reserved bytes must be 0");
    *pool = pools.add({&device_at(properties->location.id), properties->maxSize});
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    Pool& pool = pools.at(handle);
    switch (attribute) {
      case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        pool.release_threshold = *static_cast<cuuint64_t*>(value);
        break;
      case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        require_value(*static_cast<cuuint64_t*>(value) == 0, "a watermark can only be reset");
        pool.most_reserved = pool.reserved;
        break;
      case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        require_value(*static_cast<cuuint64_t*>(value) == 0, "a watermark can only be reset");
        pool.most_used = pool.used;
        break;
      default: require_value(false, "the attribute is read-only or not modelled");
    }
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    const Pool& pool = pools.at(handle);
    auto& result = *static_cast<cuuint64_t*>(value);
    switch (attribute) {
      case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: result = pool.release_threshold; break;
      case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: result = pool.reserved; break;
      case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: result = pool.used; break;
      case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: result = pool.most_reserved; break;
      case CU_MEMPOOL_ATTR_USED_MEM_HIGH: result = pool.most_used; break;
      default: require_value(false, "the attribute is not modelled");
    }
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes_to_keep) {
  return call(__func__, [&] {
    check_unsafe_call();
    pools.at(pool).trim_to(bytes_to_keep);
  });
}
