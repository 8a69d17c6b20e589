// Exchange without copies through DLPack, in both its plain and its versioned form.
#pragma once

#include "tensor/tensor.h"

namespace proa {

Ref to_dlpack(const Tensor& tensor, bool versioned);

// Consumes the capsule. Copies where the memory is read-only, unaligned or runs backwards.
Tensor from_dlpack(PyObject* capsule);

}  // namespace proa
