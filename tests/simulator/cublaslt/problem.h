// A matrix multiplication as cuBLASLt's descriptors state it.
#pragma once

#include <cublasLt.h>

#include <cstdint>

#include "core/memory.h"
#include "numeric/numbers.h"

namespace sim {

// A batch of column-major matrices, as stored.
struct Layout {
  int32_t type;
  uint64_t rows;
  uint64_t columns;
  int64_t ld;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batch_count = 1;
  int64_t batch_stride = 0;

  bool operator==(const Layout&) const = default;
};

struct Operation {
  int32_t compute_type;
  int32_t scale_type;
  int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  int32_t transform_a = CUBLAS_OP_N;
  int32_t transform_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  uintptr_t bias = 0;
  int64_t bias_batch_stride = 0;
  int32_t bias_type = -1;
  uintptr_t a_scale = 0, b_scale = 0, d_scale = 0, d_amax = 0;
  int32_t a_scale_mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  int32_t b_scale_mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  int8_t is_fast = 0;

  bool has_bias() const { return epilogue & CUBLASLT_EPILOGUE_BIAS; }
  bool has_vector_scales() const {
    return a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  }
};

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  uint64_t depth() const { return operation.transform_a == CUBLAS_OP_N ? a.columns : a.rows; }
  int32_t bias_type() const {
    if (!is_float8(a.type)) return d.type;
    return c.type == CUDA_R_16F ? CUDA_R_16F : CUDA_R_16BF;
  }
  // Of every matrix's address, in bytes.
  uint32_t least_alignment() const { return is_float8(a.type) ? 16 : a.type == CUDA_R_8I ? 4 : 1; }
};

// Throws a Refusal for what cuBLASLt forbids or the simulator does not model.
void validate(const Problem& problem);

struct Operands {
  Number alpha, beta;
  uintptr_t a, b, c, d;
  Span workspace;  // Empty if the algorithm needs none.
};

// D = scale epilogue(alpha scales op(A) op(B) + beta C + bias). Throws a Fault for a bad access.
void multiply(const Problem& problem, const Operands& operands, const Work& work);

}  // namespace sim
