#include "kernels/fold.h"

#include <algorithm>
#include <type_traits>

#include "core/allocator.h"
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/simd.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

// The leaves of the tree: no accumulator takes more than 32 elements in a row.
constexpr int64_t kRunLeaf = 1024;
constexpr int64_t kRowsLeaf = 64;

constexpr int64_t kWideRow = 128;
constexpr int64_t kColumnBlock = 2048;
constexpr int64_t kElementsPerTask = 32768;

template <class T>
constexpr int kLanes = 32 / sizeof(T);

// For scalars and vectors alike.
template <Combine kOp, class V>
void merge(V& total, const V& item) {
  if constexpr (kOp == Combine::Add) {
    total += item;
  } else if constexpr (kOp == Combine::Multiply) {
    total *= item;
  } else {
    const V best =
        kOp == Combine::Maximum ? (item > total ? item : total) : (item < total ? item : total);
    total = item == item ? best : item;
  }
}

template <Combine kOp, class V, class T>
void merge_from(V& total, const T* from) {
  V item;
  load(item, from);
  merge<kOp>(total, item);
}

// Combines `count` items that lie `step` apart. Four accumulators hide the latency of each.
template <Combine kOp, class V, class T>
void fold_items(V& total, const T* from, int64_t count, int64_t step) {
  load(total, from);
  int64_t i = 1;
  if (count >= 4) {
    V b, c, d;
    load(b, from + step);
    load(c, from + 2 * step);
    load(d, from + 3 * step);
    for (i = 4; i + 4 <= count; i += 4) {
      merge_from<kOp>(total, from + i * step);
      merge_from<kOp>(b, from + (i + 1) * step);
      merge_from<kOp>(c, from + (i + 2) * step);
      merge_from<kOp>(d, from + (i + 3) * step);
    }
    merge<kOp>(total, b);
    merge<kOp>(c, d);
    merge<kOp>(total, c);
  }
  for (; i < count; ++i) merge_from<kOp>(total, from + i * step);
}

template <Combine kOp, class T, int kWidth>
T fold_lanes(const Vector<T, kWidth>& lanes) {
  if constexpr (kWidth == 8) {
    Vector<T, 4> low = __builtin_shufflevector(lanes, lanes, 0, 1, 2, 3);
    merge<kOp>(low, __builtin_shufflevector(lanes, lanes, 4, 5, 6, 7));
    return fold_lanes<kOp, T, 4>(low);
  } else {
    Vector<T, 4> total = lanes;
    merge<kOp>(total, __builtin_shufflevector(total, total, 2, 3, 0, 1));
    merge<kOp>(total, __builtin_shufflevector(total, total, 1, 0, 3, 2));
    return total[0];
  }
}

// Folds each of `runs` adjacent runs of `size` elements.
template <Combine kOp, class T>
void fold_runs(const T* input, int64_t runs, int64_t size, T* out) {
  constexpr int kWidth = kLanes<T>;
  if (size < kWidth) {
    for (int64_t r = 0; r < runs; ++r) {
      T total;
      fold_items<kOp>(total, input + r * size, size, 1);
      out[r] = total;
    }
    return;
  }
  // The tail is a vector that overlaps the one before it; only its new lanes count.
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  Vector<Lane, kWidth> lane;
  for (int i = 0; i < kWidth; ++i) lane[i] = i;
  const auto is_new = lane >= static_cast<Lane>(kWidth - size % kWidth);
  for (int64_t r = 0; r < runs; ++r, input += size) {
    Vector<T, kWidth> total, with_tail;
    fold_items<kOp>(total, input, size / kWidth, kWidth);
    with_tail = total;
    merge_from<kOp>(with_tail, input + size - kWidth);
    total = is_new ? with_tail : total;
    out[r] = fold_lanes<kOp, T, kWidth>(total);
  }
}

// Keeps a few columns in registers while it goes down the rows.
template <Combine kOp, int kWidth, class T>
void fold_narrow_rows(const T* input, int64_t rows, int64_t step, int64_t columns, T* out) {
  for (int64_t next = 0; next < columns; next += kWidth) {
    const int64_t column = std::min(next, columns - kWidth);
    Vector<T, kWidth> total;
    fold_items<kOp>(total, input + column, rows, step);
    store(out + column, total);
  }
}

