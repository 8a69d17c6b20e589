// Lets a stand-in for a tensor, such as an fx proxy, take over a call that an op has refused. It
// is looked for only after the error, so other calls pay nothing.
#pragma once

#include "tensor/ref.h"

namespace proa {

// Call with the op's error set. Gives the answer of the `__proa_intercept__` of an argument's type,
// or null with the error as it was where there is none. `self` is null for a function.
PyObject* intercepted(const char* op, PyObject* self, PyObject* const* args, Py_ssize_t count,
                      PyObject* keywords);

}  // namespace proa
