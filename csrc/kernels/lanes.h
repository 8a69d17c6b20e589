// Sums and maps over runs of memory, each written once for whole vectors and for the tail. All of
// this is meant to be inlined into the body of a `vectorized`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/simd.h"
#include "kernels/transpose.h"

namespace proa::kernels {

template <class T>
constexpr int kLaneCount = 32 / sizeof(T);

template <class T>
using Lanes = Vector<T, kLaneCount<T>>;

template <class T>
constexpr T kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7};

// A place in any array. A term is a generic lambda that reads its operands through one:
// [=](auto at) { return at(x) * at(y); }
template <class V>
struct At {
  int64_t index;

  template <class T>
  V operator()(const T* array) const {
    V items;
    load(items, array + index);
    return items;
  }
  At operator+(int64_t distance) const { return {index + distance}; }
};

// Calls body(at) on vectors that cover [0, size), and on single elements for the rest.
template <class T, class Body>
void for_each_place(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLaneCount<T> <= size; i += kLaneCount<T>) body(At<Lanes<T>>{i});
#pragma GCC unroll 1
  for (int left = size - i; left > 0; --left, ++i) body(At<T>{i});
}

// out[i] = term(i). The term may read `out` at its own place.
template <class T, class Term>
void fill_with(T* out, int64_t size, const Term term) {
  for_each_place<T>(size, [=](auto at) { store(out + at.index, term(at)); });
}

template <class T>
T lane_sum(const Lanes<T>& lanes) {
  Vector<T, 4> total;
  if constexpr (kLaneCount<T> == 8) {
    total = __builtin_shufflevector(lanes, lanes, 0, 1, 2, 3) +
            __builtin_shufflevector(lanes, lanes, 4, 5, 6, 7);
  } else {
    total = lanes;
  }
  total += __builtin_shufflevector(total, total, 2, 3, 0, 1);
  return total[0] + total[1];
}

// `count` runs of `size` elements, whose starts lie `step` apart.
struct Runs {
  int64_t size;
  int64_t count = 1;
  int64_t step = 0;
};

// The sums of the kCount numbers that `terms` gives, as a std::array, for each place. Short
// stretches are added up in T and their totals in double, so errors do not grow with the size.
template <class T, size_t kCount, class Terms>
std::array<double, kCount> add_up(const Runs runs, const Terms terms) {
  using V = Lanes<T>;
  constexpr int64_t kStretch = 1024, kWidth = kLaneCount<T>;
  const auto add = [](auto& sums, const auto& items) {
#pragma GCC unroll 8
    for (size_t k = 0; k < kCount; ++k) sums[k] += items[k];
  };
  std::array<double, kCount> totals{};
  const auto add_stretch = [&](int64_t start, int64_t size, int64_t count) {
    std::array<V, kCount> even{}, odd{};
    for (; count > 0; --count, start += runs.step) {
      int64_t i = start;
      const int64_t end = start + size;
      for (; i + 2 * kWidth <= end; i += 2 * kWidth) {
        add(even, terms(At<V>{i}));
        add(odd, terms(At<V>{i + kWidth}));
      }
      if (i + kWidth <= end) add(even, terms(At<V>{std::exchange(i, i + kWidth)}));
      if (i == end) continue;
      if (size >= kWidth) {
        // The tail is a vector that overlaps the one before it; only its new lanes count.
        const auto is_new = At<V>{0}(kLaneNumbers<T>) >= static_cast<T>(i + kWidth - end);
        const auto items = terms(At<V>{end - kWidth});
#pragma GCC unroll 8
        for (size_t k = 0; k < kCount; ++k) odd[k] += is_new ? items[k] : V{};
        continue;
      }
      std::array<T, kCount> tail{};
#pragma GCC unroll 1
      for (; i < end; ++i) add(tail, terms(At<T>{i}));
      add(totals, tail);
    }
#pragma GCC unroll 8
    for (size_t k = 0; k < kCount; ++k) totals[k] += lane_sum<T>(even[k] + odd[k]);
  };
  const int64_t together = runs.count == 1 ? 1 : kStretch / (runs.size + 1) + 1;
  for (int64_t run = 0; run < runs.count; run += together) {
    for (int64_t first = 0; first < runs.size; first += kStretch) {
      add_stretch(run * runs.step + first, std::min(kStretch, runs.size - first),
                  std::min(together, runs.count - run));
    }
  }
  return totals;
}

// Lays up to a vector's worth of runs side by side: lane r of the vector at `to + i * pitch` is
// element i of run r. Spare lanes repeat the last run.
template <class T>
void interleave(const T* from, const Runs runs, T* to, int64_t pitch) {
  constexpr int kSide = kLaneCount<T>;
  const T* starts[kSide];
  for (int r = 0; r < kSide; ++r)
    starts[r] = from + std::min<int64_t>(r, runs.count - 1) * runs.step;
  int64_t i = 0;
  for (; i + kSide <= runs.size; i += kSide) {
    Lanes<T> square[kSide];
#pragma GCC unroll 8
    for (int r = 0; r < kSide; ++r) load(square[r], starts[r] + i);
    transpose(square);
#pragma GCC unroll 8
    for (int r = 0; r < kSide; ++r) store(to + (i + r) * pitch, square[r]);
  }
  for (; i < runs.size; ++i) {
    for (int r = 0; r < kSide; ++r) to[i * pitch + r] = starts[r][i];
  }
}

// The inverse, which leaves out the spare lanes.
template <class T>
void deinterleave(const T* from, int64_t pitch, T* to, const Runs runs) {
  constexpr int kSide = kLaneCount<T>;
  int64_t i = 0;
  for (; i + kSide <= runs.size; i += kSide) {
    Lanes<T> square[kSide];
#pragma GCC unroll 8
    for (int r = 0; r < kSide; ++r) load(square[r], from + (i + r) * pitch);
    transpose(square);
#pragma GCC unroll 8
    for (int r = 0; r < kSide; ++r) {
      if (r < runs.count) store(to + r * runs.step + i, square[r]);
    }
  }
  for (; i < runs.size; ++i) {
    for (int r = 0; r < runs.count; ++r) to[r * runs.step + i] = from[i * pitch + r];
  }
}

}  // namespace proa::kernels
