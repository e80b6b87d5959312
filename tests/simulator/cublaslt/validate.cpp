#include <algorithm>

#include "core/errors.h"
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
  require_supported(
      layout.type == CUDA_R_32F || layout.type == CUDA_R_16F || layout.type == CUDA_R_16BF,
      "only float32, float16 and bfloat16 matrices are modelled");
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
  require_supported(operation.compute_type == CUBLAS_COMPUTE_32F, "only COMPUTE_32F is modelled");
  require_supported(operation.scale_type == CUDA_R_32F, "COMPUTE_32F needs float32 scalars");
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

}  // namespace

void validate(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  validate_operation(operation);
  for (const Layout* layout : {&a, &b, &c, &d}) {
    validate_layout(*layout, layout == &c);
    require_valid(layout->batch_count == d.batch_count, "the batch counts differ");
  }
  require_valid(d.batch_count == 1 || d.batch_stride > 0, "the output's batch stride is 0");

  require_supported(a.type == b.type, "the dtypes of A and B differ");
  require_supported(c.type == d.type, "the dtypes of C and D differ");
  require_supported(d.type == a.type || d.type == CUDA_R_32F,
                    "the output's dtype is neither the inputs' nor float32");
  require_supported(
      !operation.has_bias() || operation.bias_type == -1 || operation.bias_type == d.type,
      "the bias must have the output's dtype");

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
