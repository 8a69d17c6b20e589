// A 1x1 convolution of planar images is a matrix product for each image, with nothing to rearrange.
#pragma once

#include "kernels/convolution/forward.h"

namespace proa::kernels::convolution {

// Whether each pixel of the target is made from the same one of the source, and no other.
bool keeps_pixels(const Geometry& geometry);

// Whether it is one, and its images are large enough to fill the products' vectors.
bool is_pointwise(const Geometry& geometry);

template <class T>
void convolve_pointwise(const Geometry& geometry, const Operands<T>& operands);

template <class T>
void correlate_pointwise(const Geometry& geometry, const T* source, const T* slopes, T* weight);

}  // namespace proa::kernels::convolution
