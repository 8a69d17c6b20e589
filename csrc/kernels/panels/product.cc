#include "kernels/panels/product.h"

#include <algorithm>

#include "kernels/panels/tables.h"
#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"

namespace proa::kernels {
namespace {

// This many rows of a panel stay in the first-level cache while the tiles pass by.
constexpr int64_t kPanelBytes = 24 * 1024;

// Each tile fetches its share of the upcoming panel, so that memory is busy all the time.
struct Lookahead {
  const char* next;
  int64_t step;
};

template <class T>
[[gnu::noinline]] void store_part(const T* totals, const T* addend, T* out, int64_t count) {
  for (int64_t j = 0; j < count; ++j) out[j] = addend ? totals[j] + addend[j] : totals[j];
}

// A tile that overhangs the last row repeats that row.
template <int kLanes, int kRows, int kVectors, bool kLanewise, class T>
void multiply_tile(const PanelProduct<T>& g, int64_t top, Lookahead& lookahead) {
  using V = Vector<T, kLanes>;
  const int64_t count = std::min<int64_t>(kRows, g.rows.size() - top);
  const T* rows[kRows];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    rows[r] = g.a + g.rows[top + std::min<int64_t>(r, count - 1)];
    __builtin_prefetch(g.c + (top + r) * g.c_step);
  }

  V totals[kRows][kVectors] = {};
  const T* panel = g.panel;
  auto [next, step] = lookahead;
#pragma GCC unroll 2
  for (const int64_t term : g.terms) {
    V factors[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) load(factors[v], panel + v * kLanes);
    panel += 2 * kLanes;
    if constexpr (!kLanewise) __builtin_prefetch(next += step, 0, 2);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kLanewise) {
          V items;
          load(items, rows[r] + term + v * kLanes);
          totals[r][v] += items * factors[v];
        } else {
          totals[r][v] += rows[r][term] * factors[v];
        }
      }
    }
  }
  lookahead.next = next;

  const int64_t c_step = g.c_step, addend_step = g.addend_step;
  T* out = g.c + top * c_step;
  const T* addend = g.addend ? g.addend + top * addend_step : nullptr;
  if (count == kRows && g.columns == kVectors * kLanes) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        V sum = totals[r][v], extra;
        if (addend) {
          load(extra, addend + r * addend_step + v * kLanes);
          sum += extra;
        }
        store(out + r * c_step + v * kLanes, sum);
      }
    }
    return;
  }
  T spilled[kRows][kVectors * kLanes];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) store(spilled[r] + v * kLanes, totals[r][v]);
  }
  for (int64_t r = 0; r < count; ++r) {
    store_part(spilled[r], addend ? addend + r * addend_step : nullptr, out + r * c_step,
               g.columns);
  }
}

template <int kVectors, bool kLanewise, class T>
void multiply_tiles(const PanelProduct<T>& g) {
  on_vector_unit([&]<class Unit>(Unit) {
    constexpr int kLanes = Unit::kBytes / sizeof(T), kRows = Unit::kRows;
    const int64_t m = g.rows.size();
    Lookahead lookahead{reinterpret_cast<const char*>(g.upcoming ? g.upcoming : g.panel),
                        g.upcoming ? ceil_div(2 * Unit::kBytes, ceil_div(m, kRows)) : 0};
    // Tiles of under four rows wait for their own sums, so the last rows are shared out evenly.
    for (int64_t top = 0; top < m;) {
      const int64_t left = m - top;
      if (left == kRows || left > 8) {
        multiply_tile<kLanes, kRows, kVectors, kLanewise>(g, top, lookahead);
        top += kRows;
      } else if (left == 4 || left == 8) {
        multiply_tile<kLanes, 4, kVectors, kLanewise>(g, top, lookahead);
        top += 4;
      } else if (left == 5) {
        multiply_tile<kLanes, 5, kVectors, kLanewise>(g, top, lookahead);
        top += 5;
      } else {
        multiply_tile<kLanes, 3, kVectors, kLanewise>(g, top, lookahead);
        top += 3;
      }
    }
  });
}

}  // namespace

template <class T>
void multiply_panel(const PanelProduct<T>& product) {
  const int64_t width = panel_width(sizeof(T));
  auto* multiply = product.lanewise              ? multiply_tiles<2, true, T>
                   : 2 * product.columns > width ? multiply_tiles<2, false, T>
                                                 : multiply_tiles<1, false, T>;
  const Interval terms{0, std::ssize(product.terms)};
  if (terms.size() * width * int64_t{sizeof(T)} <= kPanelBytes) return multiply(product);
  const int64_t parts = ceil_div(terms.size() * width * sizeof(T), kPanelBytes);
  PanelProduct<T> g = product;
  for (int64_t number = 0; number < parts; ++number) {
    const Interval part = terms.part(number, parts);
    g.terms = product.terms.subspan(part.begin, part.size());
    g.panel = product.panel + part.begin * width;
    g.upcoming = number + 1 < parts ? product.panel + part.end * width : product.upcoming;
    multiply(g);
    g.addend = g.c;
    g.addend_step = g.c_step;
  }
}

template void multiply_panel(const PanelProduct<float>&);
template void multiply_panel(const PanelProduct<double>&);

}  // namespace proa::kernels
