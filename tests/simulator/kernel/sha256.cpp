#include "kernel/sha256.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/errors.h"

namespace sim {
namespace {

struct HashConstants {
  std::array<uint32_t, 8> initial;
  std::array<uint32_t, 64> rounds;

  // The standard defines them as the fractional bits of the roots of the first primes.
  HashConstants() {
    const auto fraction = [](double x) { return uint32_t((x - std::floor(x)) * 0x1p32); };
    for (size_t candidate = 2, found = 0; found < rounds.size(); ++candidate) {
      size_t divisor = 2;
      while (candidate % divisor != 0) ++divisor;
      if (divisor < candidate) continue;
      if (found < initial.size()) initial[found] = fraction(std::sqrt(candidate));
      rounds[found++] = fraction(std::cbrt(candidate));
    }
  }
};

void compress(std::array<uint32_t, 8>& state, const char* block, const HashConstants& constants) {
  using std::rotr;
  uint32_t words[64] = {};
  for (int i = 0; i < 64; ++i) words[i / 4] = words[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  for (int i = 16; i < 64; ++i) {
    const uint32_t far = words[i - 15], near = words[i - 2];
    words[i] = words[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  auto working = state;
  for (int i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = working;
    const uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                           constants.rounds[i] + words[i];
    const uint32_t second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & (b ^ c)) ^ (b & c));
    working = {first + second, a, b, c, d + first, e, f, g};
  }
  for (int i = 0; i < 8; ++i) state[i] += working[i];
}

}  // namespace

std::string sha256_hex(std::string_view data) {
  static const HashConstants constants;
  std::string padded(data);
  padded += '\x80';
  while (padded.size() % 64 != 56) padded += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) padded += char(data.size() * 8 >> shift);

  auto state = constants.initial;
  for (size_t at = 0; at < padded.size(); at += 64) compress(state, &padded[at], constants);
  std::string digest;
  for (uint32_t word : state) digest += format("%08x", word);
  return digest;
}

}  // namespace sim
