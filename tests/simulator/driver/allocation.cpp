// Allocation, plain and stream-ordered. A pool keeps nothing back, so it is only a set of counters.
#include <algorithm>

#include "core/device.h"
#include "core/memory.h"
#include "driver/call.h"
#include "driver/controls.h"

using namespace sim;

namespace {

struct Pool {
  Device* device;
  size_t max_bytes = 0;  // 0 for no limit.
  cuuint64_t release_threshold = 0;
  cuuint64_t used = 0;
  cuuint64_t most_used = 0;
};

struct Owned {
  Allocation* allocation;
  Pool* pool;  // Null for cuMemAlloc.
};

Handles<CUmemoryPool, Pool> pools("memory pool");
std::map<CUdeviceptr, Owned> owned;  // What the host has yet to ask to free.

CUmemoryPool default_pool(Device& device) {
  static std::map<int, CUmemoryPool> by_device;
  CUmemoryPool& pool = by_device[device.ordinal];
  if (!pool) pool = pools.add({&device});
  return pool;
}

size_t free_bytes(const Device& device) {
  return device.capacity() - std::min(device.capacity(), device.used_bytes);
}

Allocation& take_memory(Device& device, size_t bytes, Pool* pool) {
  require(bytes <= free_bytes(device), CUDA_ERROR_OUT_OF_MEMORY, "the device is out of memory");
  require(!pool || !pool->max_bytes || pool->used + bytes <= pool->max_bytes,
          CUDA_ERROR_OUT_OF_MEMORY, "the pool is at its maximum size");
  Allocation& allocation = reserve(bytes, device.ordinal);
  device.used_bytes += bytes;
  if (pool) {
    pool->used += bytes;
    pool->most_used = std::max(pool->most_used, pool->used);
  }
  owned[allocation.span.begin] = {&allocation, pool};
  return allocation;
}

Owned disown(CUdeviceptr address) {
  const auto found = owned.find(address);
  if (found == owned.end()) {
    throw Fault{CUDA_ERROR_INVALID_VALUE,
                format("invalid free: %#llx is not the start of a live allocation", address)};
  }
  const Owned entry = found->second;
  owned.erase(found);
  device_at(entry.allocation->device).used_bytes -= entry.allocation->span.size();
  if (entry.pool) entry.pool->used -= entry.allocation->span.size();
  return entry;
}

CUdeviceptr allocate_in_order(size_t bytes, Pool& pool, Stream& stream) {
  if (bytes == 0) return 0;
  Allocation& allocation = take_memory(*pool.device, bytes, &pool);
  stream.submit("an allocation", [&allocation](const Work& work) {
    if (allocation.stage == Allocation::Stage::kFreed) {
      throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "early free, not ordered after the allocation"};
    }
    allocation.stage = Allocation::Stage::kLive;
    allocation.created = work.receipt();
  });
  return allocation.span.begin;
}

}  // namespace

size_t sim::live_allocation_count() { return owned.size(); }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    *free = free_bytes(current_device());
    *total = current_device().capacity();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, [&] {
    require_value(bytes > 0, "the size is 0");
    Allocation& allocation = take_memory(current_device(), bytes, nullptr);
    allocation.stage = Allocation::Stage::kLive;
    *address = allocation.span.begin;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&] {
    current_device();
    if (!address) return;
    const auto [allocation, pool] = disown(address);
    // The driver waits for the device before it frees plain memory, but never for a pool's.
    if (!pool) host_wait(device_at(allocation->device).all_work);
    release(*allocation);
  });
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
    stream.submit("a free", [allocation = disown(address).allocation](const Work& work) {
      check_release(*allocation, work);
      release(*allocation);
    });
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
      case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: result = pool.used; break;
      case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      case CU_MEMPOOL_ATTR_USED_MEM_HIGH: result = pool.most_used; break;
      default: require_value(false, "the attribute is not modelled");
    }
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return call(__func__, [&] { pools.at(pool); });
}
