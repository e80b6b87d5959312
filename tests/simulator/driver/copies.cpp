// Copies and fills. Host memory is taken to be pageable.
#include <cstring>

#include "core/device.h"
#include "core/memory.h"
#include "driver/call.h"

using namespace sim;

namespace {

Span span_at(CUdeviceptr address, size_t bytes) { return {address, address + bytes}; }
uint8_t* bytes_at(CUdeviceptr address) { return reinterpret_cast<uint8_t*>(address); }

void require_host_pointer(const void* pointer, size_t bytes) {
  require_value(pointer || bytes == 0, "the host pointer is null");
  require_value(!is_device_address(reinterpret_cast<uintptr_t>(pointer)),
                "the host pointer points to device memory");
}

void submit_transfer(CUstream handle, const char* name, size_t bytes,
                     std::function<void(const Work&)> run) {
  current_device();
  Stream& stream = stream_of(handle);
  if (bytes > 0) stream.submit(name, std::move(run));
}

// Unified addressing lets any stream copy any device's memory.
Allocation& use_for_copy(CUdeviceptr address, size_t bytes, Access access, const Work& work) {
  return use(span_at(address, bytes), access, work, Reach::kAnyDevice);
}

// Returns the devices of the destination and the source.
std::pair<int, int> copy_on_device(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                   const Work& work) {
  const Allocation& source = use_for_copy(from, bytes, Access::kRead, work);
  const Allocation& target = use_for_copy(to, bytes, Access::kWrite, work);
  if (span_at(to, bytes).overlaps(span_at(from, bytes))) {
    throw Fault{CUDA_ERROR_INVALID_VALUE, "race: the source and the destination overlap"};
  }
  std::memcpy(bytes_at(to), bytes_at(from), bytes);
  std::memcpy(target.states_at(to), source.states_at(from), bytes);
  return {target.device, source.device};
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require_host_pointer(from, bytes);
    // The driver stages pageable memory before it returns.
    std::string staged(static_cast<const char*>(from), bytes);
    auto run = [to, staged = std::move(staged)](const Work& work) {
      const Allocation& target = use_for_copy(to, staged.size(), Access::kWrite, work);
      std::memcpy(bytes_at(to), staged.data(), staged.size());
      std::memset(target.states_at(to), kWritten, staged.size());
    };
    submit_transfer(stream, "a copy from the host", bytes, std::move(run));
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require_host_pointer(to, bytes);
    submit_transfer(stream, "a copy to the host", bytes, [=](const Work& work) {
      const uint8_t* states = use_for_copy(from, bytes, Access::kRead, work).states_at(from);
      // Unwritten bytes arrive as 0xff, which is NaN in every float format.
      for (size_t i = 0; i < bytes; ++i) {
        static_cast<uint8_t*>(to)[i] = bytes_at(from)[i] | static_cast<uint8_t>(~states[i]);
      }
    });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    submit_transfer(stream, "a copy on the device", bytes,
                    [=](const Work& work) { copy_on_device(to, from, bytes, work); });
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    const std::pair claimed{device_of(to_context).ordinal, device_of(from_context).ordinal};
    submit_transfer(stream, "a copy between devices", bytes, [=](const Work& work) {
      if (copy_on_device(to, from, bytes, work) == claimed) return;
      throw Fault{CUDA_ERROR_INVALID_VALUE,
                  "another device's memory: a pointer is not from the context given for it"};
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    submit_transfer(stream, "a fill", bytes, [=](const Work& work) {
      const Allocation& target = use(span_at(to, bytes), Access::kWrite, work);
      std::memset(bytes_at(to), value, bytes);
      std::memset(target.states_at(to), kWritten, bytes);
    });
  });
}
