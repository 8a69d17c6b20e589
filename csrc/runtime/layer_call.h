// The step that runs a layer on a packed weight.
#pragma once

#include "runtime/steps.h"
#include "tensor/ref.h"

namespace proa::runtime {

// `details` and `operands` are those of a LayerStep, in proa/runtime/_steps.py. The weight is
// packed now, unless its cache has it already; the cache must outlive the call.
ArrayCall bind_layer(PyObject* details, std::span<const Operand> operands);

}  // namespace proa::runtime
