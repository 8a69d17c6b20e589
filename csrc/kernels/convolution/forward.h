// Runs a convolution or a transposed one, for float and double.
#pragma once

#include "kernels/convolution/plan.h"
#include "kernels/panels/epilogue.h"

namespace proa::kernels::convolution {

// All are contiguous.
template <class T>
struct Operands {
  const T* source;
  const T* weight;
  const T* packed;  // all that `pack_weight` makes of the weight, or null to pack it on the way
  T* target;
  Epilogue<T> epilogue;
};

// `plan` was made from `geometry`, for the forward pass.
template <class T>
void convolve(const Geometry& geometry, const Plan& plan, const Operands<T>& operands);

}  // namespace proa::kernels::convolution
