// The tables behind cuGetProcAddress, which is how the bindings find every call, and error texts.
#include <cuda.h>

#include <cstring>

namespace {

struct EntryPoint {
  const char* name;
  int since;  // The CUDA version that introduced this signature, from cudaTypedefs.h.
  void* function;
};

// The name is taken before cuda.h's macros add a version suffix to the function.
#define ENTRY(name, since) {#name, since, reinterpret_cast<void*>(name)}

// Where a call has two signatures, the newer comes first.
const EntryPoint kEntryPoints[] = {
    ENTRY(cuCtxGetCurrent, 4000),
    {"cuCtxGetDevice", 13000, reinterpret_cast<void*>(cuCtxGetDevice_v2)},
    ENTRY(cuCtxGetDevice, 2000),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuCtxRecordEvent, 12050),
    ENTRY(cuCtxSetCurrent, 4000),
    {"cuCtxSynchronize", 13000, reinterpret_cast<void*>(cuCtxSynchronize_v2)},
    ENTRY(cuCtxSynchronize, 2000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGetDefaultMemPool, 11020),
    ENTRY(cuDeviceGetName, 2000),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDeviceTotalMem, 3020),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventElapsedTime, 2000),
    ENTRY(cuEventQuery, 2000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventSynchronize, 2000),
    ENTRY(cuFuncSetAttribute, 9000),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuGetProcAddress, 12000),
    ENTRY(cuGraphDestroy, 10000),
    ENTRY(cuGraphExecDestroy, 10000),
    ENTRY(cuGraphGetNodes, 10000),
    ENTRY(cuGraphInstantiateWithFlags, 11040),
    ENTRY(cuGraphLaunch, 10000),
    ENTRY(cuInit, 2000),
    ENTRY(cuLaunchKernel, 4000),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemAllocAsync, 11020),
    ENTRY(cuMemAllocFromPoolAsync, 11020),
    ENTRY(cuMemAllocHost, 3020),
    ENTRY(cuMemAllocManaged, 6000),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemFreeAsync, 11020),
    ENTRY(cuMemFreeHost, 2000),
    ENTRY(cuMemGetInfo, 3020),
    ENTRY(cuMemHostAlloc, 2020),
    ENTRY(cuMemPoolCreate, 11020),
    ENTRY(cuMemPoolGetAttribute, 11020),
    ENTRY(cuMemPoolSetAttribute, 11020),
    ENTRY(cuMemPoolTrimTo, 11020),
    ENTRY(cuMemcpyDtoDAsync, 3020),
    ENTRY(cuMemcpyDtoHAsync, 3020),
    ENTRY(cuMemcpyHtoDAsync, 3020),
    ENTRY(cuMemcpyPeerAsync, 4000),
    ENTRY(cuMemsetD8Async, 3020),
    ENTRY(cuModuleGetFunction, 2000),
    ENTRY(cuModuleLoadData, 2000),
    ENTRY(cuPointerGetAttribute, 4000),
    ENTRY(cuPointerGetAttributes, 7000),
    ENTRY(cuStreamBeginCapture, 10010),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamEndCapture, 10000),
    {"cuStreamGetCtx", 12050, reinterpret_cast<void*>(cuStreamGetCtx_v2)},
    ENTRY(cuStreamGetCtx, 9020),
    ENTRY(cuStreamGetDevice, 12080),
    ENTRY(cuStreamGetFlags, 5050),
    ENTRY(cuStreamIsCapturing, 10000),
    ENTRY(cuStreamQuery, 2000),
    ENTRY(cuStreamSynchronize, 2000),
    ENTRY(cuStreamWaitEvent, 3020),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
};

struct ErrorText {
  CUresult status;
  const char* name;
  const char* description;
};

#define ERROR_TEXT(status, description) {status, #status, description}

const ErrorText kErrorTexts[] = {
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_SOURCE, "device kernel source is invalid"),
    ERROR_TEXT(CUDA_ERROR_FILE_NOT_FOUND, "file not found"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "the resource is in the wrong state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a dependency on work outside the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR_TEXT(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR_TEXT(CUDA_ERROR_UNKNOWN, "unknown error"),
};

CUresult find_error_text(CUresult status, const char* ErrorText::*field, const char** text) {
  *text = nullptr;
  for (const ErrorText& each : kErrorTexts) {
    if (each.status == status) *text = each.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* outcome) {
  *function = nullptr;
  if (version > CUDA_VERSION) return CUDA_ERROR_INVALID_VALUE;
  if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) return CUDA_ERROR_NOT_SUPPORTED;
  for (const EntryPoint& entry : kEntryPoints) {
    if (entry.since > version || std::strcmp(entry.name, name) != 0) continue;
    *function = entry.function;
    break;
  }
  if (outcome) {
    *outcome = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** text) {
  return find_error_text(status, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  return find_error_text(status, &ErrorText::description, text);
}

// NVRTC calls this, without checking that it exists, to reach the driver's private cache.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}
