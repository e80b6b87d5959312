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

inline void require(bool holds, int status, const char* reason) {
  if (!holds) throw Refusal{status, reason};
}

}  // namespace sim
