// Turns batched and broadcast products into calls of gemm.
#include <algorithm>

#include "core/pool.h"
#include "kernels/gemm.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

// One of the leading axes of the result, with the steps that each operand takes along it.
struct BatchAxis {
  int64_t size, a_step, b_step;
};

using BatchAxes = SmallVector<BatchAxis, 4>;

// Innermost first.
BatchAxes batch_axes(const Array& a, const Array& b) {
  BatchAxes axes;
  for (int64_t back = 3; back <= std::max(a.ndim(), b.ndim()); ++back) {
    BatchAxis axis{1, 0, 0};
    const auto take = [&](const Array& operand, int64_t& step) {
      const int64_t d = operand.ndim() - back;
      if (d < 0 || operand.shape[d] == 1) return;
      axis.size = operand.shape[d];
      step = operand.strides[d];
    };
    take(a, axis.a_step);
    take(b, axis.b_step);
    if (axis.size != 1) axes.push_back(axis);
  }
  return axes;
}

template <class T>
void multiply_batches(Gemm<T> g, const BatchAxes& axes) {
  // Axes that leave b alone and continue the rows of a are just more rows.
  const BatchAxis* first = axes.begin();
  for (; first != axes.end() && first->b_step == 0; ++first) {
    if (g.m == 1) g.a.row_step = first->a_step;
    if (first->a_step != g.m * g.a.row_step) break;
    g.m *= first->size;
  }
  if (first == axes.end()) return parallel_gemm(g);

  int64_t batches = 1;
  for (const BatchAxis* axis = first; axis != axes.end(); ++axis) batches *= axis->size;
  const auto problem = [&](int64_t number) {
    Gemm<T> one = g;
    one.c.data += number * g.m * g.n;
    for (const BatchAxis* axis = first; number > 0; number /= axis++->size) {
      one.a.data += number % axis->size * axis->a_step;
      one.b.data += number % axis->size * axis->b_step;
    }
    return one;
  };
  // A few large products share the threads more evenly one after the other.
  const int tasks = gemm_task_count(g.cost() * batches, batches);
  if (batches < 4 * num_threads() && gemm_task_count(g.cost(), num_threads()) >= tasks) {
    for (int64_t number = 0; number < batches; ++number) parallel_gemm(problem(number));
    return;
  }
  run_tasks(tasks, [&](int task) {
    for (int64_t number = batches * task / tasks; number < batches * (task + 1) / tasks; ++number) {
      gemm(problem(number));
    }
  });
}

// The last two axes; a vector is one row.
template <class T>
Matrix<const T> matrix_of(const Array& array) {
  const int64_t ndim = array.ndim();
  return {array.as<T>(), ndim > 1 ? array.strides[ndim - 2] : 0, array.strides.back()};
}

int64_t rows_of(const Array& array) { return array.ndim() > 1 ? array.shape[array.ndim() - 2] : 1; }

// input @ other + bias, or with the transpose of `other`.
void multiply(const Array& input, const Array& other, bool transpose, const Array* bias,
              const Array& result) {
  compute(result, [&]<class T>(T* out) {
    const Staged a = widened(input), b = widened(other), addend = dense(bias);
    const int64_t n = transpose ? rows_of(other) : other.shape.back();
    const Matrix<const T> left = matrix_of<T>(*a), stored = matrix_of<T>(*b);
    const Matrix<const T> right = transpose ? stored.transposed() : stored;
    const int64_t m = rows_of(input), k = input.shape.back();
    const Gemm<T> g{m, n, k, left, right, {out, n, 1}, {addend.as<T>(), 0, 1}};
    if (input.ndim() <= 2 && other.ndim() <= 2) return parallel_gemm(g);
    multiply_batches(g, batch_axes(*a, *b));
  });
}

}  // namespace

void matmul(const Array& input, const Array& other, const Array& result) {
  multiply(input, other, other.ndim() == 1, nullptr, result);
}

void linear(const Array& input, const Array& weight, const Array* bias, const Array& result) {
  multiply(input, weight, true, bias, result);
}

}  // namespace proa::kernels
