// Reductions over any set of axes, the positions of extremes, and the linear recurrence.
#include <algorithm>
#include <limits>

#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kElementsPerTask = 32768;
constexpr int64_t kMostWidened = 1 << 22;

using AxisFlags = SmallVector<bool, 8>;

AxisFlags flags_of(const Dims& axes, int64_t ndim) {
  AxisFlags flags(ndim, false);
  for (int64_t axis : axes) flags[axis] = true;
  return flags;
}

// Folds the innermost group of adjacent reduced axes, and then the others.
template <class T>
void fold_axes(Combine combine, const T* input, Dims shape, const AxisFlags& reduced, T* out) {
  const auto is_left = [&](int64_t d) { return reduced[d] && shape[d] != 1; };
  int64_t last = shape.size();
  while (last > 0 && !is_left(last - 1)) --last;
  int64_t first = last;
  while (first > 0 && (reduced[first - 1] || shape[first - 1] == 1)) --first;
  const Extent extent = extent_around(shape, first, last);
  std::fill(shape.begin() + first, shape.begin() + last, 1);

  bool is_final = true;
  for (int64_t d = 0; d < first; ++d) is_final &= !is_left(d);
  if (is_final) return fold(combine, input, extent, out);
  const Scratch partial(extent.lines() * sizeof(T));
  fold(combine, input, extent, partial.as<T>());
  fold_axes(combine, partial.as<const T>(), shape, reduced, out);
}

// Reorders axes so that a transposed input is read in place. Kept axes stay in their order, which
// is that of the result.
void sort_by_stride(Array& input, AxisFlags& reduced) {
  for (int64_t next = 1; next < input.ndim(); ++next) {
    for (int64_t d = next; d > 0; --d) {
      if (input.strides[d - 1] >= input.strides[d] || !(reduced[d - 1] || reduced[d])) break;
      std::swap(input.shape[d - 1], input.shape[d]);
      std::swap(input.strides[d - 1], input.strides[d]);
      std::swap(reduced[d - 1], reduced[d]);
    }
  }
}

// No rule takes an extreme of no integers, or a minimum of nothing.
template <class T>
T over_nothing(Combine combine) {
  if (combine == Combine::Maximum) return -std::numeric_limits<T>::infinity();
  return combine == Combine::Multiply ? 1 : 0;
}

// A whole copy in the working dtype could take eight times the input's memory.
bool is_widened_in_parts(const Array& input) {
  return input.dtype != working_dtype(input.dtype) && input.numel() > kMostWidened;
}

// An array cut along its first axis that has several elements.
struct Halves {
  explicit Halves(const Array& whole)
      : axis(std::ranges::find_if(whole.shape, [](int64_t size) { return size > 1; }) -
             whole.shape.begin()),
        size(whole.shape[axis]),
        cut(size / 2),
        first(narrowed(whole, axis, 0, cut)),
        second(narrowed(whole, axis, cut, size - cut)) {}

  int64_t axis, size, cut;
  Array first, second;
};

template <class T>
void fold_array(Combine combine, const Array& input, const AxisFlags& reduced, int64_t lines,
                T* out) {
  if (!is_widened_in_parts(input)) {
    return fold_axes(combine, dense(input).as<T>(), input.shape, reduced, out);
  }
  const Halves halves(input);
  if (!reduced[halves.axis]) {
    const int64_t before = lines / halves.size * halves.cut;
    fold_array(combine, halves.first, reduced, before, out);
    return fold_array(combine, halves.second, reduced, lines - before, out + before);
  }
  const Scratch partial(2 * lines * sizeof(T));
  fold_array(combine, halves.first, reduced, lines, partial.as<T>());
  fold_array(combine, halves.second, reduced, lines, partial.as<T>() + lines);
  fold(combine, partial.as<const T>(), {1, 2, lines}, out);
}

void reduce(Combine combine, Array input, AxisFlags reduced, const Array& result) {
  compute(result, [&]<class T>(T* out) {
    if (input.numel() == 0) {
      std::fill_n(out, result.numel(), over_nothing<T>(combine));
      return;
    }
    if (!input.is_contiguous()) sort_by_stride(input, reduced);
    fold_array(combine, input, reduced, result.numel(), out);
  });
}

// Calls body(o, first, last) for ranges of the inner axis that together cover every line.
template <class Body>
void parallel_lines(Extent extent, const Body& body) {
  const int64_t grain = ceil_div(kElementsPerTask, extent.size);
  parallel_for(extent.lines(), grain, [&](int64_t begin, int64_t end) {
    vectorized([&] {
      const int64_t inner = extent.inner;
      for (int64_t o = begin / inner; o * inner < end; ++o) {
        body(o, std::max<int64_t>(begin - o * inner, 0), std::min(end - o * inner, inner));
      }
    });
  });
}

// If the extreme is not NaN, no element is.
template <class T>
bool is_extreme(T value, T extreme) {
  return value == extreme || value != value;
}

template <class T>
int64_t first_extreme(const T* run, int64_t size, T extreme) {
  constexpr int kBlock = 64;
  for (int64_t start = 0;; start += kBlock) {
    const int count = static_cast<int>(std::min<int64_t>(kBlock, size - start));
    int first = kBlock;
    for (int i = 0; i < count; ++i) {
      const int place = i + (is_extreme(run[start + i], extreme) ? 0 : kBlock);
      first = place < first ? place : first;
    }
    // The second test matters only if another thread writes to the input meanwhile.
    if (first < kBlock || start + count == size) return start + std::min(first, count - 1);
  }
}

