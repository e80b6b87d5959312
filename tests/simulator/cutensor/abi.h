// The numbers of cuTENSOR's interface. Its headers are not installed, so a test compares these with
// the Python bindings' enums of the same names.
#pragma once

#include <cstdint>

namespace sim::cutensor {

constexpr size_t kVersion = 20900;
constexpr size_t kCudartVersion = 13000;

enum Status : int32_t {
  kSuccess = 0,
  kNotInitialized = 1,
  kAllocFailed = 3,
  kInvalidValue = 7,
  kArchMismatch = 8,
  kMappingError = 11,
  kExecutionFailed = 13,
  kInternalError = 14,
  kNotSupported = 15,
  kLicenseError = 16,
  kCublasError = 17,
  kCudaError = 18,
  kInsufficientWorkspace = 19,
  kInsufficientDriver = 20,
  kIoError = 21,
};

enum class Operator : int32_t {
  kIdentity = 1,
  kSqrt = 2,
  kAdd = 3,
  kMul = 5,
  kMax = 6,
  kMin = 7,
  kRelu = 8,
  kConj = 9,
  kRcp = 10,
  kSigmoid = 11,
  kTanh = 12,
  kExp = 22,
  kLog = 23,
  kAbs = 24,
  kNeg = 25,
  kSin = 26,
  kCos = 27,
  kTan = 28,
  kSinh = 29,
  kCosh = 30,
  kAsin = 31,
  kAcos = 32,
  kAtan = 33,
  kAsinh = 34,
  kAcosh = 35,
  kAtanh = 36,
  kCeil = 37,
  kFloor = 38,
  kMish = 39,
  kSwish = 40,
  kSoftPlus = 41,
  kSoftSign = 42,
  kUnknown = 126,
};

enum class Algo : int32_t {
  kDefaultPatient = -6,
  kGett = -4,
  kTgett = -3,
  kTtgt = -2,
  kDefault = -1,
};

enum class WorksizePreference : int32_t { kMin = 1, kDefault = 2, kMax = 3 };
enum class AutotuneMode : int32_t { kNone = 0, kIncremental = 1 };
enum class JitMode : int32_t { kNone = 0, kDefault = 1 };
enum class CacheMode : int32_t { kNone = 0, kPedantic = 1 };
enum class PlanAttribute : int32_t { kRequiredWorkspace = 0 };

enum class OperationDescriptorAttribute : int32_t {
  kTag = 0,
  kScalarType = 1,
  kFlops = 2,
  kMovedBytes = 3,
  kPaddingLeft = 4,
  kPaddingRight = 5,
  kPaddingValue = 6,
  kBlocksparseReproducible = 14,
};

enum class PlanPreferenceAttribute : int32_t {
  kAutotuneMode = 0,
  kCacheMode = 1,
  kIncrementalCount = 2,
  kAlgo = 3,
  kKernelRank = 4,
  kJit = 5,
  kGpuArch = 6,
};

// The values of the compute descriptors, which callers take for pointers.
enum class Compute : uintptr_t {
  k16F = 0x5000'0000'0000,
  k16BF,
  kTF32,
  k3XTF32,
  k32F,
  k64F,
  k9X16BF,
  k8XInt8,
  k4X16F,
};

}  // namespace sim::cutensor
