// The path of a compiled call whose program exists: guards, then the program, with no Python frame.
#pragma once

#include "tensor/ref.h"

namespace proa {

// Adds the types `Shortcut` and `Dispatcher`.
void add_guard_types(PyObject* module);

}  // namespace proa
