// The matrix product on panels of its right operand, for float and double. No size is 0, and the
// rows of c and of an addend are contiguous.
#pragma once

#include "kernels/gemm.h"
#include "kernels/panels/epilogue.h"

namespace proa::kernels {

// On the calling thread, packing b on the way.
template <class T>
void panel_gemm(const Gemm<T>& problem);

// The elements that a (k, n) matrix takes as panels.
int64_t packed_matrix_size(int64_t k, int64_t n, int64_t element_bytes);

template <class T>
void pack_matrix(Matrix<const T> matrix, int64_t k, int64_t n, T* packed);

// On the pool. `packed` stands in for b, and the epilogue's channels are the columns.
template <class T>
void packed_gemm(const Gemm<T>& problem, const T* packed, const Epilogue<T>& epilogue);

}  // namespace proa::kernels
