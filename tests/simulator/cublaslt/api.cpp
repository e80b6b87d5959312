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
  int32_t rank;  // Its place among the heuristic's results.
  int32_t id;
  int32_t splits;
  uint32_t reduction_scheme;
  uint32_t tile;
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
    fail_if_due(CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_INTERNAL_ERROR);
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

// The member of an object that an attribute names.
struct Field {
  template <class Value>
  Field(Value& value) : address(&value), bytes(sizeof value) {}

  void set(const void* buffer, size_t size) const {
    require_argument(buffer && size == bytes, "the attribute has another size");
    std::memcpy(address, buffer, bytes);
  }

  void get(void* buffer, size_t size, size_t* written) const {
    require_argument(size ? buffer && size == bytes : written != nullptr,
                     "the attribute has another size");
    if (size) std::memcpy(buffer, address, bytes);
    if (written) *written = bytes;
  }

  void* address;
  size_t bytes;
};

[[noreturn]] void refuse_attribute(int attribute) {
  throw Refusal{CUBLAS_STATUS_INVALID_VALUE,
                format("attribute %d is unknown or not modelled", attribute)};
}

Field field_of(Operation& operation, cublasLtMatmulDescAttributes_t attribute) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return operation.compute_type;
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return operation.scale_type;
    case CUBLASLT_MATMUL_DESC_POINTER_MODE: return operation.pointer_mode;
    case CUBLASLT_MATMUL_DESC_TRANSA: return operation.transform_a;
    case CUBLASLT_MATMUL_DESC_TRANSB: return operation.transform_b;
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return operation.epilogue;
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return operation.bias;
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE: return operation.bias_batch_stride;
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return operation.bias_type;
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return operation.a_scale;
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return operation.b_scale;
    case CUBLASLT_MATMUL_DESC_D_SCALE_POINTER: return operation.d_scale;
    case CUBLASLT_MATMUL_DESC_AMAX_D_POINTER: return operation.d_amax;
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return operation.a_scale_mode;
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return operation.b_scale_mode;
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM: return operation.is_fast;
    default: refuse_attribute(attribute);
  }
}

Field field_of(Layout& layout, cublasLtMatrixLayoutAttribute_t attribute) {
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE: return layout.type;
    case CUBLASLT_MATRIX_LAYOUT_ORDER: return layout.order;
    case CUBLASLT_MATRIX_LAYOUT_ROWS: return layout.rows;
    case CUBLASLT_MATRIX_LAYOUT_COLS: return layout.columns;
    case CUBLASLT_MATRIX_LAYOUT_LD: return layout.ld;
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return layout.batch_count;
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return layout.batch_stride;
    default: refuse_attribute(attribute);
  }
}

Field field_of(Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return preference.max_workspace_bytes;
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return preference.reduction_schemes;
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return preference.alignments[0];
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return preference.alignments[1];
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return preference.alignments[2];
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return preference.alignments[3];
    default: refuse_attribute(attribute);
  }
}

Field field_of(Algorithm& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  static uint32_t unused = 0;
  static uint16_t unused_shape = 0;
  switch (attribute) {
    case CUBLASLT_ALGO_CONFIG_ID: return algorithm.id;
    case CUBLASLT_ALGO_CONFIG_TILE_ID: return algorithm.tile;
    case CUBLASLT_ALGO_CONFIG_SPLITK_NUM: return algorithm.splits;
    case CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME: return algorithm.reduction_scheme;
    case CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING:
    case CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION:
    case CUBLASLT_ALGO_CONFIG_STAGES_ID: return unused;
    case CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID:
    case CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID: return unused_shape;
    default: refuse_attribute(attribute);
  }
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
      format("%d %d %u %d %d %d", operation.transform_a, operation.transform_b, operation.epilogue,
             operation.compute_type, operation.a_scale_mode, operation.is_fast);
  for (const Layout& each : {problem.a, problem.b, problem.c, problem.d}) {
    text += format(" %d %lu %lu %ld %d %ld", each.type, each.rows, each.columns, each.ld,
                   each.batch_count, each.batch_stride);
  }
  return std::hash<std::string>{}(text);
}

