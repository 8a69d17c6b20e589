// The vendored OpenBLAS. It is opened on first use and never runs threads of its own.
#pragma once

#include <string>

#include "kernels/gemm.h"

namespace proa::kernels {

// Whether the sizes and steps fit BLAS's 32-bit integers.
template <class T>
bool fits_blas(const Gemm<T>& g) {
  const int64_t all = g.m | g.n | g.k | g.a.row_step | g.a.column_step | g.b.row_step |
                      g.b.column_step | g.c.row_step;
  return all <= INT32_MAX;
}

// For float and double. No size is 0, the rows of c are contiguous, and an addend is c itself.
template <class T>
void blas_gemm(const Gemm<T>& problem);

// The first product does this by itself. It waits if another thread has begun to.
void load_blas();

// The address of a BLAS or LAPACK routine, such as "cblas_strsm" or "dgetrf_".
void* blas_routine(const std::string& name);

}  // namespace proa::kernels