// Reads few rows at a time from end to end, which the prefetcher can follow.
template <Combine kOp, class T>
void fold_wide_rows(const T* input, int64_t rows, int64_t step, int64_t columns,
                    T* __restrict out) {
  std::copy_n(input, columns, out);
  int64_t r = 1;
  for (; r + 4 <= rows; r += 4) {
    for (int64_t c = 0; c < columns; ++c) {
      T total;
      fold_items<kOp>(total, input + r * step + c, 4, step);
      merge<kOp>(out[c], total);
    }
  }
  for (; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) merge<kOp>(out[c], input[r * step + c]);
  }
}

template <Combine kOp, class T>
void fold_rows(const T* input, int64_t rows, int64_t step, int64_t columns, T* out) {
  if (columns >= kWideRow) return fold_wide_rows<kOp>(input, rows, step, columns, out);
  if (columns >= kLanes<T>)
    return fold_narrow_rows<kOp, kLanes<T>>(input, rows, step, columns, out);
  fold_narrow_rows<kOp, 1>(input, rows, step, columns, out);
}

// Folds `extent.outer` whole leaves, but only `columns` of the inner axis.
template <class T>
using FoldLeaves = void (*)(const T* input, Extent extent, int64_t columns, T* out);

template <Combine kOp, class T>
void fold_leaves(const T* input, Extent extent, int64_t columns, T* out) {
  const auto loops = [=] {
    const auto [outer, size, inner] = extent;
    if (inner == 1) return fold_runs<kOp>(input, outer, size, out);
    for (int64_t o = 0; o < outer; ++o) {
      fold_rows<kOp>(input + o * size * inner, size, inner, columns, out + o * inner);
    }
  };
#if defined(__x86_64__)
  // The vectors have 32 bytes on every CPU, so AVX-512 has nothing to add.
  if (active_isa() != Isa::Baseline) return run_avx2(loops);
#endif
  loops();
}

// One level of the tree: turns (outer, size, inner) into (outer, leaves, inner).
template <class T>
void fold_level(FoldLeaves<T> run, const T* input, Extent extent, int64_t leaf, T* out) {
  const int64_t size = extent.size, inner = extent.inner;
  const int64_t leaves = ceil_div(size, leaf);
  const int64_t all_leaves = extent.outer * leaves;
  const int64_t items = all_leaves * ceil_div(inner, kColumnBlock);
  const int64_t item_size = std::min(size, leaf) * std::min(inner, kColumnBlock);
  parallel_for(items, ceil_div(kElementsPerTask, item_size), [&](int64_t item, int64_t end) {
    while (item < end) {
      const int64_t column = item / all_leaves * kColumnBlock, number = item % all_leaves;
      const int64_t first = number % leaves * leaf;
      const int64_t rows = std::min(leaf, size - first);
      // Leaves of one size that follow each other in memory go in one call.
      const int64_t alike = leaves == 1 ? all_leaves - number : (size - first) / rows;
      const int64_t count = std::min(alike, end - item);
      run(input + (number / leaves * size + first) * inner + column, {count, rows, inner},
          std::min(kColumnBlock, inner - column), out + number * inner + column);
      item += count;
    }
  });
}

template <class T>
FoldLeaves<T> leaves_of(Combine combine) {
  switch (combine) {
    case Combine::Add: return fold_leaves<Combine::Add>;
    case Combine::Multiply: return fold_leaves<Combine::Multiply>;
    case Combine::Maximum: return fold_leaves<Combine::Maximum>;
    case Combine::Minimum: return fold_leaves<Combine::Minimum>;
  }
  __builtin_unreachable();
}

}  // namespace

template <class T>
void fold(Combine combine, const T* input, Extent extent, T* out) {
  const FoldLeaves<T> run = leaves_of<T>(combine);
  const int64_t leaf = extent.inner == 1 ? kRunLeaf : kRowsLeaf;
  if (extent.size <= leaf) {
    if (extent.numel() <= kElementsPerTask) return run(input, extent, extent.inner, out);
    return fold_level(run, input, extent, leaf, out);
  }
  const Extent next{extent.outer, ceil_div(extent.size, leaf), extent.inner};
  const Scratch partial(next.numel() * sizeof(T));
  fold_level(run, input, extent, leaf, partial.as<T>());
  fold(combine, partial.as<const T>(), next, out);
}

template void fold(Combine, const float*, Extent, float*);
template void fold(Combine, const double*, Extent, double*);
template void fold(Combine, const int64_t*, Extent, int64_t*);

}  // namespace proa::kernels
