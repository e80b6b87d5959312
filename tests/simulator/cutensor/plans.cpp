// Preferences, workspace sizes and plans.
#include <algorithm>

#include "cutensor/objects.h"

namespace sim::cutensor {
namespace {

int kernel_count(const Operation& operation) { return operation.is_contraction() ? 4 : 2; }

void* field_of(Preference& preference, PlanPreferenceAttribute attribute) {
  switch (attribute) {
    case PlanPreferenceAttribute::kAutotuneMode: return &preference.autotune;
    case PlanPreferenceAttribute::kCacheMode: return &preference.cache;
    case PlanPreferenceAttribute::kIncrementalCount: return &preference.incremental_count;
    case PlanPreferenceAttribute::kAlgo: return &preference.algorithm;
    case PlanPreferenceAttribute::kKernelRank: return &preference.kernel_rank;
    case PlanPreferenceAttribute::kJit: return &preference.jit;
    case PlanPreferenceAttribute::kGpuArch: return &preference.architecture;
    default: throw Refusal{kInvalidValue, "the attribute is unknown"};
  }
}

const Preference& checked(const Preference& preference) {
  require_valid(
      preference.algorithm >= Algo::kGett || preference.algorithm == Algo::kDefaultPatient,
      "the algorithm is unknown");
  require_valid(uint32_t(preference.jit) <= 1 && uint32_t(preference.autotune) <= 1 &&
                    uint32_t(preference.cache) <= 1,
                "the mode is unknown");
  require_valid(preference.kernel_rank >= 0, "the kernel rank is negative");
  require_valid(preference.incremental_count > 0, "the incremental count is not positive");
  return preference;
}

Preference preference_for(const Operation& operation, Handle handle) {
  const Preference given = handle ? preferences.at(handle) : Preference{};
  return operation.kind == Kind::kBlockSparseContraction ? Preference{} : given;
}

struct Workspace {
  uint64_t least;
  uint64_t wanted;
};

// Made-up sizes, each with the cause that a real one has.
Workspace workspace_for(const Operation& operation, const Preference& preference) {
  const auto size_of = [&](size_t index) -> uint64_t {
    const Tensor& tensor = operation.operands[index].tensor;
    return (tensor.count() * bytes_of(tensor.type) + 255) / 256 * 256;
  };
  if (operation.is_elementwise()) return {0, 0};
  const uint64_t output = size_of(operation.input_count());
  if (operation.kind == Kind::kBlockSparseContraction) return {output + 256, output + 256};
  uint64_t least = 0;
  if (operation.kind == Kind::kTrinaryContraction) least += output;  // The intermediate.
  if (preference.algorithm == Algo::kTgett) least += size_of(0);     // Transposed copies.
  if (preference.algorithm == Algo::kTtgt) least += size_of(0) + size_of(1) + output;
  const bool is_deep = operation.term_count() >= 32.0 * operation.output().tensor.count();
  const uint64_t partial_sums = is_deep ? output * (2 + preference.kernel_rank) : 0;
  return {least, least + partial_sums};
}

void check_has_kernel(const Operation& operation, const Preference& preference) {
  const Algo algorithm = preference.algorithm;
  require_supported(algorithm < Algo{0}, "numbered algorithms are not modelled");
  require_supported(operation.is_contraction() || algorithm == Algo::kDefault ||
                        algorithm == Algo::kDefaultPatient,
                    "that algorithm is for contractions only");
  require_supported(preference.kernel_rank < kernel_count(operation),
                    "there is no kernel of that rank");
  require_supported(preference.jit == JitMode::kNone || compute_capability() >= 80,
                    "compiling kernels needs capability 8.0");
}

}  // namespace

extern "C" {

Status cutensorCreatePlanPreference(Handle library, Handle* result, Algo algorithm, JitMode jit) {
  return call(__func__, [&] {
    library_of(library);
    Handle& handle = result_at(result);
    handle = preferences.add(checked({algorithm, jit}));
  });
}

Status cutensorDestroyPlanPreference(Handle preference) {
  return call(__func__, [&] { preferences.remove(preference); });
}

Status cutensorPlanPreferenceSetAttribute(Handle library, Handle handle,
                                          PlanPreferenceAttribute attribute, const void* buffer,
                                          size_t bytes) {
  return call(__func__, [&] {
    library_of(library);
    Preference changed = preferences.at(handle);
    copy_attribute(field_of(changed, attribute), sizeof(int32_t), buffer, bytes);
    const int32_t target = changed.architecture;
    require_supported(attribute != PlanPreferenceAttribute::kGpuArch || target == 80 ||
                          target == 90 || target == 100,
                      "a plan can be for architecture 80, 90 or 100 only");
    preferences.at(handle) = checked(changed);
  });
}

Status cutensorPlanPreferenceGetAttribute(Handle library, Handle handle,
                                          PlanPreferenceAttribute attribute, void* buffer,
                                          size_t bytes) {
  return call(__func__, [&] {
    library_of(library);
    copy_attribute(buffer, bytes, field_of(preferences.at(handle), attribute), sizeof(int32_t));
  });
}

Status cutensorEstimateWorkspaceSize(Handle library, Handle handle, Handle preference,
                                     WorksizePreference amount, uint64_t* result) {
  return call(__func__, [&] {
    library_of(library);
    require_valid(amount >= WorksizePreference::kMin && amount <= WorksizePreference::kMax,
                  "the workspace preference is unknown");
    const Operation& operation = operations.at(handle);
    const auto [least, wanted] = workspace_for(operation, preference_for(operation, preference));
    const bool is_exact = operation.kind == Kind::kBlockSparseContraction;
    result_at(result) = is_exact || amount == WorksizePreference::kMin ? least
                        : amount == WorksizePreference::kDefault       ? 2 * wanted
                                                                       : 4 * wanted;
  });
}

Status cutensorCreatePlan(Handle library_handle, Handle* result, Handle operation_handle,
                          Handle preference_handle, uint64_t workspace_limit) {
  return call(__func__, [&] {
    Library& library = library_of(library_handle);
    Handle& handle = result_at(result);
    require(library.device == &current_device(), kArchMismatch,
            "the handle was created on a device that is not current");
    const Operation& operation = operations.at(operation_handle);
    Preference preference = preference_for(operation, preference_handle);
    if (preference.jit != JitMode::kNone) {
      check_thread_not_capturing("a plan cannot be compiled during a capture");
    }
    require_supported(controls.has_cutensor_kernels, "no kernel suits the operation");
    check_has_kernel(operation, preference);
    if (operation.kind == Kind::kPermutation) validate(operation.padded_output());
    require(workspace_limit >= workspace_for(operation, preference).least, kInsufficientWorkspace,
            "every kernel needs more workspace than the limit");

    if (operation.kind != Kind::kBlockSparseContraction) {
      const uint64_t visits = remember(library, operation, preference);
      const uint64_t trials = std::min(preference.incremental_count, kernel_count(operation));
      if (preference.autotune == AutotuneMode::kIncremental && visits < trials) {
        preference.kernel_rank = visits;
      }
    }
    const auto [least, wanted] = workspace_for(operation, preference);
    handle = plans.add({std::make_shared<Operation>(operation), library.device,
                        preference.architecture, preference.kernel_rank,
                        wanted <= workspace_limit ? wanted : least});
  });
}

Status cutensorDestroyPlan(Handle plan) {
  return call(__func__, [&] { plans.remove(plan); });
}

Status cutensorPlanGetAttribute(Handle library, Handle plan, PlanAttribute attribute, void* buffer,
                                size_t bytes) {
  return call(__func__, [&] {
    library_of(library);
    require_valid(attribute == PlanAttribute::kRequiredWorkspace, "the attribute is unknown");
    copy_attribute(buffer, bytes, &plans.at(plan).workspace_bytes, sizeof(uint64_t));
  });
}

}  // extern "C"
}  // namespace sim::cutensor
