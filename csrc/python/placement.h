// Which device a call runs on.
#pragma once

#include "python/entry.h"
#include "tensor/tensor.h"

namespace proa {

// That of the op's operands, or else the one that is chosen already. Throws if they differ.
Device device_for(const OpEntry& op, PyObject* const* arguments);

// Calls the op on the chosen device, to which it first moves the operands that may come along.
PyObject* invoke_on_device(const OpEntry& op, PyObject* const* arguments);

void add_device_functions(PyObject* module);

}  // namespace proa
