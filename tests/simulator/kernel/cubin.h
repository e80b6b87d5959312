// The few facts that the simulator takes from a cubin rather than from its source.
#pragma once

#include <optional>
#include <string>

#include "kernel/elf.h"

namespace sim {

class Cubin {
 public:
  explicit Cubin(const void* image);

  std::string_view bytes() const;
  bool runs_on(int capability) const;
  std::optional<unsigned> launch_bound(const std::string& entry) const;

 private:
  Elf elf_;
};

}  // namespace sim
