#include "python/recorder.h"

#include "tensor/tensor.h"

namespace proa {

int64_t interception_count = 0;

namespace {

// Not a Ref: a thread's variables are destroyed without the GIL.
thread_local PyObject* active = nullptr;

PyObject* symbol_of(PyObject* object) {
  return object && is_tensor(object) ? impl_of(object).symbol.get() : nullptr;
}

PyObject* symbol_in(PyObject* argument) {
  if (!argument || !(PyTuple_Check(argument) || PyList_Check(argument))) return symbol_of(argument);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(argument); ++i) {
    if (PyObject* symbol = symbol_of(PySequence_Fast_GET_ITEM(argument, i))) return symbol;
  }
  return nullptr;
}

}  // namespace

PyObject* active_recorder() { return active; }

Ref exchange_recorder(Ref recorder) {
  interception_count += static_cast<bool>(recorder) - (active != nullptr);
  PyObject* before = std::exchange(active, recorder.release());
  return before ? Ref::take(before) : Ref();
}

Ref find_recorder(std::span<PyObject* const> arguments) {
  if (active) return Ref::borrow(active);
  for (PyObject* argument : arguments) {
    if (PyObject* symbol = symbol_in(argument)) {
      return Ref::take(PyObject_GetAttrString(symbol, "recorder"));
    }
  }
  return Ref();
}

}  // namespace proa
