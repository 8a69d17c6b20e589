// The kernel library, for a runtime that has planned its memory and wants no tensors or GIL.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "core/array.h"
#include "tensor/ref.h"

namespace proa {

using Arrays = std::span<const Array* const>;

// `inputs` are the rule's tensor arguments in order, with null for an absent one. Nothing is
// checked: the op's `infer` must have accepted them, and given the types of `results`.
using KernelCall = std::function<void(Arrays inputs, Arrays results)>;

// Generated. `parameters` is the tuple of the descriptor's canonical values; `promoted` matters
// only to elementwise ops. Throws for an op that has no kernel.
KernelCall bind_kernel(std::string_view op, PyObject* parameters, DType promoted);

inline std::vector<Array> arrays_of(Arrays inputs) {
  std::vector<Array> arrays;
  for (const Array* input : inputs) arrays.push_back(*input);
  return arrays;
}

}  // namespace proa
