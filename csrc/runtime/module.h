// The Python class `Plan`.
#pragma once

#include "tensor/ref.h"

namespace proa::runtime {

// Throws PythonError on failure.
void add_to_module(PyObject* module);

}  // namespace proa::runtime
