// The core's side of `proa.profiler`.
#pragma once

#include "tensor/ref.h"

namespace proa {

// False if a trace is running already.
bool start_trace();
// A list of (op or plan's owner, step, thread, begin, end).
Ref stop_trace();
// Call before a plan runs, so that its events can still be named when the trace ends.
void keep_for_trace(PyObject* owner);

}  // namespace proa
