// Explicit vectors, for the loops whose shape a compiler does not find by itself. They travel by
// reference: passing one by value would depend on the instruction set.
#pragma once

namespace proa::kernels {

template <class T, int kLanes>
struct VectorOf {
  using type [[gnu::vector_size(kLanes * sizeof(T))]] = T;
};

template <class T>
struct VectorOf<T, 1> {
  using type = T;
};

template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::type;

template <class V, class T>
void load(V& vector, const T* from) {
  using Unaligned [[gnu::aligned(alignof(T)), gnu::may_alias]] = V;
  vector = *reinterpret_cast<const Unaligned*>(from);
}

template <class V, class T>
void store(T* to, const V& vector) {
  using Unaligned [[gnu::aligned(alignof(T)), gnu::may_alias]] = V;
  *reinterpret_cast<Unaligned*>(to) = vector;
}

}  // namespace proa::kernels
