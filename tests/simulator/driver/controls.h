// Counts that the driver's files keep and the Python API reads.
#pragma once

#include <cstddef>

namespace sim {

size_t live_allocation_count();
size_t live_event_count();

}  // namespace sim
