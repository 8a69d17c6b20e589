// Everything about a call's tensors that a captured program depends on, as one comparable value.
#pragma once

#include "tensor/ref.h"

namespace proa {

// Bytes that hold each item's type, strides and autograd flags, and which items are one object.
// `tensors` is a list or tuple, and may hold None. `written` is None, or has a byte for each item.
// Its bit 0 adds how the item overlaps any other to the signature, and bit 1 the item's hooks.
Ref signature(PyObject* tensors, PyObject* written);

}  // namespace proa
