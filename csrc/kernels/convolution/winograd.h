// The transforms of Winograd's F(4x4, 3x3), which needs 36 multiplications where the definition
// has 144. Vectors run along the channels.
#pragma once

#include <cstdint>

namespace proa::kernels::convolution {

inline constexpr int kTile = 4, kPatch = 6, kCells = kPatch * kPatch;

// Squares of pixels or cells. Channel c of (y, x) in square i is at
// data[starts[i] + y * down + x * across + c].
template <class T>
struct Squares {
  T* data;
  const int64_t* starts;
  int64_t down, across;
};

// Squares whose rows follow one another.
template <class T>
Squares<T> squares(T* data, const int64_t* starts, int side, int64_t step) {
  return {data, starts, side * step, step};
}

enum class Transform {
  Patch,       // 6x6 pixels of the source to cells
  Kernel,      // 3x3 weights to cells
  Tile,        // cells to 4x4 pixels of the target
  TileGrad,    // the adjoint of Tile
  KernelGrad,  // the adjoint of Kernel
};

// Works on whole vectors, and so past `channels`. `Tile` returns false if any result is not finite.
template <Transform kind, class T>
bool transform(Squares<T> from, Squares<T> to, int64_t count, int64_t channels);

}  // namespace proa::kernels::convolution
