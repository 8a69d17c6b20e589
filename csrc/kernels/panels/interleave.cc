#include "kernels/panels/interleave.h"

#include <algorithm>

#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"
#include "kernels/transpose.h"

namespace proa::kernels {
namespace {

// Calls body(first) for pieces that cover `count`, of which the last may overlap its neighbour.
template <int kSize, class Body>
void for_each_piece(int64_t count, const Body& body) {
  for (int64_t first = 0; first < count; first += kSize) body(std::min(first, count - kSize));
}

// Runs are too short for the hardware to see them coming. A square is half a cache line wide, so
// each fetches half the rows of a later one.
template <int kSide, class T>
void fetch_ahead(const T* square, int64_t row_step, int64_t column) {
#pragma GCC unroll 4
  for (int r = 0; r < kSide / 2; ++r) {
    __builtin_prefetch(square + (r + (column & kSide) / 2) * row_step, 0, 2);
  }
}

// Calls body.operator()<side>() with the side of the largest square of vectors within `room`.
template <class T, class Body>
void with_square(int64_t room, const Body& body) {
  on_vector_unit([&]<class Unit>(Unit) {
    if constexpr (sizeof(T) == 4 && Unit::kBytes >= 32) {
      if (room >= 8) return body.template operator()<8>();
    }
    room >= 4 ? body.template operator()<4>() : body.template operator()<1>();
  });
}

}  // namespace

template <class T>
void interleave(Matrix<const T> from, int64_t channels, T* scratch,
                std::span<const int64_t> places) {
  const int64_t count = places.size();
  if (from.row_step == 1) {
    return with_square<T>(channels, [=]<int kSide>() {
      for (int64_t i = 0; i < count; ++i) {
        const T* item = from.data + i * from.column_step;
        T* place = scratch + places[i];
        for_each_piece<kSide>(channels, [=](int64_t c) {
          Vector<T, kSide> piece;
          load(piece, item + c);
          store(place + c, piece);
        });
      }
    });
  }
  with_square<T>(from.column_step == 1 ? std::min(channels, count) : 1, [=]<int kSide>() {
    for_each_piece<kSide>(channels, [=](int64_t c) {
      for_each_piece<kSide>(count, [=](int64_t i) {
        Vector<T, kSide> square[kSide];
#pragma GCC unroll 8
        for (int r = 0; r < kSide; ++r) load(square[r], &from(c + r, i));
        if (c + kSide < channels) fetch_ahead<kSide>(&from(c + kSide, i), from.row_step, i);
        transpose(square);
#pragma GCC unroll 8
        for (int r = 0; r < kSide; ++r) store(scratch + places[i + r] + c, square[r]);
      });
    });
  });
}

template <class T>
void deinterleave(const T* scratch, std::span<const int64_t> places, Matrix<T> to, int64_t channels,
                  const Epilogue<T>& epilogue) {
  const int64_t count = places.size();
  if (to.column_step != 1 || (to.row_step == 1 && count == 1)) {
    for (int64_t i = 0; i < count; ++i) {
      finish_row(scratch + places[i], &to(0, i), channels, epilogue.from(0, i * to.column_step));
    }
    return;
  }
  const T *bias = epilogue.bias, *residual = epilogue.residual;
  const T low = epilogue.activation.low, high = epilogue.activation.high;
  const bool clamps = epilogue.activation.clamps();
  with_square<T>(std::min(channels, count), [=]<int kSide>() {
    using V = Vector<T, kSide>;
    for_each_piece<kSide>(channels, [=](int64_t c) {
      V shift = -V{}, extra;  // adding -0 changes nothing
      if (bias) load(shift, bias + c);
      for_each_piece<kSide>(count, [&](int64_t i) {
        V square[kSide];
#pragma GCC unroll 8
        for (int r = 0; r < kSide; ++r) {
          load(square[r], scratch + places[i + r] + c);
          square[r] += shift;
        }
        if (c + kSide < channels) fetch_ahead<kSide>(&to(c + kSide, i), to.row_step, i);
        transpose(square);
#pragma GCC unroll 8
        for (int r = 0; r < kSide; ++r) {
          const int64_t offset = (c + r) * to.row_step + i;
          V value = square[r];
          if (residual) {
            load(extra, residual + offset);
            value += extra;
          }
          if (clamps) {
            value = value < low ? low : value;
            value = value > high ? high : value;
          }
          store(to.data + offset, value);
        }
      });
    });
  });
  const Curve curve = epilogue.activation.curve;
  for (int64_t c = 0; curve != Curve::None && c < channels; ++c) {
    finish_row<T>(&to(c, 0), &to(c, 0), count, {.activation = {.curve = curve}});
  }
}

template void interleave(Matrix<const float>, int64_t, float*, std::span<const int64_t>);
template void interleave(Matrix<const double>, int64_t, double*, std::span<const int64_t>);
template void deinterleave(const float*, std::span<const int64_t>, Matrix<float>, int64_t,
                           const Epilogue<float>&);
template void deinterleave(const double*, std::span<const int64_t>, Matrix<double>, int64_t,
                           const Epilogue<double>&);

}  // namespace proa::kernels
