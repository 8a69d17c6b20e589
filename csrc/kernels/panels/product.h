// The register-tiled product behind convolutions and matrix products. Its left operand is read
// through two tables of offsets, so the patches of an image never have to be copied out.
#pragma once

#include <cstdint>
#include <span>

namespace proa::kernels {

enum class Reading {
  Scattered,
  Adjacent,  // promises that each term is the one before it plus 1
  Lanewise,  // column j reads a[rows[i] + terms[p] + j]; the panel must be full
};

// c[i][j] = addend[i][j] + the sum over p of a[rows[i] + terms[p]] * panel[p][j].
template <class T>
struct PanelProduct {
  const T* a;
  std::span<const int64_t> rows, terms;
  const T* panel;   // contiguous rows of `panel_width` elements
  int64_t columns;  // that are stored; whole vectors are the fastest
  T* c;
  int64_t c_step;
  const T* addend = nullptr;  // may be c
  int64_t addend_step = 0;
  const T* upcoming = nullptr;  // a panel as long as this one, to fetch meanwhile
  Reading reading = Reading::Scattered;
};

// For float and double, on the calling thread. There is at least one row.
template <class T>
void multiply_panel(const PanelProduct<T>& product);

// sums[i * step] = the sum of row i, for contiguous rows of `panel_width` elements.
template <class T>
void sum_lanes(const T* rows, int64_t count, T* sums, int64_t step);

}  // namespace proa::kernels
