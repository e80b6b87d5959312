// The two ways in which a stand-in says no, and the lock that every entry point holds.
#pragma once

#include <cuda.h>

#include <mutex>
#include <optional>
#include <string>

namespace sim {

// A call that the vendor's library would reject: it returns `status` and changes nothing.
struct Refusal {
  int status;
  std::string reason;
};

// Undefined behaviour on real hardware. The first one sticks until a test takes it.
struct Fault {
  CUresult status;
  std::string message;
};

extern std::mutex big_lock;
extern std::optional<Fault> first_fault;
extern std::string last_refusal;

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);

void record(const Fault& fault);
void record(const char* call, const Refusal& refusal);

// How many more calls succeed before one is refused on purpose; negative if none will be.
extern int64_t calls_before_failure;
extern bool fails_for_memory;

// Every entry point starts with this, and names its library's two statuses.
inline void fail_if_due(int out_of_memory, int other) {
  if (calls_before_failure < 0 || calls_before_failure-- > 0) return;
  throw Refusal{fails_for_memory ? out_of_memory : other, "a test has made this call fail"};
}

inline void require(bool holds, int status, const char* reason) {
  if (!holds) throw Refusal{status, reason};
}

}  // namespace sim
