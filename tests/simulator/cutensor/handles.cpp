// Library handles, the caches of plans and of compiled kernels, and their files.
#include <algorithm>
#include <cstdio>

#include "cutensor/objects.h"

namespace sim::cutensor {
namespace {

using Lines = std::vector<CacheLine>;
using File = std::unique_ptr<FILE, int (*)(FILE*)>;

Lines compiled_kernels;

uint64_t key_of(const Operation& operation, const Preference& preference) {
  std::string text = format("%d %lx %d %d %d %d", int(operation.kind), uintptr_t(operation.compute),
                            operation.tag, int(preference.algorithm), int(preference.jit),
                            preference.kernel_rank);
  for (Operator op : operation.binary) text += format(" %d", int(op));
  for (const auto& [tensor, modes, unary] : operation.operands) {
    text += format(";%d %u %d", tensor.type, tensor.alignment, int(unary));
    for (size_t i = 0; i < modes.size(); ++i) {
      const Axis axis = tensor.blocks[0].axes[i];
      text += format(",%d %ld %ld", modes[i], axis.extent, axis.stride);
    }
  }
  return std::hash<std::string>{}(text);
}

// Makes the key's line the last, and returns its count of earlier visits.
uint64_t visit(Lines& lines, uint64_t key) {
  const auto found = std::ranges::find(lines, key, &CacheLine::key);
  const uint64_t visits = found == lines.end() ? 0 : found->visits;
  if (found != lines.end()) lines.erase(found);
  lines.push_back({key, visits + 1});
  return visits;
}

std::string heading(const char* kind) {
  return format("%s of cuTENSOR %zu, CUDA %zu, sm_%d\n", kind, kVersion, kCudartVersion,
                compute_capability());
}

File open_file(const char* path, const char* mode) {
  require_valid(path, "the file name is null");
  File file(std::fopen(path, mode), std::fclose);
  require(file != nullptr, kIoError, "the file cannot be opened");
  return file;
}

void write_lines(const char* path, const char* kind, const Lines& lines) {
  const File file = open_file(path, "w");
  std::fprintf(file.get(), "%s%zu\n", heading(kind).c_str(), lines.size());
  for (CacheLine line : lines) std::fprintf(file.get(), "%lx %lu\n", line.key, line.visits);
  require(std::fflush(file.get()) == 0, kIoError, "the file cannot be written");
}

Lines read_lines(const char* path, const char* kind) {
  const File file = open_file(path, "r");
  char first[128];
  require(std::fgets(first, sizeof first, file.get()), kIoError, "the file is cut short");
  require_valid(first == heading(kind), "the file is not a cache of this version and device");
  size_t count = 0;
  require(std::fscanf(file.get(), "%zu", &count) == 1, kIoError, "the file is cut short");
  Lines lines;
  for (CacheLine line; lines.size() < count; lines.push_back(line)) {
    require(std::fscanf(file.get(), "%lx %lu", &line.key, &line.visits) == 2, kIoError,
            "the file is cut short");
  }
  return lines;
}

void require_compiler(Handle library) {
  library_of(library);
  require_supported(compute_capability() >= 80, "compiling kernels needs capability 8.0");
}

}  // namespace

uint64_t remember(Library& library, const Operation& operation, const Preference& preference) {
  const uint64_t key = key_of(operation, preference);
  if (preference.jit != JitMode::kNone) visit(compiled_kernels, key);
  if (preference.cache == CacheMode::kNone) return 0;
  const uint64_t visits = visit(library.cache, key);
  if (library.cache.size() > library.cache_capacity) library.cache.erase(library.cache.begin());
  return visits;
}

extern "C" {

Status cutensorCreate(Handle* result) {
  return call(__func__, [&] {
    check_unsafe_call();  // It blocks, and may allocate.
    Handle& handle = result_at(result);
    handle = libraries.add({&current_device()});
  });
}

Status cutensorDestroy(Handle library) {
  return call(__func__, [&] { libraries.remove(library); });
}

Status cutensorHandleResizePlanCache(Handle handle, uint32_t capacity) {
  return call(__func__, [&] {
    Library& library = library_of(handle);
    library.cache_capacity = capacity;
    library.cache.clear();
  });
}

Status cutensorHandleWritePlanCacheToFile(Handle handle, const char* path) {
  return call(__func__, [&] {
    const Library& library = library_of(handle);
    require_valid(library.cache_capacity > 0, "the handle has no plan cache");
    write_lines(path, "plans", library.cache);
  });
}

Status cutensorHandleReadPlanCacheFromFile(Handle handle, const char* path, uint32_t* count) {
  return call(__func__, [&] {
    Library& library = library_of(handle);
    const Lines lines = read_lines(path, "plans");
    result_at(count) = lines.size();
    require(lines.size() <= library.cache_capacity, kInsufficientWorkspace,
            "the file holds more plans than the cache can");
    library.cache = lines;
  });
}

Status cutensorWriteKernelCacheToFile(Handle library, const char* path) {
  return call(__func__, [&] {
    require_compiler(library);
    write_lines(path, "kernels", compiled_kernels);
  });
}

Status cutensorReadKernelCacheFromFile(Handle library, const char* path) {
  return call(__func__, [&] {
    require_compiler(library);
    for (CacheLine line : read_lines(path, "kernels")) visit(compiled_kernels, line.key);
  });
}

}  // extern "C"
}  // namespace sim::cutensor
