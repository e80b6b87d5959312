// Descriptors of tensors and of operations.
#include <algorithm>
#include <bit>

#include "cutensor/objects.h"

namespace sim::cutensor {
namespace {

Axes axes_from(const std::vector<int64_t>& extents, const int64_t* strides) {
  Axes axes;
  for (int64_t packed = 1; int64_t extent : extents) {
    require_valid(extent > 0, "an extent is not positive");
    axes.push_back({extent, strides ? *strides++ : packed});
    packed *= extent;
  }
  validate(axes);
  return axes;
}

// One order of the modes must sort the strides of every block.
void check_stride_order(const std::vector<Block>& blocks, size_t rank) {
  for (size_t i = 0; i < rank; ++i) {
    for (size_t j = 0; j < i; ++j) {
      bool rises = false, falls = false;
      for (const Block& block : blocks) {
        rises |= block.axes[j].stride < block.axes[i].stride;
        falls |= block.axes[j].stride > block.axes[i].stride;
      }
      require_supported(!rises || !falls, "the blocks' strides are not in one order");
    }
  }
}

struct Argument {
  Handle tensor;
  const int32_t* modes;
  Operator unary = Operator::kIdentity;
};

Status describe(const char* name, Handle library, Handle* result, Kind kind,
                std::initializer_list<Argument> arguments, std::initializer_list<Operator> binary,
                Compute compute) {
  return call(name, [&] {
    library_of(library);
    const bool is_sparse = kind == Kind::kBlockSparseContraction;
    Operation operation{kind, {}, binary, compute};
    for (const auto& [handle, modes, unary] : arguments) {
      require_valid(handle, "a tensor descriptor is null");
      const Tensor& tensor = (is_sparse ? sparse_tensors : tensors).at(handle);
      require_valid(modes || tensor.sections.empty(), "a tensor's modes are null");
      operation.operands.push_back({tensor, Modes(modes, modes + tensor.sections.size()), unary});
    }
    require_supported(!is_sparse || arguments.end()[-2].tensor == arguments.end()[-1].tensor,
                      "C and D must have the same descriptor object");
    validate(operation, compute_capability());
    Handle& handle = result_at(result);
    handle = operations.add(std::move(operation));
  });
}

float flops_of(const Operation& operation) {
  const bool has_parts = is_complex(operation.output().tensor.type);
  const double each = operation.is_contraction() ? 2 : 2 * operation.input_count() - 1;
  return operation.term_count() * (has_parts ? 4 * each : each);
}

float moved_bytes_of(const Operation& operation) {
  size_t bytes = 0;
  for (const Operand& each : operation.operands) {
    bytes += each.tensor.count() * bytes_of(each.tensor.type);
  }
  return bytes;
}

using Attribute = OperationDescriptorAttribute;

void check_applies(Attribute attribute, const Operation& operation) {
  const bool is_sparse = operation.kind == Kind::kBlockSparseContraction;
  switch (attribute) {
    case Attribute::kScalarType:
    case Attribute::kMovedBytes: return;
    case Attribute::kTag:
    case Attribute::kFlops:
      return require_supported(!is_sparse, "a block-sparse contraction has no such attribute");
    case Attribute::kPaddingLeft:
    case Attribute::kPaddingRight:
    case Attribute::kPaddingValue:
      return require_supported(operation.kind == Kind::kPermutation,
                               "only a permutation is known to take padding");
    case Attribute::kBlocksparseReproducible:
      return require_valid(is_sparse, "only a block-sparse contraction has that attribute");
    default: require_valid(false, "the attribute is unknown");
  }
}

}  // namespace

extern "C" {

extern const Compute CUTENSOR_COMPUTE_DESC_16F = Compute::k16F;
extern const Compute CUTENSOR_COMPUTE_DESC_16BF = Compute::k16BF;
extern const Compute CUTENSOR_COMPUTE_DESC_TF32 = Compute::kTF32;
extern const Compute CUTENSOR_COMPUTE_DESC_3XTF32 = Compute::k3XTF32;
extern const Compute CUTENSOR_COMPUTE_DESC_32F = Compute::k32F;
extern const Compute CUTENSOR_COMPUTE_DESC_64F = Compute::k64F;
extern const Compute CUTENSOR_COMPUTE_DESC_9X16BF = Compute::k9X16BF;
extern const Compute CUTENSOR_COMPUTE_DESC_8XINT8 = Compute::k8XInt8;
extern const Compute CUTENSOR_COMPUTE_DESC_64F_FIXEDPOINT_EMULATED = Compute::k8XInt8;
extern const Compute CUTENSOR_COMPUTE_DESC_4X16F = Compute::k4X16F;

Status cutensorCreateTensorDescriptor(Handle library, Handle* result, uint32_t rank,
                                      const int64_t* extents, const int64_t* strides, int32_t type,
                                      uint32_t alignment) {
  return call(__func__, [&] {
    library_of(library);
    require_supported(rank <= 64, "there are more than 64 modes");
    require_valid(extents || rank == 0, "the extents are null");
    require_supported(bytes_of(type) > 1 && type != CUDA_R_32I, "no operation takes that dtype");
    require_valid(std::has_single_bit(alignment) && alignment % bytes_of(type) == 0,
                  "the alignment is not a power of two that holds whole elements");
    Tensor tensor{type, alignment};
    for (uint32_t i = 0; i < rank; ++i) tensor.sections.push_back({extents[i]});
    tensor.blocks.push_back({{}, axes_from({extents, extents + rank}, strides)});
    Handle& handle = result_at(result);
    handle = tensors.add(std::move(tensor));
  });
}

Status cutensorCreateBlockSparseTensorDescriptor(Handle library, Handle* result, uint32_t rank,
                                                 uint64_t block_count, const uint32_t* counts,
                                                 const int64_t* extents, const int32_t* coordinates,
                                                 const int64_t* strides, int32_t type) {
  return call(__func__, [&] {
    library_of(library);
    require_supported(rank <= 32, "there are more than 32 modes");
    require_valid(rank == 0 || (counts && extents && (coordinates || block_count == 0)),
                  "the sections or the coordinates are null");
    require_supported(bytes_of(type) >= 4 && type != CUDA_R_32I,
                      "no block-sparse operation takes that dtype");
    Tensor tensor{type, uint32_t(bytes_of(type))};
    for (uint32_t i = 0; i < rank; extents += counts[i++]) {
      require_valid(counts[i] > 0, "a mode has no sections");
      const auto& sections = tensor.sections.emplace_back(extents, extents + counts[i]);
      require_valid(std::ranges::min(sections) > 0, "an extent is not positive");
    }
    for (uint64_t block = 0; block < block_count; ++block, coordinates += rank) {
      const std::vector<int32_t> place(coordinates, coordinates + rank);
      require_valid(std::ranges::count(tensor.blocks, place, &Block::coordinates) == 0,
                    "a block is listed twice");
      std::vector<int64_t> shape;
      for (uint32_t i = 0; i < rank; ++i) {
        require_valid(uint32_t(place[i]) < counts[i], "a block lies outside the sections");
        shape.push_back(tensor.sections[i][place[i]]);
      }
      tensor.blocks.push_back(
          {place, axes_from(shape, strides ? strides + block * rank : nullptr)});
    }
    check_stride_order(tensor.blocks, rank);
    Handle& handle = result_at(result);
    handle = sparse_tensors.add(std::move(tensor));
  });
}

Status cutensorDestroyTensorDescriptor(Handle tensor) {
  return call(__func__, [&] { tensors.remove(tensor); });
}

Status cutensorDestroyBlockSparseTensorDescriptor(Handle tensor) {
  return call(__func__, [&] { sparse_tensors.remove(tensor); });
}

#define INPUT(x) Handle x, const int32_t *x##_modes, Operator x##_unary
#define OUTPUT Handle out, const int32_t *modes
#define ARGUMENT(x) {x, x##_modes, x##_unary}

Status cutensorCreateContraction(Handle library, Handle* result, INPUT(a), INPUT(b), INPUT(c),
                                 OUTPUT, Compute compute) {
  return describe(__func__, library, result, Kind::kContraction,
                  {ARGUMENT(a), ARGUMENT(b), ARGUMENT(c), {out, modes}}, {}, compute);
}

Status cutensorCreateContractionTrinary(Handle library, Handle* result, INPUT(a), INPUT(b),
                                        INPUT(c), INPUT(d), OUTPUT, Compute compute) {
  return describe(__func__, library, result, Kind::kTrinaryContraction,
                  {ARGUMENT(a), ARGUMENT(b), ARGUMENT(c), ARGUMENT(d), {out, modes}}, {}, compute);
}

Status cutensorCreateBlockSparseContraction(Handle library, Handle* result, INPUT(a), INPUT(b),
                                            INPUT(c), OUTPUT, Compute compute) {
  return describe(__func__, library, result, Kind::kBlockSparseContraction,
                  {ARGUMENT(a), ARGUMENT(b), ARGUMENT(c), {out, modes}}, {}, compute);
}

Status cutensorCreateReduction(Handle library, Handle* result, INPUT(a), INPUT(c), OUTPUT,
                               Operator reduce, Compute compute) {
  return describe(__func__, library, result, Kind::kReduction,
                  {ARGUMENT(a), ARGUMENT(c), {out, modes}}, {reduce}, compute);
}

Status cutensorCreatePermutation(Handle library, Handle* result, INPUT(a), OUTPUT,
                                 Compute compute) {
  return describe(__func__, library, result, Kind::kPermutation, {ARGUMENT(a), {out, modes}}, {},
                  compute);
}

Status cutensorCreateElementwiseBinary(Handle library, Handle* result, INPUT(a), INPUT(c), OUTPUT,
                                       Operator ac, Compute compute) {
  return describe(__func__, library, result, Kind::kElementwiseBinary,
                  {ARGUMENT(a), ARGUMENT(c), {out, modes}}, {ac}, compute);
}

Status cutensorCreateElementwiseTrinary(Handle library, Handle* result, INPUT(a), INPUT(b),
                                        INPUT(c), OUTPUT, Operator ab, Operator abc,
                                        Compute compute) {
  return describe(__func__, library, result, Kind::kElementwiseTrinary,
                  {ARGUMENT(a), ARGUMENT(b), ARGUMENT(c), {out, modes}}, {ab, abc}, compute);
}

#undef INPUT
#undef OUTPUT
#undef ARGUMENT

Status cutensorDestroyOperationDescriptor(Handle operation) {
  return call(__func__, [&] { operations.remove(operation); });
}

Status cutensorOperationDescriptorSetAttribute(Handle library, Handle handle, Attribute attribute,
                                               const void* buffer, size_t bytes) {
  return call(__func__, [&] {
    library_of(library);
    Operation& operation = operations.at(handle);
    check_applies(attribute, operation);
    const Tensor& output = operation.output().tensor;
    const auto take = [&](void* field, size_t size) { copy_attribute(field, size, buffer, bytes); };
    switch (attribute) {
      case Attribute::kTag: return take(&operation.tag, sizeof(int32_t));
      case Attribute::kBlocksparseReproducible:
        return take(&operation.is_reproducible, sizeof(int32_t));
      case Attribute::kPaddingLeft:
      case Attribute::kPaddingRight: {
        std::vector<uint32_t> padding(output.sections.size());
        take(padding.data(), padding.size() * sizeof(uint32_t));
        for (size_t i = 0; i < padding.size(); ++i) {
          require_supported(!padding[i] || output.sections[i][0] > 1,
                            "a mode of extent 1 cannot be padded");
        }
        operation.padding[attribute == Attribute::kPaddingRight] = padding;
        return;
      }
      case Attribute::kPaddingValue: {
        char element[sizeof(Number)];
        take(element, bytes_of(output.type));
        operation.padding_value = load(output.type, element);
        return;
      }
      default: require_valid(false, "the attribute can only be read");
    }
  });
}

Status cutensorOperationDescriptorGetAttribute(Handle library, Handle handle, Attribute attribute,
                                               void* buffer, size_t bytes) {
  return call(__func__, [&] {
    library_of(library);
    const Operation& operation = operations.at(handle);
    check_applies(attribute, operation);
    const Tensor& output = operation.output().tensor;
    const auto give = [&](auto value) { copy_attribute(buffer, bytes, &value, sizeof value); };
    switch (attribute) {
      case Attribute::kTag: return give(operation.tag);
      case Attribute::kScalarType: return give(operation.scalar_type());
      case Attribute::kFlops: return give(flops_of(operation));
      case Attribute::kMovedBytes: return give(moved_bytes_of(operation));
      case Attribute::kBlocksparseReproducible: return give(operation.is_reproducible);
      case Attribute::kPaddingValue: {
        char element[sizeof(Number)];
        store(output.type, element, operation.padding_value);
        return copy_attribute(buffer, bytes, element, bytes_of(output.type));
      }
      default: {
        std::vector<uint32_t> padding = operation.padding[attribute == Attribute::kPaddingRight];
        padding.resize(output.sections.size());
        copy_attribute(buffer, bytes, padding.data(), padding.size() * sizeof(uint32_t));
      }
    }
  });
}

}  // extern "C"
}  // namespace sim::cutensor
