#include "kernels/convolution/winograd.h"

#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"

namespace proa::kernels::convolution {
namespace {

// The polynomials are evaluated at 0, ±a, ±b and infinity. These points lose several times less
// precision than the usual 1 and 2, and their powers are exact.
template <class T>
struct Points {
  static constexpr T a = 0.625, b = 1.5, aa = a * a, bb = b * b;
  // The denominators of Lagrange's basis.
  static constexpr T over_0 = 1 / (aa * bb), over_a = 1 / (2 * aa * (aa - bb)),
                     over_b = 1 / (2 * bb * (bb - aa));
};

// Each transform along one axis. Their sizes tell them apart.
template <class T>
struct Lines : Points<T> {
  using Points<T>::a, Points<T>::b, Points<T>::aa, Points<T>::bb;
  using Points<T>::over_0, Points<T>::over_a, Points<T>::over_b;

  template <class V>
  static void apply(const V (&patch)[kPatch], V (&cells)[kPatch]) {
    const V even_a = patch[4] - bb * patch[2], odd_a = patch[3] - bb * patch[1];
    const V even_b = patch[4] - aa * patch[2], odd_b = patch[3] - aa * patch[1];
    cells[0] = patch[4] - (aa + bb) * patch[2] + aa * bb * patch[0];
    cells[1] = even_a + a * odd_a;
    cells[2] = even_a - a * odd_a;
    cells[3] = even_b + b * odd_b;
    cells[4] = even_b - b * odd_b;
    cells[5] = patch[5] - (aa + bb) * patch[3] + aa * bb * patch[1];
  }

  template <class V>
  static void apply(const V (&kernel)[3], V (&cells)[kPatch]) {
    const V even_a = over_a * (kernel[0] + aa * kernel[2]);
    const V even_b = over_b * (kernel[0] + bb * kernel[2]);
    cells[0] = over_0 * kernel[0];
    cells[1] = even_a + over_a * a * kernel[1];
    cells[2] = even_a - over_a * a * kernel[1];
    cells[3] = even_b + over_b * b * kernel[1];
    cells[4] = even_b - over_b * b * kernel[1];
    cells[5] = kernel[2];
  }

  template <class V>
  static void apply(const V (&cells)[kPatch], V (&tile)[kTile]) {
    const V even_a = cells[1] + cells[2], odd_a = cells[1] - cells[2];
    const V even_b = cells[3] + cells[4], odd_b = cells[3] - cells[4];
    tile[0] = cells[0] + even_a + even_b;
    tile[1] = a * odd_a + b * odd_b;
    tile[2] = aa * even_a + bb * even_b;
    tile[3] = cells[5] + a * aa * odd_a + b * bb * odd_b;
  }

  template <class V>
  static void apply(const V (&tile)[kTile], V (&cells)[kPatch]) {
    const V even_a = tile[0] + aa * tile[2], odd_a = tile[1] + aa * tile[3];
    const V even_b = tile[0] + bb * tile[2], odd_b = tile[1] + bb * tile[3];
    cells[0] = tile[0];
    cells[1] = even_a + a * odd_a;
    cells[2] = even_a - a * odd_a;
    cells[3] = even_b + b * odd_b;
    cells[4] = even_b - b * odd_b;
    cells[5] = tile[3];
  }

  template <class V>
  static void apply(const V (&cells)[kPatch], V (&kernel)[3]) {
    const V even_a = over_a * (cells[1] + cells[2]), even_b = over_b * (cells[3] + cells[4]);
    kernel[0] = even_a + even_b + over_0 * cells[0];
    kernel[1] = over_a * a * (cells[1] - cells[2]) + over_b * b * (cells[3] - cells[4]);
    kernel[2] = cells[5] + aa * even_a + bb * even_b;
  }
};

// `poison` stays 0 for as long as every result is finite.
template <int kFrom, int kTo, class T, class V>
void transform_square(const T* from, const Squares<T>& source, T* to, const Squares<T>& target,
                      V& poison) {
  V halfway[kFrom][kTo], line[kFrom], result[kTo];
#pragma GCC unroll 1
  for (int y = 0; y < kFrom; ++y, from += source.down) {
#pragma GCC unroll 6
    for (int x = 0; x < kFrom; ++x) load(line[x], from + x * source.across);
    Lines<T>::apply(line, halfway[y]);
  }
#pragma GCC unroll 1
  for (int x = 0; x < kTo; ++x, to += target.across) {
#pragma GCC unroll 6
    for (int y = 0; y < kFrom; ++y) line[y] = halfway[y][x];
    Lines<T>::apply(line, result);
#pragma GCC unroll 6
    for (int y = 0; y < kTo; ++y) store(to + y * target.down, result[y]);
    if constexpr (kTo == kTile) poison += (result[0] + result[1] + (result[2] + result[3])) * T{0};
  }
}

}  // namespace

template <Transform kind, class T>
bool transform(Squares<T> from, Squares<T> to, int64_t count, int64_t channels) {
  using enum Transform;
  constexpr int kFrom = kind == Kernel ? 3 : kind == TileGrad ? kTile : kPatch;
  constexpr int kTo = kind == KernelGrad ? 3 : kind == Tile ? kTile : kPatch;
  bool finite = true;
  on_vector_unit([=, &finite]<class Unit>(Unit) {
    constexpr int kLanes = Unit::kBytes / sizeof(T);
    const Squares<T> source = from, target = to;
    Vector<T, kLanes> poison = {};
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        transform_square<kFrom, kTo>(source.data + source.starts[i] + c, source,
                                     target.data + target.starts[i] + c, target, poison);
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) finite &= poison[lane] == 0;
  });
  return finite;
}

#define PROA_INSTANTIATE(kind)                                                                \
  template bool transform<Transform::kind>(Squares<float>, Squares<float>, int64_t, int64_t); \
  template bool transform<Transform::kind>(Squares<double>, Squares<double>, int64_t, int64_t)
PROA_INSTANTIATE(Patch);
PROA_INSTANTIATE(Kernel);
PROA_INSTANTIATE(Tile);
PROA_INSTANTIATE(TileGrad);
PROA_INSTANTIATE(KernelGrad);

}  // namespace proa::kernels::convolution
