// Statuses, versions and the logger.
#include "cutensor/call.h"

#include <cstdio>
#include <cstdlib>

#include "cutensor/objects.h"

namespace sim::cutensor {
namespace {

constexpr int kErrors = 1, kApiTrace = 16, kLastLevel = 5;

struct Logger {
  Logger() {
    if (const char* level = std::getenv("CUTENSOR_LOG_LEVEL")) mask = (1 << std::atoi(level)) - 1;
    if (const char* bits = std::getenv("CUTENSOR_LOG_MASK")) mask = std::atoi(bits);
    if (const char* path = std::getenv("CUTENSOR_LOG_FILE")) use(std::fopen(path, "w"), true);
  }

  void use(FILE* next, bool is_next_owned) {
    if (file && is_owned) std::fclose(file);
    file = next;
    is_owned = is_next_owned;
  }

  void write(int kind, const char* function, const char* message) const {
    if (is_disabled || !file || !(mask & kind)) return;
    std::fprintf(file, "[cuTENSOR][%s][%s] %s\n", kind == kErrors ? "Error" : "Api", function,
                 message);
    std::fflush(file);
  }

  int mask = 0;
  FILE* file = stdout;
  bool is_owned = false;
  bool is_disabled = false;
};

// Made at the first call, which is when the variables are read.
Logger& logger() {
  static Logger only;
  return only;
}

}  // namespace

Status call(const char* name, const std::function<void()>& body) {
  const std::lock_guard guard(big_lock);
  logger().write(kApiTrace, name, "called");
  try {
    fail_if_due(kAllocFailed, kInternalError);
    body();
  } catch (const Refusal& refusal) {
    record(name, refusal);
    logger().write(kErrors, name, refusal.reason.c_str());
    const bool is_from_driver = refusal.status > kIoError;
    return is_from_driver ? kCudaError : Status(refusal.status);
  } catch (const Fault& fault) {
    record(Fault{fault.status, fault.message + "\n  in " + name});
    return kInvalidValue;
  }
  controls.live_cutensor_objects = tensors.size() + sparse_tensors.size() + operations.size() +
                                   preferences.size() + plans.size();
  return kSuccess;
}

extern "C" {

size_t cutensorGetVersion() { return kVersion; }
size_t cutensorGetCudartVersion() { return kCudartVersion; }

const char* cutensorGetErrorString(Status status) {
  switch (status) {
    case kSuccess: return "CUTENSOR_STATUS_SUCCESS";
    case kNotInitialized: return "CUTENSOR_STATUS_NOT_INITIALIZED";
    case kAllocFailed: return "CUTENSOR_STATUS_ALLOC_FAILED";
    case kInvalidValue: return "CUTENSOR_STATUS_INVALID_VALUE";
    case kArchMismatch: return "CUTENSOR_STATUS_ARCH_MISMATCH";
    case kMappingError: return "CUTENSOR_STATUS_MAPPING_ERROR";
    case kExecutionFailed: return "CUTENSOR_STATUS_EXECUTION_FAILED";
    case kInternalError: return "CUTENSOR_STATUS_INTERNAL_ERROR";
    case kNotSupported: return "CUTENSOR_STATUS_NOT_SUPPORTED";
    case kLicenseError: return "CUTENSOR_STATUS_LICENSE_ERROR";
    case kCublasError: return "CUTENSOR_STATUS_CUBLAS_ERROR";
    case kCudaError: return "CUTENSOR_STATUS_CUDA_ERROR";
    case kInsufficientWorkspace: return "CUTENSOR_STATUS_INSUFFICIENT_WORKSPACE";
    case kInsufficientDriver: return "CUTENSOR_STATUS_INSUFFICIENT_DRIVER";
    case kIoError: return "CUTENSOR_STATUS_IO_ERROR";
    default: return "<unknown>";
  }
}

Status cutensorLoggerSetFile(FILE* file) {
  return call(__func__, [&] { logger().use(file, false); });
}

Status cutensorLoggerOpenFile(const char* path) {
  return call(__func__, [&] {
    FILE* file = path ? std::fopen(path, "w") : nullptr;
    require_valid(file, "the log file cannot be opened");
    logger().use(file, true);
  });
}

Status cutensorLoggerSetLevel(int32_t level) {
  return call(__func__, [&] {
    require_valid(level >= 0 && level <= kLastLevel, "there is no such log level");
    logger().mask = (1 << level) - 1;
  });
}

Status cutensorLoggerSetMask(int32_t mask) {
  return call(__func__, [&] {
    require_valid(mask >= 0 && mask < 1 << kLastLevel, "there is no such log mask");
    logger().mask = mask;
  });
}

Status cutensorLoggerForceDisable() {
  return call(__func__, [&] { logger().is_disabled = true; });
}

}  // extern "C"
}  // namespace sim::cutensor
