// Copies and fills.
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
  require_value(is_host_address(pointer), "the host pointer points to device memory");
}

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
bool is_pageable(const void* pointer) { return !is_device_address(address_of(pointer)); }

// Unwritten bytes arrive as 0xff, which is NaN in every float format.
void copy_to_host(uint8_t* to, const Allocation& source, CUdeviceptr from, size_t bytes) {
  const uint8_t* states = source.states_at(from);
  for (size_t i = 0; i < bytes; ++i) to[i] = bytes_at(from)[i] | static_cast<uint8_t>(~states[i]);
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

// For any memory but pageable. Returns the destination and the source.
std::pair<const Allocation*, const Allocation*> copy_on_device(CUdeviceptr to, CUdeviceptr from,
                                                               size_t bytes, const Work& work) {
  const Allocation& source = use_for_copy(from, bytes, Access::kRead, work);
  const Allocation& target = use_for_copy(to, bytes, Access::kWrite, work);
  if (span_at(to, bytes).overlaps(span_at(from, bytes))) {
    throw Fault{CUDA_ERROR_INVALID_VALUE, "race: the source and the destination overlap"};
  }
  if (target.is_host_visible()) {
    copy_to_host(bytes_at(to), source, from, bytes);
  } else {
    std::memcpy(bytes_at(to), bytes_at(from), bytes);
    std::memcpy(target.states_at(to), source.states_at(from), bytes);
  }
  return {&target, &source};
}

void copy_from_pageable(CUdeviceptr to, const void* from, size_t bytes, const Work& work) {
  const Allocation& target = use_for_copy(to, bytes, Access::kWrite, work);
  std::memcpy(bytes_at(to), from, bytes);
  std::memset(target.states_at(to), kWritten, bytes);
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require_host_pointer(from, bytes);
    std::function<void(const Work&)> run;
    if (!is_pageable(from)) {
      run = [=](const Work& work) { copy_on_device(to, address_of(from), bytes, work); };
    } else if (stream_of(stream).capture()) {
      // A graph keeps the address, not the bytes.
      run = [=](const Work& work) { copy_from_pageable(to, from, bytes, work); };
    } else {
      // The driver stages pageable memory before it returns.
      run = [to, staged = std::string(static_cast<const char*>(from), bytes)](const Work& work) {
        copy_from_pageable(to, staged.data(), staged.size(), work);
      };
    }
    submit_transfer(stream, "a copy from the host", bytes, std::move(run));
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require_host_pointer(to, bytes);
    submit_transfer(stream, "a copy to the host", bytes, [=](const Work& work) {
      if (is_pageable(to)) {
        const Allocation& source = use_for_copy(from, bytes, Access::kRead, work);
        copy_to_host(static_cast<uint8_t*>(to), source, from, bytes);
      } else {
        copy_on_device(address_of(to), from, bytes, work);
      }
    });
    // Into pageable memory the driver may block until the copy is done, but does not promise to.
    if (bytes > 0 && is_pageable(to) && !stream_of(stream).capture()) ++controls.host_waits;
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
    const int to_device = device_of(to_context).ordinal;
    const int from_device = device_of(from_context).ordinal;
    submit_transfer(stream, "a copy between devices", bytes, [=](const Work& work) {
      const auto [target, source] = copy_on_device(to, from, bytes, work);
      if (target->is_at_home_on(to_device) && source->is_at_home_on(from_device)) return;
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
