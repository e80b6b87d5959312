// Opaque handles. None is ever reused, so a stale one is always recognised.
#pragma once

#include <cstdint>
#include <map>

#include "core/errors.h"

namespace sim {

// Handles need more than 32 bits, as real ones do, so that a truncated one is noticed.
inline uintptr_t last_handle = 0x5100'0000'0000;

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(last_handle += 64);
}

template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* noun) : noun_(noun) {}

  Handle add(Object object) {
    const auto handle = new_handle<Handle>();
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  // A real handle is a pointer, so using a bad one is a fault rather than a refusal.
  Object& at(Handle handle) {
    const auto found = objects_.find(handle);
    if (found != objects_.end()) return found->second;
    throw Fault{CUDA_ERROR_INVALID_HANDLE,
                format("invalid handle: %s %p was destroyed or never created", noun_,
                       static_cast<const void*>(handle))};
  }

  void remove(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

  size_t size() const { return objects_.size(); }

 private:
  const char* noun_;
  std::map<Handle, Object> objects_;
};

}  // namespace sim
