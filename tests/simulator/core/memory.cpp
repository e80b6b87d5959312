#include "core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>

#include "core/errors.h"

namespace sim {
namespace {

// The arena is address space only. Its upper half mirrors the lower with one ByteState a byte.
constexpr uintptr_t kArenaBytes = uintptr_t{1} << 42;
constexpr uintptr_t kGapBytes = 64 << 10;
constexpr uintptr_t kAlignment = 256;
constexpr int kSparseMapping = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

uintptr_t arena = 0;
uintptr_t next_page = 0;
std::deque<Allocation> allocations;  // By address; freed ones stay, to be named in a fault.
std::vector<Allocation*> open_allocations;

void check_system_call(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::abort();
}

void map_arena() {
  void* base = mmap(nullptr, 2 * kArenaBytes, PROT_NONE, kSparseMapping, -1, 0);
  check_system_call(base != MAP_FAILED, "simulator: reserving address space");
  arena = reinterpret_cast<uintptr_t>(base);
  next_page = arena + kGapBytes;
  void* states = reinterpret_cast<void*>(arena + kArenaBytes);
  check_system_call(mprotect(states, kArenaBytes, PROT_READ | PROT_WRITE) == 0,
                    "simulator: mapping shadow memory");
  // A huge page would make each sparse row cost 2 MiB.
  madvise(base, 2 * kArenaBytes, MADV_NOHUGEPAGE);
}

Span pages_of(const Allocation& allocation) {
  return {allocation.span.begin & -kPageBytes,
          (allocation.span.end + kPageBytes - 1) & -kPageBytes};
}

void protect(const Allocation& allocation, int protection) {
  const Span pages = pages_of(allocation);
  check_system_call(mprotect(reinterpret_cast<void*>(pages.begin), pages.size(), protection) == 0,
                    "simulator: protecting device memory");
}

[[noreturn]] void bad_access(const char* kind, Span span, const Allocation& allocation) {
  throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS,
              format("%s: %s on device %d", kind,
                     describe(span, allocation.span, "allocation").c_str(), allocation.device)};
}

bool is_created_before(const Allocation& allocation, const Work& work) {
  return allocation.stage != Allocation::Stage::kPromised && work.follows(allocation.created);
}

// Atomics are how streams share a flag on purpose, so they count for lifetime only.
bool conflict(Access first, Access second) {
  if (first == Access::kAtomic || second == Access::kAtomic) return false;
  return first == Access::kWrite || second == Access::kWrite;
}

}  // namespace

uint8_t* Allocation::states_at(uintptr_t address) const {
  return reinterpret_cast<uint8_t*>(address + kArenaBytes);
}

bool is_device_address(uintptr_t address) { return arena && address - arena < kArenaBytes; }

// Gaps are shared out between neighbours, so that an underrun names the right allocation.
Allocation* nearest_allocation(uintptr_t address) {
  if (!is_device_address(address)) return nullptr;
  const auto after = std::upper_bound(
      allocations.begin(), allocations.end(), address + kGapBytes / 2,
      [](uintptr_t limit, const Allocation& each) { return limit < each.span.begin; });
  return after == allocations.begin() ? nullptr : &*(after - 1);
}

bool is_host_address(const void* pointer) {
  const Allocation* allocation = nearest_allocation(reinterpret_cast<uintptr_t>(pointer));
  return !allocation || allocation->is_host_visible();
}

Allocation& reserve(size_t bytes, int device, Memory kind) {
  if (!arena) map_arena();
  require(bytes < kArenaBytes && is_device_address(next_page + bytes + kGapBytes),
          CUDA_ERROR_OUT_OF_MEMORY, "the simulator has used up its address space");
  // Exactly the alignment that the driver promises, and no more.
  const uintptr_t begin = next_page + kAlignment;
  Allocation& allocation = allocations.emplace_back();
  allocation.span = {begin, begin + bytes};
  allocation.device = device;
  allocation.kind = kind;
  next_page = pages_of(allocation).end + kGapBytes;
  if (allocation.is_host_visible()) {
    protect(allocation, PROT_READ | PROT_WRITE);
    allocation.is_open = true;
    std::memset(reinterpret_cast<void*>(begin), 0xff, bytes);
    std::memset(allocation.states_at(begin), kWritten, bytes);
  }
  return allocation;
}

