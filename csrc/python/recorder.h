// The switch between running an op and recording it. proa/autograd/_recorder.py has the protocol.
#pragma once

#include <cstdint>
#include <span>

#include "tensor/ref.h"

namespace proa {

// Active recorders on all threads, plus live symbolic tensors. While it is 0, ops just run.
extern int64_t interception_count;

// This thread's recorder, or null. Setting it gives back the one before.
PyObject* active_recorder();
Ref exchange_recorder(Ref recorder);

// The active recorder, or else that of a symbolic tensor among `arguments`, or else null.
Ref find_recorder(std::span<PyObject* const> arguments);

inline Ref recorder_for(std::span<PyObject* const> arguments) {
  return interception_count == 0 ? Ref() : find_recorder(arguments);
}

}  // namespace proa
