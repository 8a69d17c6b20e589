// One step of one sequence through each recurrent cell, forwards and backwards.
#pragma once

#include <cstdint>

#include "generated/scalar_maths.h"

namespace proa::kernels {

enum class Cell { Lstm, Gru, Tanh, Relu };

// `fed` is the projected input, and `mixed` the projected state before the step.
template <class T>
struct CellStep {
  const T *fed, *mixed, *hidden_before, *cell_before;
  T *hidden, *cell, *gates;
};

// `d_hidden` and `d_cell` arrive as the gradients of the new state, and leave as those of the old
// one, but for what passes through `mixed`. Only a GRU's `d_fed` differs from `d_mixed`, and is
// set.
template <class T>
struct CellStepBack {
  const T *hidden_before, *cell_before, *hidden, *cell, *gates, *d_gates;
  T *d_hidden, *d_cell, *d_fed, *d_mixed;
};

// No call reads what another writes.
template <class Body>
void for_each_unit(int64_t size, const Body& body) {
#pragma GCC ivdep
  for (int64_t j = 0; j < size; ++j) body(j);
}

template <class T>
T logistic(T x) {
  const T small = maths::exp(-maths::abs(x));
  return (x >= 0 ? T{1} : small) / (1 + small);
}

template <class T>
void cell_step(Cell cell, const int64_t n, const CellStep<T> s) {
  T* const g = s.gates;
  const auto total = [=](int64_t j) { return s.fed[j] + s.mixed[j]; };
  if (cell == Cell::Tanh) {
    return for_each_unit(n, [=](int64_t j) { s.hidden[j] = maths::tanh(total(j)); });
  }
  if (cell == Cell::Relu) {
    return for_each_unit(n, [=](int64_t j) { s.hidden[j] = maths::maximum(total(j), T{0}); });
  }
  for_each_unit(2 * n, [=](int64_t j) { g[j] = logistic(total(j)); });
  if (cell == Cell::Gru) {
    return for_each_unit(n, [=](int64_t j) {
      const T share = s.mixed[2 * n + j];
      const T candidate = maths::tanh(s.fed[2 * n + j] + g[j] * share);
      g[2 * n + j] = candidate;
      g[3 * n + j] = share;
      s.hidden[j] = candidate + g[n + j] * (s.hidden_before[j] - candidate);
    });
  }
  for_each_unit(n, [=](int64_t j) { g[2 * n + j] = maths::tanh(total(2 * n + j)); });
  for_each_unit(n, [=](int64_t j) { g[3 * n + j] = logistic(total(3 * n + j)); });
  for_each_unit(n, [=](int64_t j) {
    const T kept = g[n + j] * s.cell_before[j] + g[j] * g[2 * n + j];
    s.cell[j] = kept;
    s.hidden[j] = g[3 * n + j] * maths::tanh(kept);
  });
}

template <class T>
void cell_step_back(Cell cell, const int64_t n, const CellStepBack<T> s) {
  const T *const g = s.gates, *const dg = s.d_gates;
  const auto before_sigmoid = [=](int64_t j, T d) { return (dg[j] + d) * (g[j] * (1 - g[j])); };
  const auto before_tanh = [=](int64_t j, T d) { return (dg[j] + d) * (1 - g[j] * g[j]); };
  if (cell == Cell::Lstm) {
    return for_each_unit(n, [=](int64_t j) {
      const T dh = s.d_hidden[j], shown = maths::tanh(s.cell[j]);
      const T d_kept = s.d_cell[j] + dh * g[3 * n + j] * (1 - shown * shown);
      s.d_mixed[j] = before_sigmoid(j, d_kept * g[2 * n + j]);
      s.d_mixed[n + j] = before_sigmoid(n + j, d_kept * s.cell_before[j]);
      s.d_mixed[2 * n + j] = before_tanh(2 * n + j, d_kept * g[j]);
      s.d_mixed[3 * n + j] = before_sigmoid(3 * n + j, dh * shown);
      s.d_cell[j] = d_kept * g[n + j];
      s.d_hidden[j] = 0;
    });
  }
  if (cell == Cell::Gru) {
    return for_each_unit(n, [=](int64_t j) {
      const T dh = s.d_hidden[j], update = g[n + j];
      const T d_candidate = before_tanh(2 * n + j, dh * (1 - update));
      const T d_update = before_sigmoid(n + j, dh * (s.hidden_before[j] - g[2 * n + j]));
      s.d_fed[j] = s.d_mixed[j] = before_sigmoid(j, d_candidate * g[3 * n + j]);
      s.d_fed[n + j] = s.d_mixed[n + j] = d_update;
      s.d_fed[2 * n + j] = d_candidate;
      s.d_mixed[2 * n + j] = dg[3 * n + j] + d_candidate * g[j];
      s.d_hidden[j] = dh * update;
    });
  }
  for_each_unit(n, [=](int64_t j) {
    const T h = s.hidden[j], dh = s.d_hidden[j];
    s.d_mixed[j] = cell == Cell::Tanh ? dh * (1 - h * h) : h <= 0 ? T{0} : dh;
    s.d_hidden[j] = 0;
  });
}

}  // namespace proa::kernels
