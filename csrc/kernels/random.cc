// Random draws. Element i takes word i of the stream, or words 2i and 2i + 1 if it has 64 bits, so
// that it depends on neither the size of the tensor nor the number of threads.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/isa.h"
#include "core/pool.h"
#include "generated/scalar_maths.h"
#include "kernels/philox.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kBatch = 256;
constexpr int kBlocksAtOnce = 32;
constexpr int64_t kBatchesPerTask = 16;

Philox generator_of(const Array& state) {
  const int64_t* pair = state.as<int64_t>();
  return {static_cast<uint64_t>(pair[0]), static_cast<uint64_t>(pair[state.strides[0]])};
}

// Calls body(words, first, count) for batches of elements of type T. `words` covers whole blocks.
template <class T, class Body>
void for_each_batch(Philox generator, int64_t elements, const Body& body) {
  constexpr int64_t kPerBlock = 16 / sizeof(T);
  parallel_for(ceil_div(elements, kBatch), kBatchesPerTask, [&](int64_t begin, int64_t end) {
    vectorized([=] {
      uint32_t words[kBatch / kPerBlock * 4];
      for (int64_t first = begin * kBatch; first < end * kBatch; first += kBatch) {
        const int64_t count = std::min(kBatch, elements - first);
        for (int64_t b = 0; b * kPerBlock < count; b += kBlocksAtOnce) {
          generator.draw<kBlocksAtOnce>(first / kPerBlock + b, words + 4 * b);
        }
        body(words, first, count);
      }
    });
  });
}

uint64_t wide_word(const uint32_t* words, int64_t i) {
  return uint64_t{words[2 * i + 1]} << 32 | words[2 * i];
}

// A multiple of 2^-bits in [0, 1).
template <class T>
T fraction(const uint32_t* words, int64_t i, int bits) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<T>(static_cast<int32_t>(words[i] >> (32 - bits))) * (T{1} / (1u << bits));
  } else {
    return static_cast<T>(static_cast<int64_t>(wide_word(words, i) >> (64 - bits))) *
           (T{1} / (uint64_t{1} << bits));
  }
}

// A draw of no more bits than this is stored exactly, and so never rounds up to 1.
int significand_bits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16: return 8;
    case DType::Float16: return 11;
    case DType::Float32: return 24;
    default: return 53;
  }
}

// Evenly from [0, range), by Lemire's multiplication. The few words that would bias it are drawn
// again from blocks that no tensor is large enough to reach.
uint64_t bounded(Philox generator, uint64_t element, uint64_t word, uint64_t range) {
  for (uint64_t attempt = 1;; ++attempt) {
    const __uint128_t scaled = static_cast<__uint128_t>(word) * range;
    const auto low = static_cast<uint64_t>(scaled);
    if (low >= range || low >= -range % range) return scaled >> 64;
    uint32_t words[4];
    generator.draw<1>(attempt << 48 | element, words);
    word = wide_word(words, 0);
  }
}

// Sets out[i] to `low` plus a draw from [0, range_of(i)).
template <class Range>
void draw_integers(const Array& state, uint64_t low, const Range& range_of, const Array& result) {
  const Philox generator = generator_of(state);
  int64_t* out = result.as<int64_t>();
  const auto body = [=](const uint32_t* words, int64_t first, int64_t count) {
    for (int64_t i = 0, at = first; i < count; ++i, ++at) {
      out[at] = low + bounded(generator, at, wide_word(words, i), range_of(at));
    }
  };
  for_each_batch<int64_t>(generator, result.numel(), body);
}

}  // namespace

void random_uniform(const Array& state, const Dims&, DType dtype, const Array& result) {
  const int bits = significand_bits(dtype);
  compute_floats(result, [&]<class T>(T* out) {
    const auto body = [=](const uint32_t* words, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) out[first + i] = fraction<T>(words, i, bits);
    };
    for_each_batch<T>(generator_of(state), result.numel(), body);
  });
}

// Box and Muller's method: each pair of fractions gives a radius and an angle.
void random_normal(const Array& state, const Dims&, DType, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const auto body = [=](const uint32_t* words, int64_t first, int64_t count) {
      // All the bits that convert quickly: the smallest fraction sets how far the tails reach.
      constexpr int kBits = 8 * sizeof(T) - 1;
      constexpr T kHalfStep = T{0.5} / (uint64_t{1} << kBits);
      T draws[kBatch];
      for (int64_t pair = 0; pair < ceil_div(count, 2); ++pair) {
        const T positive = fraction<T>(words, 2 * pair, kBits) + kHalfStep;
        const T radius = std::sqrt(-2 * maths::log(positive));
        const T angle = 2 * std::numbers::pi_v<T> * fraction<T>(words, 2 * pair + 1, kBits);
        draws[2 * pair] = radius * maths::cos(angle);
        draws[2 * pair + 1] = radius * maths::sin(angle);
      }
      std::copy_n(draws, count, out + first);
    };
    for_each_batch<T>(generator_of(state), result.numel(), body);
  });
}

void random_integers(const Array& state, const Dims&, int64_t low, int64_t high,
                     const Array& result) {
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  draw_integers(state, low, [range](int64_t) { return range; }, result);
}

// Fisher and Yates's shuffle, from the inside out: number i goes to a drawn place up to i.
void random_permutation(const Array& state, int64_t size, const Array& result) {
  draw_integers(state, 0, [](int64_t i) { return i + 1; }, result);
  int64_t* out = result.as<int64_t>();
  for (int64_t i = 0; i < size; ++i) {
    const int64_t place = out[i];
    out[i] = out[place];
    out[place] = i;
  }
}

}  // namespace proa::kernels
