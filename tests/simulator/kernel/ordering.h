// Which accesses within a launch are ordered by its barriers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "core/device.h"

namespace sim {

// When an access happened and who made it. Time 0 means never.
struct Stamp {
  uint32_t time = 0;
  uint16_t thread = 0;
  bool is_atomic = false;
};

// Time advances at each block and each barrier. Nothing orders one block with another.
class Ordering {
 public:
  void begin_launch() {
    now_ = 0;
    block_starts_.clear();
    if (has_warp_barriers_) std::ranges::fill(last_met_, Meetings{});
    has_warp_barriers_ = false;
  }

  void begin_block() {
    block_start_ = barrier_ = ++now_;
    block_starts_.push_back(now_);
  }

  void pass_block_barrier() { barrier_ = ++now_; }

  void pass_warp_barrier(int warp, unsigned mask) {
    ++now_;
    has_warp_barriers_ = true;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (!(mask >> lane & 1)) continue;
      for (int other = 0; other < kWarpSize; ++other) {
        if (mask >> other & 1) last_met_[warp * kWarpSize + lane][other] = now_;
      }
    }
  }

  uint32_t now() const { return now_; }

  // Whether `earlier` is ordered before whatever `thread` does now.
  bool precedes(Stamp earlier, int thread, bool is_shared) const {
    // An earlier block had shared memory of its own.
    if (earlier.time < block_start_) return earlier.time == 0 || is_shared;
    if (earlier.time < barrier_ || earlier.thread == thread) return true;
    return has_warp_barriers_ && earlier.thread / kWarpSize == thread / kWarpSize &&
           earlier.time < last_met_[thread][earlier.thread % kWarpSize];
  }

  uint64_t block_of(Stamp stamp) const {
    return std::ranges::upper_bound(block_starts_, stamp.time) - block_starts_.begin() - 1;
  }

 private:
  using Meetings = std::array<uint32_t, kWarpSize>;

  uint32_t now_ = 0;
  uint32_t block_start_ = 0;
  uint32_t barrier_ = 0;
  bool has_warp_barriers_ = false;
  std::vector<uint32_t> block_starts_;
  Meetings last_met_[kMaxBlockThreads] = {};  // When each thread last synchronised with each lane.
};

inline Ordering ordering;

}  // namespace sim
