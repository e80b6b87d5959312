// cuBLASLt's entry points: its objects, the heuristic and the call itself.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/device.h"
#include "core/timing.h"
#include "cublaslt/problem.h"

using namespace sim;

namespace {

constexpr uint32_t kFullAlignment = 256;

struct Preference {
  uint64_t max_workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{kFullAlignment, kFullAlignment, kFullAlignment,
                                     kFullAlignment};
};

// What the heuristic writes into the opaque cublasLtMatmulAlgo_t: all that it was promised.
struct Algorithm {
  uint64_t problem;
  uint64_t workspace_bytes;
  std::array<uint32_t, 4> alignments;  // Of A, B, C and D.
  uint32_t bias_alignment;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

Handles<cublasLtHandle_t, Device*> libraries("cuBLASLt handle");
Handles<cublasLtMatmulDesc_t, Operation> operations("matmul descriptor");
Handles<cublasLtMatrixLayout_t, Layout> layouts("matrix layout");
Handles<cublasLtMatmulPreference_t, Preference> preferences("matmul preference");

template <class Body>
cublasStatus_t call(const char* name, Body body) {
  const std::lock_guard guard(big_lock);
  try {
    body();
  } catch (const Refusal& refusal) {
    record(name, refusal);
    if (refusal.status == CUDA_ERROR_INVALID_CONTEXT) return CUBLAS_STATUS_NOT_INITIALIZED;
    const bool is_from_capture = refusal.status >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return is_from_capture ? CUBLAS_STATUS_EXECUTION_FAILED : cublasStatus_t(refusal.status);
  } catch (const Fault& fault) {
    record(Fault{fault.status, fault.message + "\n  in " + name});
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  controls.live_cublas_objects =
      libraries.size() + operations.size() + layouts.size() + preferences.size();
  return CUBLAS_STATUS_SUCCESS;
}

void require_argument(bool holds, const char* reason) {
  require(holds, CUBLAS_STATUS_INVALID_VALUE, reason);
}

struct AttributeValue {
  const void* buffer;
  size_t bytes;

  template <class Field>
  void copy_to(Field& field) const {
    require_argument(buffer && bytes == sizeof field, "the attribute has another size");
    std::memcpy(&field, buffer, sizeof field);
  }
};

[[noreturn]] void refuse_attribute(int attribute) {
  throw Refusal{CUBLAS_STATUS_INVALID_VALUE,
                format("attribute %d is unknown or not modelled", attribute)};
}

Problem problem_of(cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                   cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                   cublasLtMatrixLayout_t d) {
  require_argument(libraries.at(library) == &current_device(),
                   "the handle was created on a device that is not current");
  const Problem problem{operations.at(operation), layouts.at(a), layouts.at(b), layouts.at(c),
                        layouts.at(d)};
  validate(problem);
  return problem;
}

// Covers all that a real algorithm's fitness may depend on, pointers aside.
uint64_t fingerprint(const Problem& problem) {
  const Operation& operation = problem.operation;
  std::string text =
      format("%d %d %u", operation.transform_a, operation.transform_b, operation.epilogue);
  for (const Layout& each : {problem.a, problem.b, problem.c, problem.d}) {
    text += format(" %d %lu %lu %ld %d %ld", each.type, each.rows, each.columns, each.ld,
                   each.batch_count, each.batch_stride);
  }
  return std::hash<std::string>{}(text);
}

uint32_t alignment_of(uintptr_t address) {
  return 1u << std::countr_zero(address | kFullAlignment);
}

Algorithm choose_algorithm(const Problem& problem, const Preference& preference) {
  // Like a split-K kernel, a deep product wants room for partial sums if it may have it.
  const uint64_t partial_sums = 2 * sizeof(float) * problem.d.rows * problem.d.columns;
  const bool is_split = problem.depth() >= 64 && preference.reduction_schemes != 0 &&
                        partial_sums <= preference.max_workspace_bytes;
  return {fingerprint(problem), is_split ? partial_sums : 0, preference.alignments,
          alignment_of(problem.operation.bias)};
}

void check_pointer(const char* name, uintptr_t address, uint32_t promised, const Layout& layout) {
  if (!address) throw Refusal{CUBLAS_STATUS_INVALID_VALUE, format("%s is null", name)};
  const uint32_t needed = std::clamp<uint32_t>(promised, layout.element_bytes(), kFullAlignment);
  if (alignment_of(address) >= needed) return;
  throw Refusal{CUBLAS_STATUS_NOT_SUPPORTED,
                format("%s is aligned to %u bytes, but the algorithm was chosen for %u", name,
                       alignment_of(address), needed)};
}

void check_pointers(const Problem& problem, const Operands& operands, const Algorithm& algorithm) {
  check_pointer("A", operands.a, algorithm.alignments[0], problem.a);
  check_pointer("B", operands.b, algorithm.alignments[1], problem.b);
  if (operands.c || operands.beta != 0) {
    check_pointer("C", operands.c, algorithm.alignments[2], problem.c);
  }
  check_pointer("D", operands.d, algorithm.alignments[3], problem.d);
  if (problem.operation.has_bias()) {
    check_pointer("the bias", problem.operation.bias, algorithm.bias_alignment, problem.d);
  }
  require_argument(operands.c != operands.d || problem.c == problem.d,
                   "C is D, but their layouts differ");
}

float host_scalar(const void* pointer) {
  require_argument(pointer && is_host_address(pointer), "alpha and beta must be host pointers");
  return *static_cast<const float*>(pointer);
}

}  // namespace

size_t cublasLtGetVersion() {
  return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH;
}

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "<unknown>";
  }
}

