// A tensor operation as cuTENSOR's descriptors state it.
#pragma once

#include <map>
#include <optional>

#include "cutensor/abi.h"
#include "numeric/view.h"

namespace sim::cutensor {

using Modes = std::vector<int32_t>;
using Extents = std::map<int32_t, int64_t>;  // By mode.

struct Block {
  std::vector<int32_t> coordinates;
  Axes axes;

  bool operator==(const Block&) const = default;
};

// A dense tensor is one block, with one section for each mode.
struct Tensor {
  int32_t type;
  uint32_t alignment;
  std::vector<std::vector<int64_t>> sections = {};
  std::vector<Block> blocks = {};

  size_t count() const;
  bool operator==(const Tensor&) const = default;
};

struct Operand {
  Tensor tensor;
  Modes modes;
  Operator unary;

  bool has(int32_t mode) const;
};

enum class Kind {
  kContraction,
  kTrinaryContraction,
  kBlockSparseContraction,
  kReduction,
  kPermutation,
  kElementwiseBinary,
  kElementwiseTrinary,
};

struct Operation {
  Kind kind;
  std::vector<Operand> operands;  // The inputs in the order of the call, and then the output.
  std::vector<Operator> binary;
  Compute compute;
  int32_t tag = 0;
  int32_t is_reproducible = 0;
  std::vector<uint32_t> padding[2] = {};  // Left and right; empty until set.
  Number padding_value = 0;

  const Operand& output() const { return operands.back(); }
  size_t input_count() const { return operands.size() - 1; }
  bool is_contraction() const { return kind <= Kind::kBlockSparseContraction; }
  bool is_elementwise() const { return kind >= Kind::kPermutation; }
  // Whether the last input must be laid out as the output is, and so may be the output.
  bool has_addend() const { return kind != Kind::kPermutation; }

  const char* name_of(size_t operand) const;
  Extents extents() const;
  double term_count() const;  // The product of the extents of all modes.
  int32_t scalar_type() const;
  Precision precision() const;
  uint32_t pad(int side, size_t axis) const;
  Axes padded_output() const;
};

// These throw a Refusal for what cuTENSOR forbids or is not known to allow.
void validate(const Axes& axes);
void validate(const Operation& operation, int capability);

struct Arguments {
  Numbers scalars;                               // In the order of the call.
  std::vector<std::vector<uintptr_t>> pointers;  // By operand and block.
  Span workspace;                                // Empty if the plan needs none.
};

// Throws a Fault for a bad access.
void execute(const Operation& operation, const Arguments& arguments, const Work& work);

}  // namespace sim::cutensor
