#include <algorithm>

#include "cutensor/call.h"
#include "cutensor/operation.h"

namespace sim::cutensor {
namespace {

template <class Value, class... Options>
bool is_any(Value value, Options... options) {
  return ((value == options) || ...);
}

bool suits_contraction(Compute compute, int32_t type, int capability) {
  const bool is_single = is_any(type, CUDA_R_32F, CUDA_C_32F);
  const bool is_double = is_any(type, CUDA_R_64F, CUDA_C_64F);
  switch (compute) {
    case Compute::k32F: return type != CUDA_R_16BF || capability >= 80;
    case Compute::k64F: return is_double;
    case Compute::k16F: return type == CUDA_R_32F;
    case Compute::k16BF: return type == CUDA_R_32F && capability >= 80;
    case Compute::kTF32:
    case Compute::k3XTF32: return is_single && capability >= 80;
    case Compute::k9X16BF: return is_single && capability >= 90;
    case Compute::k8XInt8: return is_double && capability >= 90;
    default: return is_single && capability >= 100;
  }
}

bool is_native(Compute compute, int32_t type) {
  if (type == CUDA_R_16F) return is_any(compute, Compute::k16F, Compute::k32F);
  if (type == CUDA_R_16BF) return is_any(compute, Compute::k16BF, Compute::k32F);
  return compute == (is_any(type, CUDA_R_32F, CUDA_C_32F) ? Compute::k32F : Compute::k64F);
}

bool narrows(Compute compute, int32_t from, int32_t to) {
  return is_native(compute, from) &&
         ((from == CUDA_R_32F && to == CUDA_R_16F) || (from == CUDA_R_64F && to == CUDA_R_32F) ||
          (from == CUDA_C_64F && to == CUDA_C_32F));
}

bool are_types_listed(const Operation& operation, int capability) {
  const Compute compute = operation.compute;
  const int32_t a = operation.operands[0].tensor.type, b = operation.operands[1].tensor.type;
  const int32_t out = operation.output().tensor.type;
  const bool is_uniform = std::ranges::all_of(
      operation.operands, [&](const Operand& each) { return each.tensor.type == out; });
  if (is_any(operation.kind, Kind::kContraction, Kind::kTrinaryContraction) && is_uniform) {
    return suits_contraction(compute, out, capability);
  }
  if (is_uniform) return is_native(compute, out);
  switch (operation.kind) {
    case Kind::kContraction:
      return compute == Compute::k64F && out == CUDA_C_64F &&
             ((a == CUDA_R_64F && b == out) || (a == out && b == CUDA_R_64F));
    case Kind::kPermutation: return narrows(compute, a, out) || narrows(compute, out, a);
    case Kind::kElementwiseBinary: return narrows(compute, a, out);
    case Kind::kElementwiseTrinary: return a == b && narrows(compute, a, out);
    default: return false;
  }
}

bool is_binary(Operator op) {
  return is_any(op, Operator::kAdd, Operator::kMul, Operator::kMax, Operator::kMin);
}

bool is_unary(Operator op) {
  return is_any(op, Operator::kIdentity, Operator::kSqrt) ||
         (op >= Operator::kRelu && op <= Operator::kTanh) ||
         (op >= Operator::kExp && op <= Operator::kSoftSign);
}

void validate_operators(const Operation& operation) {
  for (size_t i = 0; i < operation.input_count(); ++i) {
    const Operand& input = operation.operands[i];
    require_valid(is_unary(input.unary), "an operand's operator is not unary");
    if (input.unary == Operator::kIdentity) continue;
    require_supported(operation.kind != Kind::kBlockSparseContraction,
                      "a block-sparse contraction takes only IDENTITY");
    require_supported(!operation.is_contraction() || i + 1 < operation.input_count(),
                      "a contraction's addend takes only IDENTITY");
    if (input.unary == Operator::kConj) continue;
    require_supported(!operation.is_contraction(), "a factor takes only IDENTITY or CONJ");
    require_supported(!is_complex(input.tensor.type),
                      "a complex operand is known to take only IDENTITY or CONJ");
  }
  for (Operator op : operation.binary) {
    require_valid(is_binary(op), "the combining operator is not binary");
    require_supported(
        !is_complex(operation.output().tensor.type) || is_any(op, Operator::kAdd, Operator::kMul),
        "complex numbers have no order");
  }
}

void validate_extents(const Operation& operation) {
  std::map<int32_t, std::vector<int64_t>> sections;
  for (const Operand& operand : operation.operands) {
    for (size_t i = 0; i < operand.modes.size(); ++i) {
      require(std::ranges::count(operand.modes, operand.modes[i]) == 1,
              operation.is_elementwise() ? kInvalidValue : kNotSupported,
              "a mode appears twice in one tensor");
      const std::vector<int64_t>& own = operand.tensor.sections[i];
      require_valid(sections.try_emplace(operand.modes[i], own).first->second == own,
                    "a mode's extents differ between tensors");
    }
  }
  require_supported(sections.size() <= 64, "there are more than 64 modes");
}

void validate_modes(const Operation& operation) {
  bool is_reducing = false;
  for (const auto& [mode, extent] : operation.extents()) {
    const bool is_kept = operation.output().has(mode);
    if (operation.is_elementwise()) {
      require_valid(is_kept, "an input's mode is not in the output");
      continue;
    }
    const auto holders = std::count_if(operation.operands.begin(), operation.operands.end() - 2,
                                       [&](const Operand& each) { return each.has(mode); });
    require_valid(holders > 0, "a mode appears only in the output");
    require_supported(!operation.is_contraction() || is_kept || holders > 1 || extent == 1,
                      "summing a mode that only one factor has is not known to work");
    is_reducing |= !is_kept;
  }
  require_supported(is_reducing || operation.kind != Kind::kReduction, "no mode is reduced");
}

}  // namespace

void validate(const Axes& axes) {
  Axes sorted = axes;
  std::ranges::sort(sorted, {}, &Axis::stride);
  int64_t reach = 0;
  for (Axis axis : sorted) {
    require_valid(axis.extent > 0, "an extent is not positive");
    require_valid(axis.stride > 0, "a stride is not positive");
    require_valid(axis.extent == 1 || axis.stride > reach, "the strides overlap");
    reach += (axis.extent - 1) * axis.stride;
  }
}

void validate(const Operation& operation, int capability) {
  require_valid(operation.compute >= Compute::k16F && operation.compute <= Compute::k4X16F,
                "that is not a compute descriptor");
  if (operation.has_addend()) {
    const Operand& addend = operation.operands[operation.input_count() - 1];
    require_supported(addend.modes == operation.output().modes,
                      "the last input and the output must have identical modes");
    require_supported(addend.tensor == operation.output().tensor,
                      "the last input and the output must have identical descriptors");
  }
  require_supported(are_types_listed(operation, capability),
                    "this device has no such combination of dtypes and compute type");
  validate_operators(operation);
  validate_extents(operation);
  validate_modes(operation);
}

}  // namespace sim::cutensor
