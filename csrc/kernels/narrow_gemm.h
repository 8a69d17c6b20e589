// A register-tiled matrix product that reads its operands in place. It beats BLAS where a side is
// so short that copying the operands into panels would be most of the work.
#pragma once

#include "kernels/gemm.h"

namespace proa::kernels {

// For float and double. No size is 0, and the rows of c and of an addend are contiguous.
template <class T>
void narrow_gemm(const Gemm<T>& problem);

}  // namespace proa::kernels
