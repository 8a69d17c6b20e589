#include "kernels/gemm.h"

#include <algorithm>
#include <type_traits>

#include "core/allocator.h"
#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/blas.h"
#include "kernels/fold.h"
#include "kernels/narrow_gemm.h"
#include "kernels/panels/packed_gemm.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr double kCostPerTask = 150'000;

// Ctrl-C is looked for before each product above the first cost, and those above the second are cut
// into pieces, which are still so large that packing an operand again is not noticed.
constexpr double kBriefCost = 1 << 17, kLongestCost = 0x1p33;
constexpr int64_t kFewestCutTerms = 1024;

// Tasks split at multiples of this, which keeps register tiles and cache lines whole.
constexpr int64_t kSplitUnit = 16;

// Moves the addend into c, for the routines that can only add to what is there.
template <class T>
Gemm<T> preloaded(Gemm<T> g) {
  if (g.addend.data == g.c.data) return g;
  for (int64_t i = 0; i < g.m; ++i) {
    T* row = &g.c(i, 0);
    if (!g.addend.data || g.addend.column_step == 0) {
      std::fill_n(row, g.n, g.addend.data ? g.addend(i, 0) : T{0});
    } else {
      for (int64_t j = 0; j < g.n; ++j) row[j] = g.addend(i, j);
    }
  }
  g.addend = g.c;
  return g;
}

template <class T>
void plain_gemm(const Gemm<T> g) {
  for (int64_t i = 0; i < g.m; ++i) {
    T* __restrict row = &g.c(i, 0);
    for (int64_t p = 0; p < g.k; ++p) {
      const T factor = g.a(i, p);
      for (int64_t j = 0; j < g.n; ++j) row[j] += factor * g.b(p, j);
    }
  }
}

// For so few rows, transposing b would be more work than the product.
template <class T>
bool suits_dot_products(const Gemm<T>& g) {
  return g.m > 1 && g.m <= 3 && g.n > 8 && g.k >= 64 && g.a.column_step == 1 && g.b.row_step == 1;
}

template <class T>
void multiply_row_by_row(const Gemm<T>& g) {
  const int64_t cached_columns = ceil_div(16 * 1024, g.k * kSplitUnit) * kSplitUnit;
  for (int64_t first = 0; first < g.n; first += cached_columns) {
    const Gemm<T> part = g.columns(first, std::min(cached_columns, g.n - first));
    for (int64_t i = 0; i < g.m; ++i) gemm(part.rows(i, 1));
  }
}

// Panels are packed from b alone, and results are stored once. That wins where the sums are short,
// or where b has to be transposed anyway and there is little else to do.
template <class T>
bool suits_panels(const Gemm<T>& g) {
  if (g.m < 2 || g.n < 64 || g.cost() < 65536) return false;
  if (g.b.column_step != 1) return g.m <= 32 || g.k <= 160 || g.n <= 160;
  return g.m >= 96 && g.n >= 128 && g.k > 32 &&
         (g.k <= 160 || (g.n <= 160 && g.a.column_step == 1));
}

// BLAS first copies both operands into panels, which pays only where each is used many times.
template <class T>
bool suits_blas(const Gemm<T>& g) {
  if (g.cost() < 4096 || !fits_blas(g)) return false;
  if (g.n == 1) return g.k > 32;
  if (g.b.column_step != 1) return g.k > 8 && (g.n > 64 || g.m < 32);
  if (g.m == 1) return g.n > 64;
  if (g.k <= 32) return false;
  // Read in place, terms that lie far apart compete for the same few cache sets.
  if (g.a.column_step >= 64 && g.m >= 64 && g.n >= 64) return true;
  return g.n > 128 && (g.m > 64 || (g.m > 8 && g.n * g.k > 128 * 1024));
}

