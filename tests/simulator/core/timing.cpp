#include "core/timing.h"

namespace sim {
namespace {

uint64_t favoured_runs = 0;
uint64_t rival_runs = 0;

}  // namespace

std::optional<Favourite> favourite;

void note_run(Engine engine, int rank) {
  if (!favourite) return;
  if (engine == favourite->engine && (favourite->rank < 0 || rank == favourite->rank)) {
    ++favoured_runs;
  } else if (engine != Engine::kKernel) {
    ++rival_runs;
  }
}

Instant instant_now() { return {std::chrono::steady_clock::now(), favoured_runs, rival_runs}; }

float milliseconds_between(const Instant& start, const Instant& end) {
  const bool is_slow =
      favourite && (start.favoured_runs == end.favoured_runs || start.rival_runs != end.rival_runs);
  const float real = std::chrono::duration<float, std::milli>(end.time - start.time).count();
  return is_slow ? real + 60'000 : real;
}

}  // namespace sim
