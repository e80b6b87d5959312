#include "cutensor/operation.h"

#include <algorithm>

namespace sim::cutensor {

size_t Tensor::count() const {
  size_t total = 0;
  for (const Block& block : blocks) total += count_of(block.axes);
  return total;
}

bool Operand::has(int32_t mode) const { return std::ranges::count(modes, mode) > 0; }

const char* Operation::name_of(size_t operand) const {
  static const char* const names[] = {"A", "B", "C", "D", "E"};
  const bool lacks_b = kind == Kind::kReduction || kind == Kind::kElementwiseBinary;
  return names[operand + (lacks_b && operand > 0)];
}

Extents Operation::extents() const {
  Extents all;
  for (const Operand& operand : operands) {
    for (size_t i = 0; i < operand.modes.size(); ++i) {
      int64_t& extent = all[operand.modes[i]] = 0;
      for (int64_t section : operand.tensor.sections[i]) extent += section;
    }
  }
  return all;
}

double Operation::term_count() const {
  double count = 1;
  for (const auto& [mode, extent] : extents()) count *= extent;
  return count;
}

int32_t Operation::scalar_type() const {
  const int32_t type = output().tensor.type;
  const bool is_wide = type == CUDA_R_64F || type == CUDA_C_64F || compute == Compute::k64F;
  if (is_complex(type)) return is_wide ? CUDA_C_64F : CUDA_C_32F;
  return is_wide ? CUDA_R_64F : CUDA_R_32F;
}

Precision Operation::precision() const {
  switch (compute) {
    case Compute::k16F: return Precision::kFloat16;
    case Compute::k16BF: return Precision::kBfloat16;
    case Compute::kTF32: return Precision::kTf32;
    case Compute::k3XTF32: return Precision::kTripleTf32;
    case Compute::k64F:
    case Compute::k8XInt8: return Precision::kFloat64;
    default: return Precision::kFloat32;
  }
}

uint32_t Operation::pad(int side, size_t axis) const {
  return padding[side].empty() ? 0 : padding[side][axis];
}

// The descriptor's extents leave the padding out. A packed output stays packed when it grows.
Axes Operation::padded_output() const {
  Axes axes = output().tensor.blocks[0].axes;
  bool is_packed = true;
  for (int64_t stride = 1; Axis axis : axes) {
    is_packed &= axis.stride == stride;
    stride *= axis.extent;
  }
  int64_t stride = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].extent += int64_t{pad(0, i)} + pad(1, i);
    if (is_packed) axes[i].stride = stride;
    stride *= axes[i].extent;
  }
  return axes;
}

}  // namespace sim::cutensor
