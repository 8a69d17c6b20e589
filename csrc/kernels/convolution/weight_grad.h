// The gradient of a convolution's weight, for float and double.
#pragma once

#include "kernels/convolution/geometry.h"

namespace proa::kernels::convolution {

// `slopes` is the gradient of the target. All are contiguous, and `geometry` is not transposed.
template <class T>
void correlate(const Geometry& geometry, const T* source, const T* slopes, T* weight);

}  // namespace proa::kernels::convolution
