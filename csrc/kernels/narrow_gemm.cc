#include "kernels/narrow_gemm.h"

#include <algorithm>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "core/allocator.h"
#include "core/isa.h"
#include "kernels/simd.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

// A block of a stays in the cache while the panels of b pass by.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockTerms = 192;
constexpr int64_t kBlockColumns = 384;

struct Portable {
  static constexpr int kBytes = 16;

  template <class V, class T>
  static void add_product(V& total, T factor, const V& row) {
    total += factor * row;
  }

  template <class Body>
  [[gnu::noinline, gnu::flatten]] static void run(const Body& body) {
    body();
  }
};

#if defined(__x86_64__)
// The build never fuses a multiplication and an addition by itself.
struct Avx2 {
  static constexpr int kBytes = 32;

  [[PROA_TARGET_AVX2]] static void add_product(Vector<float, 8>& total, float factor,
                                               const Vector<float, 8>& row) {
    total = _mm256_fmadd_ps(_mm256_set1_ps(factor), row, total);
  }
  [[PROA_TARGET_AVX2]] static void add_product(Vector<float, 4>& total, float factor,
                                               const Vector<float, 4>& row) {
    total = _mm_fmadd_ps(_mm_set1_ps(factor), row, total);
  }
  [[PROA_TARGET_AVX2]] static void add_product(Vector<double, 4>& total, double factor,
                                               const Vector<double, 4>& row) {
    total = _mm256_fmadd_pd(_mm256_set1_pd(factor), row, total);
  }
  [[PROA_TARGET_AVX2]] static void add_product(Vector<double, 2>& total, double factor,
                                               const Vector<double, 2>& row) {
    total = _mm_fmadd_pd(_mm_set1_pd(factor), row, total);
  }

  template <class Body>
  static void run(const Body& body) {
    run_avx2(body);
  }
};
#endif

// Computes kRows rows of a panel of kVectors vectors. The last vector overlaps its neighbour if the
// panel is narrower than that. With kPadded it is narrower than one vector, and b has been padded.
template <class Cpu, int kLanes, int kVectors, int kRows, bool kPadded, class T>
void multiply_tile(const Gemm<T>& g, int64_t top) {
  using V = Vector<T, kLanes>;
  const int64_t last = kVectors == 1 ? 0 : g.n - kLanes;
  const auto column = [last](int v) { return v == kVectors - 1 ? last : v * kLanes; };

  V total[kRows][kVectors] = {};
  const T *a = &g.a(top, 0), *b = g.b.data;
  for (int64_t p = 0; p < g.k; ++p, a += g.a.column_step, b += g.b.row_step) {
    V row[kVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) load(row[v], b + column(v));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const T factor = a[r * g.a.row_step];
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) Cpu::add_product(total[r][v], factor, row[v]);
    }
  }

#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    T* out = g.c.data + (top + r) * g.c.row_step;
    const T* addend = g.addend.data ? g.addend.data + (top + r) * g.addend.row_step : nullptr;
    if constexpr (kPadded) {
#pragma GCC unroll 3
      for (int j = 0; j < kLanes - 1; ++j) {
        if (j < g.n) out[j] = g.addend.data ? total[r][0][j] + addend[j] : total[r][0][j];
      }
    } else {
      // All loads come before the stores, since the addend may be c and vectors may overlap.
      if (g.addend.data) {
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v) {
          V extra;
          load(extra, addend + column(v));
          total[r][v] += extra;
        }
      }
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) store(out + column(v), total[r][v]);
    }
  }
}

template <class Cpu, int kLanes, int kVectors, bool kPadded = false, class T>
void multiply_panel(const Gemm<T>& panel) {
  // As many rows as sixteen registers hold.
  constexpr int kRows = kVectors == 1 ? 8 : 12 / kVectors;
  Cpu::run([&panel] {
    const Gemm<T> g = panel;
    int64_t top = 0;
    for (; top + kRows <= g.m; top += kRows) {
      multiply_tile<Cpu, kLanes, kVectors, kRows, kPadded>(g, top);
    }
    for (; top + 2 <= g.m; top += 2) multiply_tile<Cpu, kLanes, kVectors, 2, kPadded>(g, top);
    if (top < g.m) multiply_tile<Cpu, kLanes, kVectors, 1, kPadded>(g, top);
  });
}

template <class T>
bool is_dot_products(const Gemm<T>& g) {
  return g.n == 1 && g.k >= 8 && g.a.column_step == 1 && g.b.row_step == 1;
}

