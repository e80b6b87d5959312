// The frame around every cuTENSOR entry point.
#pragma once

#include <functional>

#include "core/errors.h"
#include "cutensor/abi.h"

namespace sim::cutensor {

// Runs `body` under the lock, logs it, and turns what it throws into a status.
Status call(const char* name, const std::function<void()>& body);

inline void require_valid(bool holds, const char* reason) { require(holds, kInvalidValue, reason); }

inline void require_supported(bool holds, const char* reason) {
  require(holds, kNotSupported, reason);
}

// For a result that is returned through a pointer.
template <class Value>
Value& result_at(Value* pointer) {
  require_valid(pointer, "there is no room for the result");
  return *pointer;
}

}  // namespace sim::cutensor
