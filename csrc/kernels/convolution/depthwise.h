// A depthwise convolution of images that have their channels last, read where they lie.
#pragma once

#include "kernels/convolution/forward.h"

namespace proa::kernels::convolution {

bool is_depthwise_in_place(const Plan& plan);

// The weight must be packed.
template <class T>
void convolve_depthwise(const Plan& plan, const Operands<T>& operands);

}  // namespace proa::kernels::convolution
