#include "core/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "core/error.h"

namespace proa {
namespace {

Isa best_isa() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::Baseline;
  }
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

Isa allowed_isa() {
  const char* setting = std::getenv("PROA_ISA");
  const std::string_view name = setting && *setting ? setting : "avx512";
  if (name == "baseline") return Isa::Baseline;
  if (name == "avx2") return Isa::Avx2;
  if (name == "avx512") return Isa::Avx512;
  fail(ErrorKind::ValueError, "PROA_ISA must be baseline, avx2 or avx512, but is ", name);
}

}  // namespace

Isa active_isa() {
  static const Isa isa = std::min(best_isa(), allowed_isa());
  return isa;
}

}  // namespace proa
