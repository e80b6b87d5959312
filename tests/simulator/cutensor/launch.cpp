// The calls that queue a plan on a stream.
#include "core/timing.h"
#include "cutensor/objects.h"

namespace sim::cutensor {
namespace {

using Pointers = std::initializer_list<const void*>;

std::vector<uintptr_t> blocks_at(const Operation& operation, size_t index, const void* pointer) {
  const Tensor& tensor = operation.operands[index].tensor;
  const char* name = operation.name_of(index);
  std::vector<uintptr_t> blocks{reinterpret_cast<uintptr_t>(pointer)};
  if (operation.kind == Kind::kBlockSparseContraction) {
    require_valid(tensor.blocks.empty() || (pointer && is_host_address(pointer)),
                  "the lists of blocks must be on the host");
    const auto* list = static_cast<const uintptr_t*>(pointer);
    blocks.assign(list, list + tensor.blocks.size());
  }
  for (uintptr_t address : blocks) {
    if (!address) throw Refusal{kInvalidValue, format("%s is null", name)};
    if (address % tensor.alignment == 0) continue;
    throw Refusal{kInvalidValue, format("%s is not aligned to the %u bytes of its descriptor", name,
                                        tensor.alignment)};
  }
  return blocks;
}

Span workspace_at(const void* pointer, uint64_t bytes, const Plan& plan) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  require_valid(address || bytes == 0, "the workspace is null");
  require_valid(address % 256 == 0, "the workspace is not aligned to 256 bytes");
  require(bytes >= plan.workspace_bytes, kInsufficientWorkspace,
          "the workspace is smaller than the plan requires");
  return {address, address + plan.workspace_bytes};
}

Status launch(const char* name, Kind kind, Handle library, Handle handle, Pointers scalars,
              Pointers operands, CUstream stream_handle, void* workspace = nullptr,
              uint64_t workspace_bytes = 0) {
  return call(name, [&] {
    const Device* device = library_of(library).device;
    require_valid(handle, "the plan is null");
    const Plan& plan = plans.at(handle);
    const Operation& operation = *plan.operation;
    require_valid(operation.kind == kind, "the plan is for another kind of operation");
    require(plan.device == &current_device() && device == plan.device, kArchMismatch,
            "the plan or the handle was created on a device that is not current");
    require(plan.architecture / 10 == compute_capability() / 10, kArchMismatch,
            "the plan is for another architecture");
    Stream& stream = stream_of(stream_handle);
    require_valid(&stream.device == device, "the stream is another device's");

    Arguments arguments{{}, {}, workspace_at(workspace, workspace_bytes, plan)};
    for (const void* scalar : scalars) {
      require_valid(scalar && is_host_address(scalar), "the scalars must be host pointers");
      arguments.scalars.push_back(load(operation.scalar_type(), scalar));
    }
    for (const void* pointer : operands) {
      arguments.pointers.push_back(blocks_at(operation, arguments.pointers.size(), pointer));
    }
    const auto run = [plan, arguments](const Work& work) {
      note_run(Engine::kCutensor, plan.kernel_rank);
      if (!first_fault) execute(*plan.operation, arguments, work);
    };
    stream.submit(name, run, [] { ++controls.cutensor_executions; });
  });
}

}  // namespace

extern "C" {

Status cutensorContract(Handle library, Handle plan, const void* alpha, const void* a,
                        const void* b, const void* beta, const void* c, void* d, void* workspace,
                        uint64_t workspace_bytes, CUstream stream) {
  return launch(__func__, Kind::kContraction, library, plan, {alpha, beta}, {a, b, c, d}, stream,
                workspace, workspace_bytes);
}

Status cutensorContractTrinary(Handle library, Handle plan, const void* alpha, const void* a,
                               const void* b, const void* c, const void* beta, const void* d,
                               void* e, void* workspace, uint64_t workspace_bytes,
                               CUstream stream) {
  return launch(__func__, Kind::kTrinaryContraction, library, plan, {alpha, beta}, {a, b, c, d, e},
                stream, workspace, workspace_bytes);
}

Status cutensorBlockSparseContract(Handle library, Handle plan, const void* alpha,
                                   const void* const* a, const void* const* b, const void* beta,
                                   const void* const* c, void* const* d, void* workspace,
                                   uint64_t workspace_bytes, CUstream stream) {
  return launch(__func__, Kind::kBlockSparseContraction, library, plan, {alpha, beta}, {a, b, c, d},
                stream, workspace, workspace_bytes);
}

Status cutensorReduce(Handle library, Handle plan, const void* alpha, const void* a,
                      const void* beta, const void* c, void* d, void* workspace,
                      uint64_t workspace_bytes, CUstream stream) {
  return launch(__func__, Kind::kReduction, library, plan, {alpha, beta}, {a, c, d}, stream,
                workspace, workspace_bytes);
}

Status cutensorPermute(Handle library, Handle plan, const void* alpha, const void* a, void* b,
                       CUstream stream) {
  return launch(__func__, Kind::kPermutation, library, plan, {alpha}, {a, b}, stream);
}

Status cutensorElementwiseBinaryExecute(Handle library, Handle plan, const void* alpha,
                                        const void* a, const void* gamma, const void* c, void* d,
                                        CUstream stream) {
  return launch(__func__, Kind::kElementwiseBinary, library, plan, {alpha, gamma}, {a, c, d},
                stream);
}

Status cutensorElementwiseTrinaryExecute(Handle library, Handle plan, const void* alpha,
                                         const void* a, const void* beta, const void* b,
                                         const void* gamma, const void* c, void* d,
                                         CUstream stream) {
  return launch(__func__, Kind::kElementwiseTrinary, library, plan, {alpha, beta, gamma},
                {a, b, c, d}, stream);
}

}  // extern "C"
}  // namespace sim::cutensor
