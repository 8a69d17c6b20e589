// Turns C++ exceptions into Python ones at the border.
#pragma once

#include "core/error.h"
#include "tensor/ref.h"

namespace proa {

// Also lets Ctrl-C reach kernels.
void import_error_types();

// Call in a catch block. `context`, if any, goes before the message.
void raise_in_python(const char* context) noexcept;

// Runs `body`, which gives a new reference; on an exception, sets it and gives null.
template <class Body>
PyObject* guarded(const char* context, const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    raise_in_python(context);
    return nullptr;
  }
}

}  // namespace proa
