#include "core/errors.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace sim {

std::mutex big_lock;
std::optional<Fault> first_fault;
std::string last_refusal;
int64_t calls_before_failure = -1;
bool fails_for_memory = false;

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* buffer = nullptr;
  const int length = vasprintf(&buffer, pattern, arguments);
  va_end(arguments);
  if (length < 0) throw std::bad_alloc();
  std::string result(buffer, length);
  std::free(buffer);
  return result;
}

// Both are printed as well, since a child process has no test around it to ask.
void record(const Fault& fault) {
  if (first_fault) return;
  first_fault = fault;
  std::fprintf(stderr, "simulator: %s\n", fault.message.c_str());
}

void record(const char* call, const Refusal& refusal) {
  last_refusal = format("%s: %s", call, refusal.reason.c_str());
  const bool is_misuse =
      refusal.status != CUDA_ERROR_OUT_OF_MEMORY && refusal.status != CUDA_ERROR_NO_DEVICE;
  if (is_misuse) std::fprintf(stderr, "simulator: %s\n", last_refusal.c_str());
}

}  // namespace sim
