// The driver's memory: where it lies, who may touch it, and which bytes have been written.
//
// An allocation's pages are inaccessible except while queued work uses them, so the host crashes
// on a device pointer just as it would with a GPU. Addresses are never reused. Managed and pinned
// memory is always accessible, and since the host's writes go unseen it always counts as written.
#pragma once

#include <cstdint>
#include <vector>

#include "core/queue.h"

namespace sim {

constexpr uintptr_t kPageBytes = 4096;

// The state of one byte of global or shared memory.
enum ByteState : uint8_t { kUnwritten = 0, kInFlight = 1, kWritten = 0xff };

struct Span {
  uintptr_t begin = UINTPTR_MAX;
  uintptr_t end = 0;

  bool contains(Span other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
  size_t size() const { return end - begin; }
};

enum class Access { kRead, kWrite, kAtomic };

struct Use {
  Receipt by;
  Access access;
  Span span;
};

enum class Memory { kPlain, kPool, kGraph, kManaged, kPinned };

struct Allocation {
  enum class Stage { kPromised, kLive, kFreed };

  Span span;
  int device;
  Memory kind;
  Stage stage = Stage::kPromised;
  bool is_open = false;
  Receipt created;
  std::vector<Use> uses;  // Those that some queued work may still conflict with.

  uint8_t* states_at(uintptr_t address) const;
  bool is_host_visible() const { return kind == Memory::kManaged || kind == Memory::kPinned; }
  bool is_at_home_on(int ordinal) const { return device == ordinal || is_host_visible(); }
};

// Hands out an address. The memory is usable once its stage is `kLive`.
Allocation& reserve(size_t bytes, int device, Memory kind);
void release(Allocation& allocation);

// Throws a Fault unless `work` is ordered after the allocation and all of its uses.
void check_release(const Allocation& allocation, const Work& work);

// Whether the address is in the driver's range, which holds managed and pinned memory too.
bool is_device_address(uintptr_t address);
bool is_host_address(const void* pointer);  // Pageable, pinned or managed.

// The allocation, freed or not, that an address in the driver's range is in or next to, or null.
Allocation* nearest_allocation(uintptr_t address);

enum class Reach { kOwnDevice, kAnyDevice };

// Returns the allocation that holds all of `span`, made accessible until `work` ends.
Allocation& open(Span span, const Work& work, Reach reach = Reach::kOwnDevice);
void close_allocations();

// Notes that `work` touched `span`, and throws a Fault if that races with another stream.
void note_use(Allocation& allocation, Span span, Access access, const Work& work);

// Both of the above.
Allocation& use(Span span, Access access, const Work& work, Reach reach = Reach::kOwnDevice);

// For example "4 bytes at offset 400 of a 400-byte allocation".
std::string describe(Span span, Span within, const char* noun);

}  // namespace sim