uint32_t alignment_of(uintptr_t address) {
  return 1u << std::countr_zero(address | kFullAlignment);
}

// Best first.
std::vector<Algorithm> algorithms_for(const Problem& problem, const Preference& preference) {
  require(std::ranges::min(preference.alignments) >= problem.least_alignment(),
          CUBLAS_STATUS_NOT_SUPPORTED, "8-bit factors need better aligned matrices");
  const uint32_t schemes = preference.reduction_schemes & CUBLASLT_REDUCTION_SCHEME_MASK;
  const uint32_t scheme =
      schemes & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE + 0u
                                                       : schemes & -schemes;
  const uint64_t sums = bytes_of(problem.operation.scale_type) * problem.d.rows * problem.d.columns;
  std::vector<Algorithm> algorithms;
  // Like a split-K kernel, a deep product wants room for partial sums if it may have it.
  for (int32_t id = 0; int32_t splits : {2, 1, 4, 1, 1}) {
    const bool is_split = splits > 1;
    // The last one stages its result, so that even a shallow product has a choice of sizes.
    const uint64_t bytes = is_split ? splits * sums : id == 4 ? sums : 0;
    ++id;
    if (bytes > preference.max_workspace_bytes) continue;
    if (is_split && (problem.depth() < 64 || !scheme)) continue;
    algorithms.push_back({fingerprint(problem), bytes, preference.alignments,
                          alignment_of(problem.operation.bias), int32_t(algorithms.size()), id,
                          splits, is_split ? scheme : 0, CUBLASLT_MATMUL_TILE_32x32 + 0u + id});
  }
  if (!controls.has_cublas_algorithms) algorithms.clear();
  return algorithms;
}

Algorithm unpacked(const cublasLtMatmulAlgo_t* opaque) {
  require_argument(opaque, "the algorithm is null");
  Algorithm algorithm;
  std::memcpy(&algorithm, opaque, sizeof algorithm);
  return algorithm;
}

// With none given, it is the heuristic's first for the default preferences.
Algorithm algorithm_to_run(const Problem& problem, const cublasLtMatmulAlgo_t* given) {
  const auto found = given ? std::vector{unpacked(given)} : algorithms_for(problem, {});
  require(!found.empty() && found[0].problem == fingerprint(problem), CUBLAS_STATUS_NOT_SUPPORTED,
          "the heuristic gave no such algorithm for this problem");
  return found[0];
}

void describe_in(cublasLtMatmulHeuristicResult_t& result, const Algorithm& algorithm) {
  result.workspaceSize = algorithm.workspace_bytes;
  result.state = CUBLAS_STATUS_SUCCESS;
  result.wavesCount = 1;
}

void check_pointer(const char* name, uintptr_t address, uint32_t promised, int32_t type) {
  if (!address) throw Refusal{CUBLAS_STATUS_INVALID_VALUE, format("%s is null", name)};
  const uint32_t needed = std::clamp<uint32_t>(promised, bytes_of(type), kFullAlignment);
  if (alignment_of(address) >= needed) return;
  throw Refusal{CUBLAS_STATUS_NOT_SUPPORTED,
                format("%s is aligned to %u bytes, but the algorithm was chosen for %u", name,
                       alignment_of(address), needed)};
}

void check_pointers(const Problem& problem, const Operands& operands, const Algorithm& algorithm) {
  check_pointer("A", operands.a, algorithm.alignments[0], problem.a.type);
  check_pointer("B", operands.b, algorithm.alignments[1], problem.b.type);
  if (operands.c || operands.beta != 0.0) {
    check_pointer("C", operands.c, algorithm.alignments[2], problem.c.type);
  }
  check_pointer("D", operands.d, algorithm.alignments[3], problem.d.type);
  const Operation& operation = problem.operation;
  if (operation.has_bias()) {
    check_pointer("the bias", operation.bias, algorithm.bias_alignment, problem.bias_type());
  }
  if (operation.has_vector_scales()) {
    check_pointer("the scale of A", operation.a_scale, 16, CUDA_R_32F);
    check_pointer("the scale of B", operation.b_scale, 16, CUDA_R_32F);
  }
  for (auto each : {operation.a_scale, operation.b_scale, operation.d_scale, operation.d_amax}) {
    if (each) check_pointer("a scale", each, 0, CUDA_R_32F);
  }
  require_argument(operands.c != operands.d || problem.c == problem.d,
                   "C is D, but their layouts differ");
}

