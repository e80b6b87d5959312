// NVIDIA does not document these fields; the tests check them against what NVRTC emits.
#include "kernel/cubin.h"

#include <algorithm>
#include <cstring>

#include "core/errors.h"

namespace sim {

Cubin::Cubin(const void* image) : elf_(image) {
  require(std::strncmp(elf_.image(), ELFMAG, SELFMAG) == 0 && elf_.header().e_machine == EM_CUDA,
          CUDA_ERROR_INVALID_IMAGE, "the image is not a cubin");
}

// The driver is given no length. The two header tables come last in the file.
std::string_view Cubin::bytes() const {
  const Elf64_Ehdr& header = elf_.header();
  return {elf_.image(), std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                                 header.e_phoff + header.e_phnum * header.e_phentsize)};
}

bool Cubin::runs_on(int capability) const {
  const Elf64_Ehdr& header = elf_.header();
  const int target = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  return target / 10 == capability / 10 && target <= capability;
}

std::optional<unsigned> Cubin::launch_bound(const std::string& entry) const {
  // Each record starts with a word of format, attribute and, if a payload follows, its size.
  constexpr uint32_t kHasPayload = 4, kMaxThreads = 5;
  const auto words = elf_.contents<uint32_t>(".nv.info." + entry);
  for (size_t at = 0; at < words.size(); ++at) {
    if ((words[at] & 0xff) != kHasPayload) continue;
    const uint32_t* payload = &words[at] + 1;
    if ((words[at] >> 8 & 0xff) == kMaxThreads) return payload[0] * payload[1] * payload[2];
    at += (words[at] >> 16) / sizeof(uint32_t);
  }
  return std::nullopt;
}

}  // namespace sim
