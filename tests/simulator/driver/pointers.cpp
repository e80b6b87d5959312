// What kind of memory an address belongs to.
#include "driver/allocation.h"
#include "driver/call.h"

using namespace sim;

namespace {

template <class Value>
void store(void* data, Value value) {
  *static_cast<Value*>(data) = value;
}

// `allocation` is null for an address that the driver does not know.
void read_pointer_attribute(void* data, CUpointer_attribute attribute, CUdeviceptr address,
                            const Allocation* allocation) {
  require_value(data, "there is no room for the value");
  const auto is = [&](Memory kind) { return allocation && allocation->kind == kind; };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: {
      // Stream-ordered memory belongs to a device, but to no context.
      const bool has_context = allocation && !is(Memory::kPool) && !is(Memory::kGraph);
      return store(data, has_context ? &device_at(allocation->device) : nullptr);
    }
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: {
      const unsigned type = is(Memory::kPinned) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      return store(data, allocation ? type : 0);
    }
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return store<unsigned>(data, is(Memory::kManaged));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store(data, allocation ? allocation->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return store(data, allocation ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return store(data, allocation && allocation->is_host_visible() ? address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(data, allocation ? allocation->span.begin : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(data, allocation ? allocation->span.size() : 0);
    default: require_value(false, "the attribute is not modelled");
  }
}

}  // namespace

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, [&] {
    const Allocation* allocation = find_owned(address);
    // These are answers rather than misuse, so they are not reported as refusals.
    if (!allocation) return CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !allocation->is_host_visible()) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) current_device();
    read_pointer_attribute(data, attribute, address, allocation);
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr address) {
  return call(__func__, [&] {
    require_value(count > 0 && attributes && data, "there are no attributes");
    for (unsigned i = 0; i < count; ++i) {
      read_pointer_attribute(data[i], attributes[i], address, find_owned(address));
    }
  });
}
