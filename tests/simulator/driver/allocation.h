// What the host has allocated and has yet to ask to free.
#pragma once

#include "core/device.h"
#include "core/memory.h"

namespace sim {

// The allocation that holds `address`, or null.
const Allocation* find_owned(CUdeviceptr address);

// Throws a Refusal unless `graph` can make its allocations again. Those that an earlier launch left
// are freed on `auto_free`, if it is not null.
void prepare_allocations(const Graph& graph, Stream* auto_free);

}  // namespace sim
