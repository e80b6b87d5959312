// The frame around every driver entry point.
#pragma once

#include <type_traits>

#include "core/errors.h"

namespace sim {

inline bool is_initialised = false;

// Runs `body` under the lock and turns what it throws into a status.
template <class Body>
CUresult call_uninitialised(const char* name, Body body) {
  const std::lock_guard guard(big_lock);
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Refusal& refusal) {
    record(name, refusal);
    return static_cast<CUresult>(refusal.status);
  } catch (const Fault& fault) {
    record(Fault{fault.status, fault.message + "\n  in " + name});
    return fault.status;
  }
}

template <class Body>
CUresult call(const char* name, Body body) {
  return call_uninitialised(name, [&] {
    require(is_initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    fail_if_due(CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN);
    return body();
  });
}

inline void require_value(bool holds, const char* reason) {
  require(holds, CUDA_ERROR_INVALID_VALUE, reason);
}

}  // namespace sim