Number host_scalar(const void* pointer, int32_t type) {
  require_argument(pointer && is_host_address(pointer), "alpha and beta must be host pointers");
  const Number value = load(type, pointer);
  require(type != CUDA_R_32I || value == 0.0 || value == 1.0, CUBLAS_STATUS_NOT_SUPPORTED,
          "int32 scalars are known to work only as 0 or 1");
  return value;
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
  return call(__func__, [&] { field_of(operations.at(handle), attribute).set(buffer, bytes); });
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              void* buffer, size_t bytes, size_t* written) {
  return call(__func__,
              [&] { field_of(operations.at(handle), attribute).get(buffer, bytes, written); });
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
  return call(__func__, [&] { field_of(layouts.at(handle), attribute).set(buffer, bytes); });
}

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                void* buffer, size_t bytes, size_t* written) {
  return call(__func__,
              [&] { field_of(layouts.at(handle), attribute).get(buffer, bytes, written); });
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
  return call(__func__, [&] { field_of(preferences.at(handle), attribute).set(buffer, bytes); });
}

cublasStatus_t cublasLtMatmulPreferenceGetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    void* buffer, size_t bytes, size_t* written) {
  return call(__func__,
              [&] { field_of(preferences.at(handle), attribute).get(buffer, bytes, written); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t library, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int requested, cublasLtMatmulHeuristicResult_t results[],
    int* found) {
  return call(__func__, [&] {
    require_argument(requested > 0 && results && found, "there is no room for a result");
    const std::vector<Algorithm> algorithms =
        algorithms_for(problem_of(library, operation, a, b, c, d), preferences.at(preference));
    *found = std::min<int>(requested, algorithms.size());
    for (int i = 0; i < requested; ++i) {
      results[i] = {};
      results[i].state = CUBLAS_STATUS_NOT_SUPPORTED;
      if (i >= *found) continue;
      std::memcpy(&results[i].algo, &algorithms[i], sizeof(Algorithm));
      describe_in(results[i], algorithms[i]);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t library, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* given,
                                       cublasLtMatmulHeuristicResult_t* result) {
  return call(__func__, [&] {
    require_argument(given && result, "the algorithm or the result is null");
    describe_in(*result, algorithm_to_run(problem_of(library, operation, a, b, c, d), given));
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* given,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* buffer, size_t bytes, size_t* written) {
  return call(__func__, [&] {
    Algorithm algorithm = unpacked(given);
    field_of(algorithm, attribute).get(buffer, bytes, written);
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

    const Algorithm algorithm = algorithm_to_run(problem, chosen);

    const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    require_argument(workspace_bytes >= algorithm.workspace_bytes,
                     "the workspace is smaller than the algorithm asked for");
    require_argument(workspace || workspace_bytes == 0, "the workspace is null");
    require_argument(address(workspace) % kFullAlignment == 0,
                     "the workspace is not aligned to 256 bytes");
    const Span used{address(workspace), address(workspace) + algorithm.workspace_bytes};
    const int32_t type = problem.operation.scale_type;
    const Number scale = host_scalar(alpha, type), c_scale = host_scalar(beta, type);
    const Operands operands{scale, c_scale, address(a), address(b), address(c), address(d), used};
    check_pointers(problem, operands, algorithm);

    const auto run = [problem, operands, rank = algorithm.rank](const Work& work) {
      note_run(Engine::kCublasLt, rank);
      if (!first_fault) multiply(problem, operands, work);
    };
    stream.submit("cublasLtMatmul", run, [] { ++controls.matmuls; });
  });
}
