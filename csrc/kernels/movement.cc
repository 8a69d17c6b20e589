// Kernels that put elements in other places: joining, gathering and scattering.
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/copy.h"
#include "kernels/staging.h"
#include "kernels/strided.h"

namespace proa::kernels {
namespace {

constexpr int64_t kTileElements = 4096;
constexpr int64_t kElementsPerTask = 16384;

// Tasks that write closer together than this would fight over cache lines.
constexpr int64_t kSmallestShare = 64;

[[noreturn, gnu::noinline]] void refuse_index(int64_t index, int64_t dim, int64_t size) {
  fail(ErrorKind::IndexError, "index ", index, " is out of range for dim ", dim, " of size ", size);
}

// The axis of an array that indices point into. A 0-d array has one place.
class IndexedAxis {
 public:
  IndexedAxis(const Array& array, int64_t dim)
      : dim_(dim),
        size_(array.ndim() ? array.shape[dim] : 1),
        stride_(array.ndim() ? array.strides[dim] : 0) {}

  int64_t offset(int64_t index) const {
    if (index < 0 || index >= size_) [[unlikely]] {
      refuse_index(index, dim_, size_);
    }
    return index * stride_;
  }

 private:
  int64_t dim_, size_, stride_;
};

// `array` as walked along with an index of that shape: only the index moves along `dim`.
Array without_axis(Array array, int64_t dim, const Dims& shape) {
  array.shape = shape;
  if (array.ndim() > 0) array.strides[dim] = 0;
  return array;
}

template <int kBytes>
void gather_tile(const char* from, Steps from_steps, IndexedAxis axis, const int64_t* index,
                 Steps index_steps, char* to, int64_t to_step, Tile size) {
  const bool whole_rows = index_steps.column == 0 && from_steps.column == 1;
  for (int64_t r = 0; r < size.rows; ++r) {
    if (whole_rows) {
      std::memcpy(to, from + axis.offset(*index) * kBytes, size.columns * kBytes);
    } else {
      for (int64_t c = 0; c < size.columns; ++c) {
        const int64_t at = axis.offset(index[c * index_steps.column]) + c * from_steps.column;
        std::memcpy(to + c * kBytes, from + at * kBytes, kBytes);
      }
    }
    from += from_steps.row * kBytes;
    index += index_steps.row;
    to += to_step * kBytes;
  }
}

template <class T, class Combine>
void scatter_tile(const T* from, Steps from_steps, IndexedAxis axis, const int64_t* index,
                  Steps index_steps, T* to, Steps to_steps, Tile size, Combine combine) {
  const bool whole_rows = index_steps.column == 0 && from_steps.column == 1 && to_steps.column == 1;
  for (int64_t r = 0; r < size.rows; ++r) {
    if (whole_rows) {
      T* __restrict row = to + axis.offset(*index);
      for (int64_t c = 0; c < size.columns; ++c) row[c] = combine(row[c], from[c]);
    } else {
      for (int64_t c = 0; c < size.columns; ++c) {
        const int64_t at = axis.offset(index[c * index_steps.column]) + c * to_steps.column;
        to[at] = combine(to[at], from[c * from_steps.column]);
      }
    }
    from += from_steps.row;
    index += index_steps.row;
    to += to_steps.row;
  }
}

// Goes in the row-major order of the index. All three arrays have its shape.
template <class T, class Combine>
void scatter_part(const Array& target, IndexedAxis axis, const Array& index, const Array& source,
                  Combine combine) {
  const Array order{nullptr, index.shape, contiguous_strides(index.shape)};
  const StridedWalk<4> walk({&order, &target, &index, &source});
  const Tile plane = walk.plane();
  walk.for_each_tile(plane, 0, walk.tile_count(plane), [&](const auto& offsets, Tile size) {
    vectorized([&] {
      scatter_tile(source.as<T>() + offsets[3], walk.steps(3), axis,
                   index.as<int64_t>() + offsets[2], walk.steps(2), target.as<T>() + offsets[1],
                   walk.steps(1), size, combine);
    });
  });
}

// Combines `source` into `total`, which both hold T. The index broadcasts to `source`.
template <class T, class Combine>
void scatter_into(const Array& total, int64_t dim, const Array& given, const Array& source,
                  Combine combine) {
  if (source.numel() == 0) return;
  const Staged wide = widened(given);
  Array index = *wide;
  for (int64_t d = 0; d < index.ndim(); ++d) {
    if (index.shape[d] != source.shape[d]) index.strides[d] = 0;
  }
  index.shape = source.shape;
  const IndexedAxis axis(total, dim);
  const Array target = without_axis(total, dim, index.shape);

  // Tasks split an axis other than `dim`, so that no two of them write to the same place.
  int64_t split = 0;
  while (split < index.ndim() && (split == dim || index.shape[split] == 1)) ++split;
  if (split == index.ndim()) return scatter_part<T>(target, axis, index, source, combine);
  const int64_t size = index.shape[split];
  const int64_t grain = std::max(ceil_div(kElementsPerTask, index.numel() / size),
                                 ceil_div(kSmallestShare, total.strides[split]));
  parallel_for(size, grain, [&](int64_t begin, int64_t end) {
    const auto part = [&](const Array& all) { return narrowed(all, split, begin, end - begin); };
    scatter_part<T>(part(target), axis, part(index), part(source), combine);
  });
}

// The scatters may be given their input as their result.
void start_from(const Array& input, const Array& result) {
  if (input.data != result.data) copy(input, result);
}

// For a `combine` that does arithmetic, and so needs the working dtype.
template <class Combine>
void fold_into(const Array& input, int64_t dim, const Array& index, const Array& src,
               const Array& result, Combine combine) {
  const Staged values = widened(src);
  const StagedResult total(result);
  start_from(input, *total);
  switch (values->dtype) {
    case DType::Float32: scatter_into<float>(*total, dim, index, *values, combine); break;
    case DType::Float64: scatter_into<double>(*total, dim, index, *values, combine); break;
    default: scatter_into<int64_t>(*total, dim, index, *values, combine);
  }
  total.write_back();
}

}  // namespace

void cat(const std::vector<Array>& tensors, int64_t dim, const Array& result) {
  if (result.numel() == 0) return;
  int64_t start = 0;
  for (const Array& tensor : tensors) {
    copy(tensor, narrowed(result, dim, start, tensor.shape[dim]));
    start += tensor.shape[dim];
  }
}

void slice_scatter(const Array& input, const Array& src, int64_t dim, int64_t start, int64_t step,
                   const Array& result) {
  copy(input, result);
  if (src.numel() == 0) return;
  Array places = narrowed(result, dim, start, src.shape[dim]);
  if (src.shape[dim] > 1) places.strides[dim] *= step;
  copy(src, places);
}

void gather(const Array& input, int64_t dim, const Array& index, const Array& result) {
  if (result.numel() == 0) return;
  const Staged indices = widened(index);
  const IndexedAxis axis(input, dim);
  const Array source = without_axis(input, dim, index.shape);
  const StridedWalk<3> walk({&result, indices.get(), &source});
  const Tile tile = row_major_tile(walk.plane(), kTileElements);
  const int64_t bytes = itemsize(input.dtype);
  const auto move = bytes == 1   ? gather_tile<1>
                    : bytes == 2 ? gather_tile<2>
                    : bytes == 4 ? gather_tile<4>
                                 : gather_tile<8>;
  const int64_t grain = kElementsPerTask / (tile.columns * tile.rows);
  parallel_for(walk.tile_count(tile), grain, [&](int64_t first, int64_t last) {
    walk.for_each_tile(tile, first, last, [&](const auto& offsets, Tile size) {
      move(input.as<char>() + offsets[2] * bytes, walk.steps(2), axis,
           indices.as<int64_t>() + offsets[1], walk.steps(1),
           result.as<char>() + offsets[0] * bytes, walk.steps(0).row, size);
    });
  });
}

void scatter_add(const Array& input, int64_t dim, const Array& index, const Array& src,
                 const Array& result) {
  Array used = src;
  used.shape = index.shape;
  fold_into(input, dim, index, used, result, [](auto a, auto b) { return a + b; });
}

void scatter(const Array& input, int64_t dim, const Array& index, const Array& src,
             const Array& result) {
  start_from(input, result);
  const auto last = [](auto, auto b) { return b; };
  switch (itemsize(src.dtype)) {
    case 1: return scatter_into<uint8_t>(result, dim, index, src, last);
    case 2: return scatter_into<uint16_t>(result, dim, index, src, last);
    case 4: return scatter_into<uint32_t>(result, dim, index, src, last);
    default: return scatter_into<uint64_t>(result, dim, index, src, last);
  }
}

void scatter_fold(const Array& input, int64_t dim, const Array& index, const Array& src,
                  const std::string& combine, const Array& result) {
  const auto fold = [&](auto how) { fold_into(input, dim, index, src, result, how); };
  if (combine == "maximum") return fold([](auto a, auto b) { return (b > a) | (b != b) ? b : a; });
  if (combine == "minimum") return fold([](auto a, auto b) { return (b < a) | (b != b) ? b : a; });
  if (combine == "mul") return fold([](auto a, auto b) { return a * b; });
  scatter(input, dim, index, src, result);
}

void wrap_index(const Array& index, int64_t size, int64_t axis, const Array& result) {
  copy(index, result);
  int64_t* places = result.as<int64_t>();
  const int64_t count = result.numel();
  int64_t outside = 0;
  vectorized([&outside, places, count, size] {
    int64_t signs = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = places[i] + (places[i] < 0 ? size : 0);
      signs |= place | (size - 1 - place);
      places[i] = place;
    }
    outside = signs;
  });
  if (outside >= 0) return;
  copy(index, result);
  for (int64_t i = 0; i < count; ++i) {
    if (places[i] < -size || places[i] >= size) refuse_index(places[i], axis, size);
  }
}

}  // namespace proa::kernels
