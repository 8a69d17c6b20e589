// Moves weights into the panels that a plan multiplies by, and their gradients out again.
#pragma once

#include "kernels/convolution/plan.h"

namespace proa::kernels::convolution {

// Fills `panels.size() * plan.panel_size` elements, on the pool. The layout depends on the method
// and on the axes' phases, and not on the size of the batch.
template <class T>
void pack_weight(const Plan& plan, const T* weight, Interval panels, T* packed);

// The adjoint, on the calling thread, for a convolution that is not transposed.
template <class T>
void unpack_weight_grad(const Plan& plan, T* packed, Interval panels, T* weight);

}  // namespace proa::kernels::convolution