// Each task sums a range of k by itself, and the partial results are added in a fixed order.
template <class T>
void split_terms(const Gemm<T>& g, int tasks) {
  const int64_t size = g.m * g.n;
  const Scratch memory((tasks + 1) * size * sizeof(T));
  T* partial = memory.as<T>();
  run_tasks(tasks, [&](int task) {
    const int64_t first = g.k * task / tasks;
    Gemm<T> part = g.terms(first, g.k * (task + 1) / tasks - first);
    part.c = {partial + task * size, g.n, 1};
    if (task > 0) part.addend = {};
    gemm(part);
  });
  T* total = partial + tasks * size;
  fold<T>(Combine::Add, partial, {1, tasks, size}, total);
  for (int64_t i = 0; i < g.m; ++i) {
    for (int64_t j = 0; j < g.n; ++j) g.c(i, j) = total[i * g.n + j];
  }
}

// Cutting the sums is free, since every routine works through them in blocks anyway.
template <class T>
void multiply_halves(const Gemm<T>& g) {
  const auto half = [](int64_t size) { return size / 2 / kSplitUnit * kSplitUnit; };
  if (g.k >= kFewestCutTerms) {
    Gemm<T> rest = g.terms(half(g.k), g.k - half(g.k));
    rest.addend = g.c;
    gemm(g.terms(0, half(g.k)));
    gemm(rest);
  } else if (g.m >= g.n) {
    gemm(g.rows(0, half(g.m)));
    gemm(g.rows(half(g.m), g.m - half(g.m)));
  } else {
    gemm(g.columns(0, half(g.n)));
    gemm(g.columns(half(g.n), g.n - half(g.n)));
  }
}

}  // namespace

int gemm_task_count(double cost, int64_t parts) {
  if (cost < 2 * kCostPerTask) return 1;
  return static_cast<int>(
      std::min<double>({cost / kCostPerTask, 1.0 * parts, 1.0 * num_threads()}));
}

template <class T>
void gemm(const Gemm<T>& g) {
  if (g.m == 0 || g.n == 0) return;
  // From here on, the rows of c are contiguous. A single column is better seen as a row if that
  // lets vectors run along it.
  const bool as_row = g.n == 1 && g.m > 1 && g.c.row_step == 1 && g.a.row_step == 1;
  if (as_row || (g.n > 1 && g.c.column_step != 1)) return gemm(g.transposed());
  if (g.cost() > kBriefCost) {
    check_interrupt();
    // Integers have no fast routine.
    if (g.cost() * (std::is_integral_v<T> ? 32 : 1) > kLongestCost) return multiply_halves(g);
  }
  if (g.k == 0) {
    preloaded(g);
  } else if constexpr (std::is_integral_v<T>) {
    plain_gemm(preloaded(g));
  } else if (suits_dot_products(g)) {
    multiply_row_by_row(g);
  } else if (suits_panels(g)) {
    panel_gemm(g.addend.data && g.addend.column_step != 1 ? preloaded(g) : g);
  } else if (suits_blas(g)) {
    blas_gemm(g.addend.data ? preloaded(g) : g);
  } else if (g.addend.data && g.addend.column_step != 1) {
    narrow_gemm(preloaded(g));
  } else {
    narrow_gemm(g);
  }
}

template <class T>
void parallel_gemm(const Gemm<T>& g) {
  if (g.cost() < 2 * kCostPerTask) return gemm(g);
  const int64_t side = std::max(g.m, g.n);
  const bool by_terms = g.k > 4 * side;
  const int64_t units = ceil_div(by_terms ? g.k : side, kSplitUnit);
  const int tasks = gemm_task_count(g.cost(), units);
  if (tasks <= 1) return gemm(g);
  if (by_terms) return split_terms(g, tasks);
  run_tasks(tasks, [&](int task) {
    const int64_t first = units * task / tasks * kSplitUnit;
    const int64_t count = std::min(units * (task + 1) / tasks * kSplitUnit, side) - first;
    gemm(g.m >= g.n ? g.rows(first, count) : g.columns(first, count));
  });
}

template void gemm(const Gemm<float>&);
template void gemm(const Gemm<double>&);
template void gemm(const Gemm<int64_t>&);
template void parallel_gemm(const Gemm<float>&);
template void parallel_gemm(const Gemm<double>&);
template void parallel_gemm(const Gemm<int64_t>&);

}  // namespace proa::kernels
