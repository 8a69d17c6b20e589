#include "kernels/panels/product.h"

#include <algorithm>

#include "kernels/panels/epilogue.h"
#include "kernels/panels/tables.h"
#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"

namespace proa::kernels {
namespace {

// This many rows of a panel stay in the first-level cache while the tiles pass by.
constexpr int64_t kPanelBytes = 20 * 1024;

// Each tile fetches its share of the upcoming panel, so that memory is busy all the time.
struct Lookahead {
  const char* next;
  int64_t lines;
};

template <int kLanes, int kRows, int kVectors, Reading kReading, class T>
void multiply_tile(const PanelProduct<T>& g, int64_t top, Lookahead& lookahead) {
  using V = Vector<T, kLanes>;
  const int64_t c_step = g.c_step, k = g.terms.size();
  const int64_t* terms = g.terms.data();
  T* out = g.c + top * c_step;
  const T* rows[kRows];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    rows[r] = g.a + g.rows[top + r] + (kReading == Reading::Adjacent && k ? terms[0] : 0);
    __builtin_prefetch(out + r * c_step);
  }

  V totals[kRows][kVectors] = {};
  const T* panel = g.panel;
  const auto add_term = [&](int64_t p) {
    const int64_t term = kReading == Reading::Adjacent ? p : terms[p];
    V factors[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) load(factors[v], panel + v * kLanes);
    panel += 2 * kLanes;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kReading == Reading::Lanewise) {
          V items;
          load(items, rows[r] + term + v * kLanes);
          totals[r][v] += items * factors[v];
        } else {
          totals[r][v] += rows[r][term] * factors[v];
        }
      }
    }
  };
  int64_t p = 0;
  for (; p < 2 * lookahead.lines; p += 2, lookahead.next += kAlignment) {
    __builtin_prefetch(lookahead.next, 0, 2);
    add_term(p);
    add_term(p + 1);
  }
#pragma GCC unroll 4
  for (; p < k; ++p) add_term(p);

  if (const T* addend = g.addend) {
    addend += top * g.addend_step;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r, addend += g.addend_step) {
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        V extra;
        load(extra, addend + v * kLanes);
        totals[r][v] += extra;
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r, out += c_step) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) store(out + v * kLanes, totals[r][v]);
  }
}

template <int kVectors, Reading kReading, class T>
void multiply_tiles(const PanelProduct<T>& g) {
  on_vector_unit([&g]<class Unit>(Unit) {
    constexpr int kLanes = Unit::kBytes / sizeof(T), kRows = Unit::kRows;
    const int64_t m = g.rows.size(), k = g.terms.size();
    const int64_t share = ceil_div(k * 2 * Unit::kBytes / kAlignment * kRows, m);
    Lookahead lookahead{reinterpret_cast<const char*>(g.upcoming),
                        g.upcoming ? std::min(share, k / 2) : 0};
    int64_t top = 0;
    const auto tile = [&]<int kCount>() {
      multiply_tile<kLanes, kCount, kVectors, kReading>(g, top, lookahead);
      top += kCount;
    };
    // A tile of one or two rows waits for its own sums, so the last rows go in fours and threes.
    while (m - top == kRows || m - top > kRows + 2) tile.template operator()<kRows>();
    while (m - top >= 4 && m - top != 6) tile.template operator()<4>();
    while (m - top >= 3) tile.template operator()<3>();
    while (top < m) tile.template operator()<1>();
  });
}

template <class T>
void multiply_vectors(const PanelProduct<T>& product, int64_t width) {
  using enum Reading;
  auto* multiply = product.reading == Lanewise   ? multiply_tiles<2, Lanewise, T>
                   : product.columns < width     ? multiply_tiles<1, Scattered, T>
                   : product.reading == Adjacent ? multiply_tiles<2, Adjacent, T>
                                                 : multiply_tiles<2, Scattered, T>;
  const Interval terms{0, std::ssize(product.terms)};
  const int64_t parts = ceil_div(terms.size() * width * sizeof(T), kPanelBytes);
  if (parts <= 1) return multiply(product);
  PanelProduct<T> g = product;
  for (int64_t number = 0; number < parts; ++number) {
    const Interval part = terms.part(number, parts);
    g.terms = product.terms.subspan(part.begin, part.size());
    g.panel = product.panel + part.begin * width;
    if (product.upcoming) {
      g.upcoming = number + 1 < parts ? product.panel + part.end * width : product.upcoming;
    }
    multiply(g);
    g.addend = g.c;
    g.addend_step = g.c_step;
  }
}

// Whole vectors would reach past the last column, so they are stored elsewhere first.
template <class T>
void multiply_ragged(const PanelProduct<T>& product, int64_t width) {
  constexpr int64_t kRowsAtOnce = 48, kWidest = 128 / sizeof(T);
  alignas(kAlignment) T sums[kRowsAtOnce * kWidest];
  PanelProduct<T> g = product;
  g.columns = round_up(product.columns, width / 2);
  g.c = sums;
  g.c_step = width;
  g.addend = nullptr;
  for (int64_t top = 0; top < std::ssize(product.rows); top += kRowsAtOnce) {
    g.rows = product.rows.subspan(top, std::min(kRowsAtOnce, std::ssize(product.rows) - top));
    multiply_vectors(g, width);
    for (int64_t i = 0; i < std::ssize(g.rows); ++i) {
      const T* addend = product.addend ? product.addend + (top + i) * product.addend_step : nullptr;
      finish_row<T>(sums + i * width, product.c + (top + i) * product.c_step, product.columns,
                    {.residual = addend});
    }
  }
}

}  // namespace

template <class T>
void multiply_panel(const PanelProduct<T>& product) {
  const int64_t width = panel_width(sizeof(T));
  const bool is_whole = product.columns == width || 2 * product.columns == width;
  is_whole ? multiply_vectors(product, width) : multiply_ragged(product, width);
}

template <class T>
void sum_lanes(const T* rows, int64_t count, T* sums, int64_t step) {
  on_vector_unit([=]<class Unit>(Unit) {
    constexpr int kWidth = 2 * Unit::kBytes / sizeof(T);
    for (int64_t i = 0; i < count; ++i) {
      Vector<T, 4> total, part;
      load(total, rows + i * kWidth);
      for (int j = 4; j < kWidth; j += 4) {
        load(part, rows + i * kWidth + j);
        total += part;
      }
      total += __builtin_shufflevector(total, total, 2, 3, 0, 1);
      sums[i * step] = total[0] + total[1];
    }
  });
}

template void sum_lanes(const float*, int64_t, float*, int64_t);
template void sum_lanes(const double*, int64_t, double*, int64_t);
template void multiply_panel(const PanelProduct<float>&);
template void multiply_panel(const PanelProduct<double>&);

}  // namespace proa::kernels
