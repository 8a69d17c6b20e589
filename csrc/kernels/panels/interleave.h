// Moves between strided memory and scratch in which the channels of an item lie side by side.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm.h"
#include "kernels/panels/epilogue.h"

namespace proa::kernels {

// scratch[places[i] + c] = from(c, i).
template <class T>
void interleave(Matrix<const T> from, int64_t channels, T* scratch,
                std::span<const int64_t> places);

// to(c, i) = the epilogue of scratch[places[i] + c]. One of the steps of `to` is 1.
template <class T>
void deinterleave(const T* scratch, std::span<const int64_t> places, Matrix<T> to, int64_t channels,
                  const Epilogue<T>& epilogue = {});

}  // namespace proa::kernels