// For a single column, vectors run along the terms of four rows at a time, and one transposition
// adds up their lanes.
template <class Cpu, class T>
void multiply_column(const Gemm<T>& column) {
  using V = Vector<T, 4>;
  Cpu::run([&column] {
    const Gemm<T> g = column;
    const int64_t whole = g.k - g.k % 4;
    for (int64_t top = 0; top < g.m; top += 4) {
      const T* rows[4];
      for (int r = 0; r < 4; ++r) rows[r] = &g.a(std::min(top + r, g.m - 1), 0);
      V sums[4] = {}, factors, items;
      for (int64_t p = 0; p < whole; p += 4) {
        load(factors, g.b.data + p);
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r) {
          load(items, rows[r] + p);
          sums[r] += items * factors;
        }
      }
      const V low = __builtin_shufflevector(sums[0], sums[1], 0, 4, 1, 5) +
                    __builtin_shufflevector(sums[0], sums[1], 2, 6, 3, 7);
      const V high = __builtin_shufflevector(sums[2], sums[3], 0, 4, 1, 5) +
                     __builtin_shufflevector(sums[2], sums[3], 2, 6, 3, 7);
      V total = __builtin_shufflevector(low, high, 0, 1, 4, 5) +
                __builtin_shufflevector(low, high, 2, 3, 6, 7);
      for (int64_t p = whole; p < g.k; ++p) {
        total += V{rows[0][p], rows[1][p], rows[2][p], rows[3][p]} * g.b.data[p];
      }
#pragma GCC unroll 4
      for (int r = 0; r < 4; ++r) {
        if (top + r >= g.m) break;
        g.c(top + r, 0) = g.addend.data ? total[r] + g.addend(top + r, 0) : total[r];
      }
    }
  });
}

template <class T>
constexpr int kFewestLanes = 16 / sizeof(T);

template <class Cpu, class T>
void multiply_panels(const Gemm<T>& g) {
  constexpr int kLanes = Cpu::kBytes / sizeof(T), kFewest = kFewestLanes<T>;
  if (is_dot_products(g)) return multiply_column<Cpu>(g);
  if (g.n < kFewest) return multiply_panel<Cpu, kFewest, 1, true>(g);
  if (g.n == kFewest) return multiply_panel<Cpu, kFewest, 1>(g);
  if (g.n < kLanes) return multiply_panel<Cpu, kFewest, 2>(g);
  if (g.n == kLanes) return multiply_panel<Cpu, kLanes, 1>(g);
  // Four vectors go as two and two, so that the last always has a neighbour to overlap.
  for (int64_t left = 0; left < g.n;) {
    const int64_t remaining = ceil_div(g.n - left, kLanes);
    const int64_t vectors = remaining == 2 || remaining == 4 ? 2 : 3;
    const Gemm<T> panel = g.columns(left, std::min(vectors * kLanes, g.n - left));
    vectors == 2 ? multiply_panel<Cpu, kLanes, 2>(panel) : multiply_panel<Cpu, kLanes, 3>(panel);
    left += panel.n;
  }
}

template <class T>
void multiply_rows(const Gemm<T>& g) {
  auto* multiply = multiply_panels<Portable, T>;
#if defined(__x86_64__)
  if (active_isa() != Isa::Baseline) multiply = multiply_panels<Avx2, T>;
#endif
  if (g.m <= kBlockRows) return multiply(g);
  for (int64_t top = 0; top < g.m; top += kBlockRows) {
    multiply(g.rows(top, std::min(kBlockRows, g.m - top)));
  }
}

// Gives b contiguous rows of at least one vector.
template <class T>
void multiply_packed(const Gemm<T>& g) {
  constexpr int64_t kOnStack = 1024;
  const int64_t width = ceil_div(g.n, kFewestLanes<T>) * kFewestLanes<T>;
  alignas(kAlignment) T small[kOnStack];
  const Scratch large(g.k * width > kOnStack ? g.k * width * sizeof(T) : 0);
  T* __restrict packed = large.as<T>() ? large.as<T>() : small;
  if (g.n < kFewestLanes<T>) std::fill_n(packed, g.k * width, T{0});
  for (int64_t j = 0; j < g.n; ++j) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < g.k; ++p) packed[p * width + j] = g.b(p, j);
  }
  multiply_rows<T>({g.m, g.n, g.k, g.a, {packed, width, 1}, g.c, g.addend});
}

template <class T>
void multiply_block(const Gemm<T>& g) {
  const bool in_place = is_dot_products(g) || (g.b.column_step == 1 && g.n >= kFewestLanes<T>);
  in_place ? multiply_rows(g) : multiply_packed(g);
}

}  // namespace

template <class T>
void narrow_gemm(const Gemm<T>& g) {
  if (g.k <= kBlockTerms && g.n <= kBlockColumns) return multiply_block(g);
  for (int64_t first = 0; first < g.k; first += kBlockTerms) {
    Gemm<T> part = g.terms(first, std::min(kBlockTerms, g.k - first));
    if (first > 0) part.addend = g.c;
    for (int64_t left = 0; left < g.n; left += kBlockColumns) {
      multiply_block(part.columns(left, std::min(kBlockColumns, g.n - left)));
    }
  }
}

template void narrow_gemm(const Gemm<float>&);
template void narrow_gemm(const Gemm<double>&);

}  // namespace proa::kernels
