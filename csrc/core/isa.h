// Run-time choice of the vector width, so that one wheel serves every CPU.
#pragma once

namespace proa {

// On ARM, NEON is the baseline.
enum class Isa { Baseline, Avx2, Avx512 };

// The best that this CPU has, or a lower one named by PROA_ISA (baseline, avx2, avx512).
Isa active_isa();

#if defined(__x86_64__)
#define PROA_TARGET_AVX2 gnu::target("avx2,fma,f16c,bmi,bmi2")
#define PROA_TARGET_AVX512 gnu::target("avx2,fma,f16c,bmi,bmi2,avx512f,avx512vl,avx512dq,avx512bw")

template <class Body>
[[PROA_TARGET_AVX2, gnu::flatten]] void run_avx2(const Body& body) {
  body();
}

template <class Body>
[[PROA_TARGET_AVX512, gnu::flatten]] void run_avx512(const Body& body) {
  body();
}
#endif

// Compiles `body`, and all that it calls inline, once for each instruction set, and runs one.
template <class Body>
void vectorized(const Body& body) {
#if defined(__x86_64__)
  const Isa isa = active_isa();
  if (isa == Isa::Avx512) return run_avx512(body);
  if (isa == Isa::Avx2) return run_avx2(body);
#endif
  body();
}

}  // namespace proa
