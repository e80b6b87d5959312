// The time that events see, which a test can rig so that autotuning has a known winner.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace sim {

enum class Engine { kKernel, kCublasLt, kCutensor };

struct Favourite {
  Engine engine;
  int rank;  // Negative for any.
};

extern std::optional<Favourite> favourite;

struct Instant {
  std::chrono::steady_clock::time_point time;
  uint64_t favoured_runs;
  uint64_t rival_runs;
};

void note_run(Engine engine, int rank = 0);
Instant instant_now();

// With a favourite, a minute is added unless that ran in between and no other library work did.
// Kernels are never rivals, since a library's route may need some to copy its operands.
float milliseconds_between(const Instant& start, const Instant& end);

}  // namespace sim
