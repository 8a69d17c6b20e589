// What the generated elementwise loops and their driver agree on.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/isa.h"

// An output may be an input, but no iteration reads what another one writes.
#if defined(__clang__)
#define PROA_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"  // integer division and libm stay scalar
#else
#define PROA_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace proa::kernels {

inline constexpr int kMaxInputs = 6;

// How many elements go the slow way when one of them needs libm.
inline constexpr int64_t kRareBlock = 256;

// The bits of a loop's status word, as in `proa.rules.scalar.Fault`.
inline constexpr unsigned kZeroDivision = 1;

// Works on `count` contiguous elements of each operand, and returns the status word.
using Loop = unsigned (*)(const void* const* inputs, void* out, int64_t count);

struct LoopVariants {
  Loop by_isa[3];
  int cost;  // for each element, in additions
};

struct ElementwiseLoops {
  unsigned masks;  // bit i is set where input i is a Mask
  bool predicate;
  LoopVariants by_dtype[kDTypeCount];  // null where the op is not computed in that dtype
};

#if defined(__x86_64__)
template <Loop loop>
[[PROA_TARGET_AVX2, gnu::flatten]] unsigned loop_avx2(const void* const* inputs, void* out,
                                                      int64_t count) {
  return loop(inputs, out, count);
}

template <Loop loop>
[[PROA_TARGET_AVX512, gnu::flatten]] unsigned loop_avx512(const void* const* inputs, void* out,
                                                          int64_t count) {
  return loop(inputs, out, count);
}
#endif

// Compiles the inline `loop` for each instruction set up to `widest`.
template <Loop loop, Isa widest>
constexpr LoopVariants variants_of(int cost) {
#if defined(__x86_64__)
  if constexpr (widest == Isa::Avx512) {
    return {{loop, loop_avx2<loop>, loop_avx512<loop>}, cost};
  } else {
    return {{loop, loop_avx2<loop>, loop_avx2<loop>}, cost};
  }
#else
  return {{loop, loop, loop}, cost};
#endif
}

}  // namespace proa::kernels