const char* cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* library) {
  return call(__func__, [&] {
    check_unsafe_call();  // It may allocate.
    *library = libraries.add(&current_device());
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t library) {
  return call(__func__, [&] { libraries.remove(library); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return call(__func__, [&] { *operation = operations.add({compute, scale}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return call(__func__, [&] { operations.remove(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* buffer, size_t bytes) {
  return call(__func__, [&] {
    Operation& operation = operations.at(handle);
    const AttributeValue value{buffer, bytes};
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return value.copy_to(operation.compute_type);
      case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return value.copy_to(operation.scale_type);
      case CUBLASLT_MATMUL_DESC_POINTER_MODE: return value.copy_to(operation.pointer_mode);
      case CUBLASLT_MATMUL_DESC_TRANSA: return value.copy_to(operation.transform_a);
      case CUBLASLT_MATMUL_DESC_TRANSB: return value.copy_to(operation.transform_b);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return value.copy_to(operation.epilogue);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return value.copy_to(operation.bias);
      case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:
        return value.copy_to(operation.bias_batch_stride);
      case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return value.copy_to(operation.bias_type);
      default: refuse_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t ld) {
  return call(__func__, [&] { *layout = layouts.add({type, rows, columns, ld}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call(__func__, [&] { layouts.remove(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* buffer, size_t bytes) {
  return call(__func__, [&] {
    Layout& layout = layouts.at(handle);
    const AttributeValue value{buffer, bytes};
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_TYPE: return value.copy_to(layout.type);
      case CUBLASLT_MATRIX_LAYOUT_ORDER: return value.copy_to(layout.order);
      case CUBLASLT_MATRIX_LAYOUT_ROWS: return value.copy_to(layout.rows);
      case CUBLASLT_MATRIX_LAYOUT_COLS: return value.copy_to(layout.columns);
      case CUBLASLT_MATRIX_LAYOUT_LD: return value.copy_to(layout.ld);
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return value.copy_to(layout.batch_count);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return value.copy_to(layout.batch_stride);
      default: refuse_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call(__func__, [&] { *preference = preferences.add({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call(__func__, [&] { preferences.remove(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* buffer, size_t bytes) {
  return call(__func__, [&] {
    auto& [max_workspace_bytes, reduction_schemes, alignments] = preferences.at(handle);
    const AttributeValue value{buffer, bytes};
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return value.copy_to(max_workspace_bytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return value.copy_to(reduction_schemes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return value.copy_to(alignments[0]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return value.copy_to(alignments[1]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return value.copy_to(alignments[2]);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return value.copy_to(alignments[3]);
      default: refuse_attribute(attribute);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t library, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int requested, cublasLtMatmulHeuristicResult_t results[],
    int* found) {
  return call(__func__, [&] {
    require_argument(requested > 0 && results && found, "there is no room for a result");
    const Algorithm algorithm =
        choose_algorithm(problem_of(library, operation, a, b, c, d), preferences.at(preference));
    for (int i = 0; i < requested; ++i) {
      results[i] = {};
      results[i].state = CUBLAS_STATUS_NOT_SUPPORTED;
    }
    *found = controls.has_cublas_algorithms ? 1 : 0;
    if (*found == 0) return;
    std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
    results[0].workspaceSize = algorithm.workspace_bytes;
    results[0].state = CUBLAS_STATUS_SUCCESS;
    results[0].wavesCount = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    const Problem problem = problem_of(library, operation, a_layout, b_layout, c_layout, d_layout);
    Stream& stream = stream_of(stream_handle);
    require_argument(&stream.device == &current_device(), "the stream is another device's");

    Algorithm algorithm = choose_algorithm(problem, {});
    if (chosen) std::memcpy(&algorithm, chosen, sizeof algorithm);
    require(chosen ? algorithm.problem == fingerprint(problem) : controls.has_cublas_algorithms,
            CUBLAS_STATUS_NOT_SUPPORTED, "the heuristic gave no such algorithm for this problem");

    const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    require_argument(workspace_bytes >= algorithm.workspace_bytes,
                     "the workspace is smaller than the algorithm asked for");
    require_argument(workspace || workspace_bytes == 0, "the workspace is null");
    require_argument(address(workspace) % kFullAlignment == 0,
                     "the workspace is not aligned to 256 bytes");
    const Span used{address(workspace), address(workspace) + algorithm.workspace_bytes};
    const Operands operands{host_scalar(alpha), host_scalar(beta), address(a), address(b),
                            address(c),         address(d),        used};
    check_pointers(problem, operands, algorithm);

    const auto run = [problem, operands](const Work& work) {
      note_run(Engine::kCublasLt);
      if (!first_fault) multiply(problem, operands, work);
    };
    stream.submit("cublasLtMatmul", run, [] { ++controls.matmuls; });
  });
}
