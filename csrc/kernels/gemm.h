// The matrix product on strided memory, for float, double and int64_t.
#pragma once

#include <cstdint>

namespace proa::kernels {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_step + column * column_step];
  }
  Matrix from(int64_t row, int64_t column) const {
    return {data ? &(*this)(row, column) : nullptr, row_step, column_step};
  }
  Matrix transposed() const { return {data, column_step, row_step}; }
  operator Matrix<const T>() const { return {data, row_step, column_step}; }
};

// c = a @ b + addend, where a is (m, k) and b is (k, n). One of the steps of c is 1. The addend may
// be absent, broadcast, or c itself.
template <class T>
struct Gemm {
  int64_t m, n, k;
  Matrix<const T> a, b;
  Matrix<T> c;
  Matrix<const T> addend = {};

  Gemm transposed() const {
    return {n, m, k, b.transposed(), a.transposed(), c.transposed(), addend.transposed()};
  }
  Gemm rows(int64_t first, int64_t count) const {
    return {count, n, k, a.from(first, 0), b, c.from(first, 0), addend.from(first, 0)};
  }
  Gemm columns(int64_t first, int64_t count) const {
    return {m, count, k, a, b.from(0, first), c.from(0, first), addend.from(0, first)};
  }
  Gemm terms(int64_t first, int64_t count) const {
    return {m, n, count, a.from(0, first), b.from(first, 0), c, addend};
  }

  // In multiplications, with an allowance for the memory traffic that dominates thin products.
  double cost() const { return (m + 1.0) * (n + 4.0) * (k + 4.0); }
};

// The number of tasks that products of this total cost are worth, and at most `parts`.
int gemm_task_count(double cost, int64_t parts);

// On the calling thread.
template <class T>
void gemm(const Gemm<T>& problem);

// On the pool, where the product is large enough.
template <class T>
void parallel_gemm(const Gemm<T>& problem);

}  // namespace proa::kernels
