#include <algorithm>

#include "core/device.h"
#include "cublaslt/problem.h"

namespace sim {
namespace {

void require_valid(bool holds, const char* reason) {
  require(holds, CUBLAS_STATUS_INVALID_VALUE, reason);
}

void require_supported(bool holds, const char* reason) {
  require(holds, CUBLAS_STATUS_NOT_SUPPORTED, reason);
}

void validate_layout(const Layout& layout, bool may_broadcast_columns) {
  require_supported(bytes_of(layout.type) > 0, "a matrix's dtype is unknown or not modelled");
  require_supported(layout.order == CUBLASLT_ORDER_COL, "only column order is modelled");
  require_valid(layout.rows > 0 && layout.columns > 0, "a matrix is empty");
  require_supported(std::max(layout.rows, layout.columns) <= INT32_MAX && layout.ld <= INT32_MAX,
                    "a size or leading dimension does not fit int32");
  require_valid(layout.ld >= int64_t(layout.rows) || (may_broadcast_columns && layout.ld == 0),
                "a leading dimension is below the row count");
  require_valid(layout.batch_count > 0, "a batch count is not positive");
  require_supported(layout.batch_stride >= 0, "a batch stride is negative");
}

void validate_operation(const Operation& operation) {
  require_supported(operation.pointer_mode == CUBLASLT_POINTER_MODE_HOST,
                    "only host scalars are modelled");
  for (int32_t transform : {operation.transform_a, operation.transform_b}) {
    require_valid(transform == CUBLAS_OP_N || transform == CUBLAS_OP_T || transform == CUBLAS_OP_C,
                  "unknown transform");
  }
  switch (operation.epilogue) {
    case CUBLASLT_EPILOGUE_DEFAULT:
    case CUBLASLT_EPILOGUE_BIAS:
    case CUBLASLT_EPILOGUE_RELU:
    case CUBLASLT_EPILOGUE_RELU_BIAS:
    case CUBLASLT_EPILOGUE_GELU:
    case CUBLASLT_EPILOGUE_GELU_BIAS: break;
    default: require_supported(false, "the epilogue is unknown or not modelled");
  }
}

// The tensor cores take 8-bit factors only with the summed axis contiguous.
void require_transposed_a(const Operation& operation) {
  require_supported(operation.transform_a == CUBLAS_OP_T && operation.transform_b == CUBLAS_OP_N,
                    "8-bit factors need A transposed and B not");
}

bool are_columns_aligned(const Layout& layout, int64_t alignment) {
  const int64_t bytes = bytes_of(layout.type);
  return layout.rows * bytes % alignment == 0 && layout.ld * bytes % alignment == 0 &&
         (layout.batch_count == 1 || layout.batch_stride * bytes % alignment == 0);
}

void validate_scales(const Problem& problem) {
  const Operation& operation = problem.operation;
  require_valid(is_float8(problem.d.type) || !(operation.d_scale || operation.d_amax),
                "only a float8 output has a scale or a maximum");
  require_supported(operation.a_scale_mode == operation.b_scale_mode,
                    "the scale modes of A and B differ");
  if (operation.a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F) return;
  require_supported(operation.has_vector_scales(), "block scales are not modelled");
  require_supported(compute_capability() == 90, "vector scales need capability 9.0");
  require_supported(!is_float8(problem.d.type), "vector scales cannot give a float8 output");
  require_supported(problem.d.batch_count == 1, "vector scales are not known to take a batch");
}

void validate_float8(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  require_supported(compute_capability() >= 89, "float8 needs capability 8.9");
  require_supported(
      operation.compute_type == CUBLAS_COMPUTE_32F && operation.scale_type == CUDA_R_32F,
      "float8 needs COMPUTE_32F and float32 scalars");
  require_supported(a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3,
                    "both factors are e5m2");
  const bool is_c_half = c.type == CUDA_R_16F || c.type == CUDA_R_16BF;
  require_supported(is_c_half || c.type == CUDA_R_32F,
                    "with float8 factors C is float16, bfloat16 or float32");
  require_supported(d.type == c.type || (is_c_half && (d.type == a.type || d.type == b.type)),
                    "the output's dtype is neither C's nor, with a 16-bit C, a factor's");
  require_transposed_a(operation);
  for (const Layout& layout : {a, b, c, d}) {
    require_supported(are_columns_aligned(layout, 16),
                      "with float8 factors every column starts and ends at a multiple of 16 bytes");
  }
  validate_scales(problem);
}

// The type of alpha and beta, or -1 if the compute type does not take such factors.
int32_t scale_type_for(int32_t compute_type, int32_t type) {
  const bool is_single = type == CUDA_R_32F || type == CUDA_C_32F;
  switch (compute_type) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return type == CUDA_R_16F || type == CUDA_R_16BF ? CUDA_R_32F : is_single ? type : -1;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return is_single ? type : -1;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return type == CUDA_R_64F || type == CUDA_C_64F ? type : -1;
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC: return type == CUDA_R_8I ? CUDA_R_32I : -1;
    default: throw Refusal{CUBLAS_STATUS_NOT_SUPPORTED, "the compute type is not modelled"};
  }
}

void validate_wider_types(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  require_supported(a.type == b.type, "the dtypes of A and B differ");
  require_supported(c.type == d.type, "the dtypes of C and D differ");
  const int32_t scale_type = scale_type_for(operation.compute_type, a.type);
  require_supported(scale_type != -1, "the compute type does not take factors of that dtype");
  require_supported(operation.scale_type == scale_type, "the scalars have the wrong dtype");
  require_supported(d.type == scale_type || (d.type == a.type && a.type != CUDA_R_8I),
                    "the output's dtype does not go with the inputs'");
  require_supported(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                        !(is_complex(a.type) || a.type == CUDA_R_8I),
                    "complex and int8 products have no epilogue");
  require_valid(!(operation.a_scale || operation.b_scale || operation.d_scale || operation.d_amax ||
                  operation.a_scale_mode || operation.b_scale_mode),
                "only float8 products have scales");
  if (a.type != CUDA_R_8I) return;
  require_transposed_a(operation);
  require_supported(are_columns_aligned(a, 4) && are_columns_aligned(b, 4) && d.rows % 4 == 0,
                    "with int8 factors m, k and their leading dimensions are multiples of 4");
}

}  // namespace

void validate(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  validate_operation(operation);
  for (const Layout* layout : {&a, &b, &c, &d}) {
    validate_layout(*layout, layout == &c);
    require_valid(layout->batch_count == d.batch_count, "the batch counts differ");
  }
  require_valid(d.batch_count == 1 || d.batch_stride > 0, "the output's batch stride is 0");

  if (is_float8(a.type) && is_float8(b.type)) {
    validate_float8(problem);
  } else {
    validate_wider_types(problem);
  }
  require_supported(!operation.has_bias() || operation.bias_type == -1 ||
                        operation.bias_type == problem.bias_type(),
                    "the bias must have the output's dtype, or C's 16-bit one with float8");

  const bool is_a_plain = operation.transform_a == CUBLAS_OP_N;
  const bool is_b_plain = operation.transform_b == CUBLAS_OP_N;
  require_valid((is_b_plain ? b.rows : b.columns) == problem.depth(),
                "the inner sizes of A and B differ");
  require_valid((is_a_plain ? a.rows : a.columns) == d.rows &&
                    (is_b_plain ? b.columns : b.rows) == d.columns,
                "the shape of D is not that of the product");
  require_valid(c.rows == d.rows && c.columns == d.columns, "the shapes of C and D differ");
}

}  // namespace sim
