// Counts that the driver's files keep and the Python API reads.
#pragma once

#include <cstddef>

namespace sim {

size_t live_allocation_count();
size_t live_pinned_count();
size_t live_event_count();
size_t live_graph_count();

}  // namespace sim
