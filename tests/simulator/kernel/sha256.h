// SHA-256 (FIPS 180-4), by which the kernel cache names a cubin.
#pragma once

#include <string>
#include <string_view>

namespace sim {

std::string sha256_hex(std::string_view data);

}  // namespace sim
