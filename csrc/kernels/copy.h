// Copies between arrays of any strides and dtypes.
#pragma once

#include "core/array.h"
#include "kernels/strided.h"

namespace proa::kernels {

// Broadcasts and converts `input` into `out`, which must not overlap it.
void copy(const Array& input, const Array& out);

// The kernel of the op of that name: `out` has `dtype` already.
void cast(const Array& input, DType dtype, const Array& out);

// Copies one tile on the calling thread, converting each element with `convert`.
using TileCopy = void (*)(const void* from, Steps from_steps, void* to, Steps to_steps, Tile size);
TileCopy tile_copy(DType from, DType to);

}  // namespace proa::kernels