void release(Allocation& allocation) {
  allocation.stage = Allocation::Stage::kFreed;
  std::vector<Use>().swap(allocation.uses);
  const Span pages = pages_of(allocation);
  void* data = reinterpret_cast<void*>(pages.begin);
  // A fresh mapping merges with its neighbours, which keeps the process under its mapping limit.
  check_system_call(mmap(data, pages.size(), PROT_NONE, kSparseMapping | MAP_FIXED, -1, 0) == data,
                    "simulator: freeing device memory");
  madvise(data, pages.size(), MADV_NOHUGEPAGE);
  madvise(allocation.states_at(pages.begin), pages.size(), MADV_DONTNEED);
}

void check_release(const Allocation& allocation, const Work& work) {
  if (!is_created_before(allocation, work)) {
    bad_access("early free, not ordered after the allocation", allocation.span, allocation);
  }
  for (const Use& earlier : allocation.uses) {
    if (work.follows(earlier.by)) continue;
    const std::string kind = format("early free, not ordered after %s on stream %u",
                                    earlier.by.name.c_str(), earlier.by.stream);
    bad_access(kind.c_str(), earlier.span, allocation);
  }
}

Allocation& open(Span span, const Work& work, Reach reach) {
  Allocation* allocation = nearest_allocation(span.begin);
  if (!allocation) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS,
                format("out of bounds: %#lx is not device memory", span.begin)};
  }
  if (span.end < span.begin || !allocation->span.contains(span)) {
    bad_access("out of bounds", span, *allocation);
  }
  if (allocation->stage == Allocation::Stage::kFreed) {
    bad_access("use after free", span, *allocation);
  }
  if (!is_created_before(*allocation, work)) {
    bad_access("missing stream wait, use not ordered after the allocation", span, *allocation);
  }
  if (reach == Reach::kOwnDevice && !allocation->is_at_home_on(work.device)) {
    bad_access("another device's memory", span, *allocation);
  }
  if (!allocation->is_open) {
    protect(*allocation, PROT_READ | PROT_WRITE);
    allocation->is_open = true;
    open_allocations.push_back(allocation);
  }
  return *allocation;
}

void close_allocations() {
  for (Allocation* allocation : open_allocations) {
    protect(*allocation, PROT_NONE);
    allocation->is_open = false;
  }
  open_allocations.clear();
}

void note_use(Allocation& allocation, Span span, Access access, const Work& work) {
  for (const Use& earlier : allocation.uses) {
    if (!conflict(earlier.access, access) || !earlier.span.overlaps(span)) continue;
    if (work.follows(earlier.by)) continue;
    const std::string kind =
        format("missing stream wait, a %s is not ordered with the %s by %s on stream %u",
               access == Access::kRead ? "read" : "write",
               earlier.access == Access::kRead ? "read" : "write", earlier.by.name.c_str(),
               earlier.by.stream);
    bad_access(kind.c_str(), span, allocation);
  }
  std::erase_if(allocation.uses, [&](const Use& earlier) {
    const bool is_superseded =
        earlier.by.stream == work.stream && earlier.access == access && span.contains(earlier.span);
    return is_superseded || is_history(earlier.by);
  });
  allocation.uses.push_back({work.receipt(), access, span});
}

Allocation& use(Span span, Access access, const Work& work, Reach reach) {
  Allocation& allocation = open(span, work, reach);
  note_use(allocation, span, access, work);
  return allocation;
}

std::string describe(Span span, Span within, const char* noun) {
  return format("%zu bytes at offset %ld of a %zu-byte %s", span.size(),
                static_cast<long>(span.begin - within.begin), within.size(), noun);
}

}  // namespace sim
