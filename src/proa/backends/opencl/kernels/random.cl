// The draws of csrc/kernels/random.cc. A work-item makes one block of four words, which are four
// elements of up to 32 bits or two of 64. `state` has the seed and the offset, low words first.

uint4 philox(global const uint *state, uint block_low, uint block_high) {
  uint4 words = (uint4)(block_low, block_high, state[2], state[3]);
  uint key_low = state[0], key_high = state[1];
#pragma unroll
  for (int turn = 0; turn < 10; ++turn, key_low += 0x9E3779B9u, key_high += 0xBB67AE85u) {
    words = (uint4)(HIGH_WORD(words.z, 0xCD9E8D57u) ^ words.y ^ key_low, words.z * 0xCD9E8D57u,
                    HIGH_WORD(words.x, 0xD2511F53u) ^ words.w ^ key_high, words.x * 0xD2511F53u);
  }
  return words;
}

uint4 block_of(global const uint *state, INDEX block) {
  return philox(state, (uint)block, (uint)(block >> 16 >> 16));
}

#if WIDE
#define PER_BLOCK 2
#define WORD ulong
#define SIGNED_WORD long
#define WORDS(block) {upsample(block.y, block.x), upsample(block.w, block.z)}
#else
#define PER_BLOCK 4
#define WORD uint
#define SIGNED_WORD int
#define WORDS(block) {block.x, block.y, block.z, block.w}
#endif

#if DRAWS_FLOATS
// A multiple of 2^-bits in [0, 1).
X fraction(WORD word, int bits) {
  return (X)(SIGNED_WORD)(word >> (8 * sizeof(WORD) - bits)) * (1 / (X)((WORD)1 << bits));
}

kernel void draw(global const uint *restrict state, global X_stored *restrict out, INDEX count) {
  const INDEX first = get_global_id(0) * PER_BLOCK;
  const uint4 block = block_of(state, get_global_id(0));
  const WORD words[] = WORDS(block);
  X draws[PER_BLOCK];
#pragma unroll
  for (int i = 0; i < PER_BLOCK; i += 2) {
#if NORMAL
    const int bits = 8 * sizeof(WORD) - 1;
    const X positive = fraction(words[i], bits) + (X)0.5f / (X)((WORD)1 << bits);
    const X radius = sqrt(-2 * proa_log(positive));
    const X angle = 2 * PI * fraction(words[i + 1], bits);
    draws[i] = radius * proa_cos(angle);
    draws[i + 1] = radius * proa_sin(angle);
#else
    draws[i] = fraction(words[i], BITS);
    draws[i + 1] = fraction(words[i + 1], BITS);
#endif
  }
#pragma unroll
  for (int i = 0; i < PER_BLOCK; ++i) {
    if (first + i < count) X_store(out, first + i, draws[i]);
  }
}
#else
// `low` plus a draw from [0, range), or without a range from [0, i] for element i.
kernel void draw_integers(global const uint *restrict state, global ulong *restrict out,
                          INDEX count, ulong low, ulong fixed_range) {
  const uint4 block = block_of(state, get_global_id(0));
  const ulong words[] = WORDS(block);
  for (int i = 0; i < PER_BLOCK; ++i) {
    const ulong at = get_global_id(0) * PER_BLOCK + i;
    if (at >= count) break;
    const ulong range = fixed_range ? fixed_range : at + 1;
    ulong word = words[i];
    for (uint attempt = 1; word * range < range && word * range < -range % range; ++attempt) {
      const uint4 again = philox(state, (uint)at, attempt << 16 | (uint)(at >> 32));
      word = upsample(again.y, again.x);
    }
    out[at] = low + mul_hi(word, range);
  }
}

// Each step depends on those before it, so one work-item makes them all.
kernel void shuffle_places(global long *out, INDEX count) {
  for (INDEX i = 0; i < count; ++i) {
    const long place = out[i];
    out[i] = out[place];
    out[place] = i;
  }
}
#endif
