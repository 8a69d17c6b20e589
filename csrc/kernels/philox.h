// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include <cstdint>

namespace proa::kernels {

struct Philox {
  uint64_t seed;
  uint64_t offset;

  // Writes four words for each of kBlocks counters (block, offset), which have their low words
  // first. The blocks go through each round together, which is what vectorises.
  template <int kBlocks>
  void draw(uint64_t first_block, uint32_t* words) const {
    uint32_t a[kBlocks], b[kBlocks], c[kBlocks], d[kBlocks];
    for (int i = 0; i < kBlocks; ++i) {
      a[i] = first_block + i;
      b[i] = (first_block + i) >> 32;
      c[i] = offset;
      d[i] = offset >> 32;
    }
    uint32_t key_low = seed, key_high = seed >> 32;
    for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9, key_high += 0xBB67AE85) {
      for (int i = 0; i < kBlocks; ++i) {
        const uint32_t left = a[i], right = c[i];
        a[i] = high_word(right, 0xCD9E8D57) ^ b[i] ^ key_low;
        b[i] = right * 0xCD9E8D57;
        c[i] = high_word(left, 0xD2511F53) ^ d[i] ^ key_high;
        d[i] = left * 0xD2511F53;
      }
    }
    for (int i = 0; i < kBlocks; ++i) {
      words[4 * i] = a[i];
      words[4 * i + 1] = b[i];
      words[4 * i + 2] = c[i];
      words[4 * i + 3] = d[i];
    }
  }

  static uint32_t high_word(uint32_t x, uint32_t y) { return uint64_t{x} * y >> 32; }
};

}  // namespace proa::kernels