// Goes up the rows, so that the first extreme of each column is the last to be noted.
template <class T>
void first_extremes(const T* rows, int64_t size, int64_t step, int64_t columns, const T* extremes,
                    int64_t* __restrict out) {
  std::fill_n(out, columns, size - 1);
  for (int64_t i = size - 2; i >= 0; --i) {
    for (int64_t c = 0; c < columns; ++c) {
      const T value = rows[i * step + c];
      const int64_t noted = out[c], if_equal = value == extremes[c] ? i : noted;
      out[c] = value != value ? i : if_equal;
    }
  }
}

template <class T>
void locate(Combine combine, const T* input, Extent extent, T* extremes, int64_t* positions) {
  fold(combine, input, extent, extremes);
  const int64_t size = extent.size, inner = extent.inner;
  parallel_lines(extent, [&](int64_t o, int64_t first, int64_t last) {
    const T* block = input + o * size * inner;
    const T* extreme = extremes + o * inner;
    int64_t* out = positions + o * inner;
    if (inner == 1) {
      *out = first_extreme(block, size, *extreme);
      return;
    }
    first_extremes(block + first, size, inner, last - first, extreme + first, out + first);
  });
}

template <class T>
void locate(Combine combine, const Array& input, int64_t dim, T* extremes, int64_t* positions) {
  const Extent extent = extent_around(input.shape, dim);
  if (!is_widened_in_parts(input)) {
    return locate(combine, dense(input).as<T>(), extent, extremes, positions);
  }
  const Halves halves(input);
  const int64_t lines = extent.lines();
  locate(combine, halves.first, dim, extremes, positions);
  if (halves.axis != dim) {
    const int64_t before = lines / halves.size * halves.cut;
    return locate(combine, halves.second, dim, extremes + before, positions + before);
  }
  const Scratch values(lines * sizeof(T)), places(lines * sizeof(int64_t));
  locate(combine, halves.second, dim, values.as<T>(), places.as<int64_t>());
  for (int64_t i = 0; i < lines; ++i) {
    const T early = extremes[i], late = values.as<T>()[i];
    if (early != early || (combine == Combine::Maximum ? early >= late : early <= late)) continue;
    extremes[i] = late;
    positions[i] = halves.cut + places.as<int64_t>()[i];
  }
}

void locate(Combine combine, const Array& input, int64_t dim, const Array& result) {
  if (result.numel() == 0) return;
  const DType dtype = working_dtype(input.dtype);
  const Scratch extremes(result.numel() * itemsize(dtype));
  int64_t* out = result.as<int64_t>();
  if (dtype == DType::Float32) return locate(combine, input, dim, extremes.as<float>(), out);
  if (dtype == DType::Float64) return locate(combine, input, dim, extremes.as<double>(), out);
  locate(combine, input, dim, extremes.as<int64_t>(), out);
}

template <class T>
void scan(const T* factors, const T* terms, Extent extent, bool reverse, T* result) {
  const int64_t size = extent.size, inner = extent.inner;
  const int64_t step = reverse ? -inner : inner;
  parallel_lines(extent, [&](int64_t o, int64_t first, int64_t last) {
    int64_t at = (o * size + (reverse ? size - 1 : 0)) * inner;
    int64_t link = (o * (size - 1) + (reverse ? size - 2 : 0)) * inner;
    for (int64_t c = first; c < last; ++c) result[at + c] = terms[at + c];
    for (int64_t i = 1; i < size; ++i, at += step, link += step) {
      for (int64_t c = first; c < last; ++c) {
        result[at + step + c] = factors[link + c] * result[at + c] + terms[at + step + c];
      }
    }
  });
}

}  // namespace

void sum(const Array& input, const Dims& dim, bool, const Array& result) {
  reduce(Combine::Add, input, flags_of(dim, input.ndim()), result);
}

void prod(const Array& input, const Dims& dim, bool, const Array& result) {
  reduce(Combine::Multiply, input, flags_of(dim, input.ndim()), result);
}

void amax(const Array& input, const Dims& dim, bool, const Array& result) {
  reduce(Combine::Maximum, input, flags_of(dim, input.ndim()), result);
}

void amin(const Array& input, const Dims& dim, bool, const Array& result) {
  reduce(Combine::Minimum, input, flags_of(dim, input.ndim()), result);
}

void sum_to_shape(const Array& input, const Dims& shape, const Array& result) {
  const int64_t added = input.ndim() - shape.size();
  AxisFlags reduced(input.ndim(), true);
  for (int64_t d = 0; d < shape.size(); ++d) reduced[added + d] = shape[d] == 1;
  reduce(Combine::Add, input, reduced, result);
}

void argmax(const Array& input, int64_t dim, bool, const Array& result) {
  locate(Combine::Maximum, input, dim, result);
}

void argmin(const Array& input, int64_t dim, bool, const Array& result) {
  locate(Combine::Minimum, input, dim, result);
}

void linear_scan(const Array& factor, const Array& term, int64_t dim, bool reverse,
                 const Array& result) {
  compute(result, [&]<class T>(T* out) {
    scan(dense(factor).as<T>(), dense(term).as<T>(), extent_around(term.shape, dim), reverse, out);
  });
}

}  // namespace proa::kernels
