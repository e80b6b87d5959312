// Initialisation, device queries and the per-thread context stack.
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

#include "core/device.h"
#include "driver/call.h"

using namespace sim;

namespace {

int device_attribute(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return compute_capability() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return compute_capability() % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kWarpSize;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return kMaxBlockThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return kOptInSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return kOptInSharedBytes + 1024;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1'000'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 64;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    default:
      throw Refusal{CUDA_ERROR_INVALID_VALUE, format("attribute %d is not modelled", attribute)};
  }
}

Device& named_or_current(CUcontext context) {
  return context ? device_of(context) : current_device();
}

CUresult synchronize(const Device& device) {
  check_context_wide_call(device);
  check_unsafe_call();
  return host_wait(device.all_work);
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return call_uninitialised(__func__, [&] {
    require_value(flags == 0, "flags must be 0");
    require(!devices().empty(), CUDA_ERROR_NO_DEVICE, "there is no device");
    // A child that is forked from here on can neither use the driver nor start it again.
    static const int registered = pthread_atfork(nullptr, nullptr, [] { is_initialised = false; });
    static const pid_t starter = getpid();
    require(!registered && starter == getpid(), CUDA_ERROR_NOT_INITIALIZED, "this is a forked child");
    is_initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = devices().size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { *device = device_at(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    require_value(name && length > 0, "there is no room for the name");
    std::snprintf(name, length, "CUDA Simulator %d", device_at(device).ordinal);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    device_at(device);
    *value = device_attribute(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, [&] { *bytes = device_at(device).capacity(); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return call(__func__, [&] {
    Device& device = device_at(ordinal);
    device.is_retained = true;
    *context = reinterpret_cast<CUcontext>(&device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] {
    *context = context_stack.empty() ? nullptr : reinterpret_cast<CUcontext>(context_stack.back());
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { *device = current_device().ordinal; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return call(__func__, [&] { *device = named_or_current(context).ordinal; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    Device* device = context ? &device_of(context) : nullptr;
    if (!context_stack.empty()) context_stack.pop_back();
    if (device) context_stack.push_back(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] { context_stack.push_back(&device_of(context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    Device& device = current_device();
    if (context) *context = reinterpret_cast<CUcontext>(&device);
    context_stack.pop_back();
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] { return synchronize(current_device()); });
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return call(__func__, [&] { return synchronize(named_or_current(context)); });
}
