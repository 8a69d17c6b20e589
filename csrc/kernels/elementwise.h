// Runs an elementwise op's generated loops over arrays of any strides and dtypes.
#pragma once

#include <initializer_list>

#include "core/array.h"
#include "kernels/copy.h"

namespace proa::kernels {

// Generated for each elementwise rule, as `loops::<op>`.
struct ElementwiseLoops;

// Inputs broadcast to `out` and are converted to compute_dtype(promoted), except for a Mask, which
// stays bool. A `float` argument of the rule comes as a 0-d array. `out` may be an input itself,
// but must not overlap one in any other way; it may have any strides and dtype.
void run_elementwise(const ElementwiseLoops& loops, DType promoted,
                     std::initializer_list<const Array*> inputs, const Array& out);

}  // namespace proa::kernels
