// Max pooling by 2 x 2 windows that tile the image. Here vectors run along the rows, which spares
// the commonest pooling the interleaving of planes.
#pragma once

#include "core/isa.h"
#include "core/pool.h"
#include "kernels/simd.h"
#include "kernels/staging.h"
#include "kernels/windows.h"

namespace proa::kernels {

// The four elements of each of some neighbouring windows, in a vector each.
template <class T, int kLanes>
struct Corners {
  using V = Vector<T, kLanes>;

  Corners(const T* top, int64_t width) {
    for (int row = 0; row < 2; ++row) {
      V a, b;
      load(a, top + row * width);
      load(b, top + row * width + kLanes);
      if constexpr (kLanes == 8) {
        items[2 * row] = __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14);
        items[2 * row + 1] = __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
      } else {
        items[2 * row] = __builtin_shufflevector(a, b, 0, 2, 4, 6);
        items[2 * row + 1] = __builtin_shufflevector(a, b, 1, 3, 5, 7);
      }
    }
  }

  V largest() const {
    V best = items[0];
    for (int i = 1; i < 4; ++i) best = beats(items[i], best) ? items[i] : best;
    return best;
  }

  // Writes `upstream` where the largest lies, and zeros in the other corners.
  void route(V upstream, T* top, int64_t width) const {
    const auto right = beats(items[1], items[0]), lower_right = beats(items[3], items[2]);
    const auto lower = beats(lower_right ? items[3] : items[2], right ? items[1] : items[0]);
    store_row(top, right, lower ? V{} : upstream);
    store_row(top + width, lower_right, lower ? upstream : V{});
  }

  template <class Mask>
  static void store_row(T* row, const Mask& is_right, const V& share) {
    const V a = is_right ? V{} : share, b = is_right ? share : V{};
    if constexpr (kLanes == 8) {
      store(row, __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11));
      store(row + 8, __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15));
    } else {
      store(row, __builtin_shufflevector(a, b, 0, 4, 1, 5));
      store(row + 4, __builtin_shufflevector(a, b, 2, 6, 3, 7));
    }
  }

  V items[4];
};

inline bool halves_images(const Array& input, const Dims& kernel, const Dims& stride,
                          const Dims& padding, const Dims& dilation) {
  if (kernel != Dims{2, 2} || stride != kernel || padding != Dims{0, 0, 0, 0} ||
      dilation != Dims{1, 1})
    return false;
  const int64_t height = input.shape[input.ndim() - 2], width = input.shape[input.ndim() - 1];
  return height % 2 == 0 && width % 2 == 0 && width >= 8;
}

// Calls body(corners, place, position) with the first window's place in the input and its position
// in the output. The last windows of a row may come twice.
template <class T, class Body>
void for_each_corners(const Array& input, const Body& body) {
  constexpr int64_t kElementsPerTask = 32768;
  const Staged values = dense(input);
  const int64_t width = input.shape[input.ndim() - 1], count = width / 2;
  const auto run = [=, x = values.as<T>()]<int kLanes>(int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t next = 0; next < count; next += kLanes) {
        const int64_t first = std::min(next, count - kLanes), place = 2 * (row * width + first);
        body(Corners<T, kLanes>(x + place, width), place, row * count + first);
      }
    }
  };
  parallel_for(input.numel() / (2 * width), ceil_div(kElementsPerTask, 2 * width),
               [&](int64_t begin, int64_t end) {
                 vectorized([&] {
                   const auto local = run;
                   if constexpr (sizeof(T) == 4) {
                     if (count >= 8) return local.template operator()<8>(begin, end);
                   }
                   local.template operator()<4>(begin, end);
                 });
               });
}

template <class T>
void halve_by_max(const Array& input, T* out) {
  for_each_corners<T>(input, [=](const auto& corners, int64_t, int64_t position) {
    store(out + position, corners.largest());
  });
}

template <class T>
void route_halved(const Array& grad, const Array& input, T* dx) {
  const Staged upstream = dense(grad);
  const T* g = upstream.as<T>();
  const int64_t width = input.shape[input.ndim() - 1];
  for_each_corners<T>(input, [=]<class Some>(const Some& corners, int64_t place, int64_t position) {
    typename Some::V shares;
    load(shares, g + position);
    corners.route(shares, dx + place, width);
  });
}

}  // namespace proa::kernels
