// A view of a 64-bit ELF file in memory: a cubin, or a kernel compiled for the host.
#pragma once

#include <elf.h>

#include <span>
#include <string_view>

namespace sim {

class Elf {
 public:
  explicit Elf(const void* image) : image_(static_cast<const char*>(image)) {}

  const char* image() const { return image_; }
  const Elf64_Ehdr& header() const { return *reinterpret_cast<const Elf64_Ehdr*>(image_); }

  std::span<const Elf64_Shdr> sections() const {
    return {reinterpret_cast<const Elf64_Shdr*>(image_ + header().e_shoff), header().e_shnum};
  }

  // The contents of the named section as an array; empty if there is none.
  template <class T>
  std::span<const T> contents(std::string_view name) const {
    const char* names = image_ + sections()[header().e_shstrndx].sh_offset;
    for (const Elf64_Shdr& section : sections()) {
      if (name != names + section.sh_name) continue;
      return {reinterpret_cast<const T*>(image_ + section.sh_offset), section.sh_size / sizeof(T)};
    }
    return {};
  }

 private:
  const char* image_;
};

}  // namespace sim
