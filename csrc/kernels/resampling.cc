// A sparse matrix applied along one axis, as resizing an image does. The adjoint transposes the
// matrix, so it too reads several places for each that it writes.
#include <algorithm>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kElementsPerTask = 16384;

template <class T>
struct Tap {
  int64_t place;
  T weight;
};

// Row i is the taps from starts[i] up to starts[i + 1].
template <class T>
struct SparseRows {
  std::vector<int64_t> starts;
  std::vector<Tap<T>> taps;

  int64_t size() const { return starts.size() - 1; }
};

template <class T>
SparseRows<T> sparse_rows(const Array& index, const Array& weight, int64_t rows, bool transposed) {
  const Staged weights = dense(weight);
  const int64_t* places = index.as<int64_t>();
  const int64_t count = index.numel(), width = index.shape[1];
  const auto row_of = [&](int64_t i) { return transposed ? places[i] : i / width; };
  SparseRows<T> matrix{std::vector<int64_t>(rows + 1), std::vector<Tap<T>>(count)};
  for (int64_t i = 0; i < count; ++i) ++matrix.starts[row_of(i) + 1];
  std::partial_sum(matrix.starts.begin(), matrix.starts.end(), matrix.starts.begin());
  std::vector<int64_t> next = matrix.starts;
  for (int64_t i = 0; i < count; ++i) {
    matrix.taps[next[row_of(i)]++] = {transposed ? i / width : places[i], weights.as<T>()[i]};
  }
  return matrix;
}

// Along the last axis. Several lines share each tap, and their sums hide each other's latency.
template <int kLines, class T>
void blend_lines(const SparseRows<T>& matrix, const T* from, int64_t length, T* __restrict to) {
  const int64_t size = matrix.size();
  const Tap<T>* tap = matrix.taps.data();
  for (int64_t i = 0; i < size; ++i) {
    T totals[kLines] = {};
    for (const Tap<T>* end = matrix.taps.data() + matrix.starts[i + 1]; tap < end; ++tap) {
      for (int l = 0; l < kLines; ++l) totals[l] += tap->weight * from[l * length + tap->place];
    }
    for (int l = 0; l < kLines; ++l) to[l * size + i] = totals[l];
  }
}

// Along an earlier axis: a weighted sum of whole rows, two at a time.
template <class T>
void blend_rows(const Tap<T>* tap, int64_t count, const T* from, int64_t width, T* __restrict to) {
  if (count == 0) return void(std::fill_n(to, width, T{0}));
  const T *first = from + tap[0].place * width, u = tap[0].weight;
  if (count % 2) {
    for (int64_t c = 0; c < width; ++c) to[c] = u * first[c];
  } else {
    const T *second = from + tap[1].place * width, v = tap[1].weight;
    for (int64_t c = 0; c < width; ++c) to[c] = u * first[c] + v * second[c];
  }
  for (int64_t k = 2 - count % 2; k < count; k += 2) {
    const T *a = from + tap[k].place * width, *b = from + tap[k + 1].place * width;
    const T p = tap[k].weight, q = tap[k + 1].weight;
    for (int64_t c = 0; c < width; ++c) to[c] += p * a[c] + q * b[c];
  }
}

template <class T>
void apply(const SparseRows<T>& matrix, const T* from, Extent extent, T* to) {
  constexpr int kLines = 8;
  const int64_t size = matrix.size(), length = extent.size, width = extent.inner;
  const int64_t grain = ceil_div(kElementsPerTask, std::max(size, length) * width);
  parallel_for(extent.outer, grain, [&](int64_t o, int64_t end) {
    vectorized([&] {
      if (width == 1) {
        for (; o + kLines <= end; o += kLines) {
          blend_lines<kLines>(matrix, from + o * length, length, to + o * size);
        }
        for (; o < end; ++o) blend_lines<1>(matrix, from + o * length, length, to + o * size);
      }
      for (; o < end; ++o) {
        for (int64_t i = 0; i < size; ++i) {
          blend_rows(matrix.taps.data() + matrix.starts[i], matrix.starts[i + 1] - matrix.starts[i],
                     from + o * length * width, width, to + (o * size + i) * width);
        }
      }
    });
  });
}

void resample_either_way(const Array& input, int64_t dim, const Array& index, const Array& weight,
                         bool transposed, const Array& result) {
  const Staged places = dense(index), source = dense(input);
  const int64_t size = (transposed ? result : input).shape[dim];
  for (int64_t i = 0, count = index.numel(); i < count; ++i) {
    if (const int64_t place = places.as<int64_t>()[i]; place < 0 || place >= size) {
      fail(ErrorKind::IndexError, "index ", place, " is out of range for dim ", dim, " of size ",
           size);
    }
  }
  compute_floats(result, [&]<class T>(T* out) {
    apply(sparse_rows<T>(*places, weight, result.shape[dim], transposed), source.as<T>(),
          extent_around(input.shape, dim), out);
  });
}

}  // namespace

void resample(const Array& input, int64_t dim, const Array& index, const Array& weight,
              const Array& result) {
  resample_either_way(input, dim, index, weight, false, result);
}

void resample_adjoint(const Array& input, int64_t dim, const Array& index, const Array& weight,
                      int64_t, const Array& result) {
  resample_either_way(input, dim, index, weight, true, result);
}

}  // namespace proa::kernels
