// The shape of the register tile on each instruction set.
#pragma once

#include <cstdint>

#include "core/isa.h"

namespace proa::kernels {

template <int bytes, int rows>
struct VectorUnit {
  static constexpr int kBytes = bytes;  // of a vector
  static constexpr int kRows = rows;    // of a tile, which is two vectors wide
};

// Like `vectorized`, for a body written as [&]<class Unit>(Unit) {...}.
template <class Body>
void on_vector_unit(const Body& body) {
#if defined(__x86_64__)
  const Isa isa = active_isa();
  if (isa == Isa::Avx512) return run_avx512([&] { body(VectorUnit<64, 8>{}); });
  if (isa == Isa::Avx2) return run_avx2([&] { body(VectorUnit<32, 6>{}); });
  body(VectorUnit<16, 6>{});
#else
  body(VectorUnit<16, 8>{});
#endif
}

// The columns of a panel.
inline int64_t panel_width(int64_t element_bytes) {
  const Isa isa = active_isa();
  return 2 * (isa == Isa::Avx512 ? 64 : isa == Isa::Avx2 ? 32 : 16) / element_bytes;
}

}  // namespace proa::kernels
