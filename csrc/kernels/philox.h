// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include <cstdint>

namespace proa::kernels {

struct Philox {
  uint64_t seed;
  uint64_t offset;

  // Writes the four words for the counter (block, offset), each low word first.
  void draw(uint64_t block, uint32_t* words) const {
    uint32_t a = block, b = block >> 32, c = offset, d = offset >> 32;
    uint32_t key_low = seed, key_high = seed >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * a, second = uint64_t{0xCD9E8D57} * c;
      a = static_cast<uint32_t>(second >> 32) ^ b ^ key_low;
      b = static_cast<uint32_t>(second);
      c = static_cast<uint32_t>(first >> 32) ^ d ^ key_high;
      d = static_cast<uint32_t>(first);
      key_low += 0x9E3779B9;
      key_high += 0xBB67AE85;
    }
    words[0] = a;
    words[1] = b;
    words[2] = c;
    words[3] = d;
  }
};

}  // namespace proa::kernels
