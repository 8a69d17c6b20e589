// The Python class `Tensor`. Methods that are library functions are added to it from Python.
#pragma once

#include "tensor/tensor.h"

namespace proa {

PyTypeObject* create_tensor_type();

// A tensor with values: `object`, or what its recorder makes of it. `purpose` is for the error.
Tensor with_values(PyObject* object, const char* purpose);

}  // namespace proa
