#include "python/errors.h"

#include <csignal>
#include <new>

#include "core/interrupt.h"

namespace proa {
namespace {

PyObject* shape_error;
PyObject* dtype_error;
PyObject* linalg_error;
PyObject* out_of_memory_error;
PyObject* signals;  // the module

PyObject* python_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::ShapeError: return shape_error;
    case ErrorKind::DTypeError: return dtype_error;
    case ErrorKind::LinAlgError: return linalg_error;
    case ErrorKind::ValueError: return PyExc_ValueError;
    case ErrorKind::TypeError: return PyExc_TypeError;
    case ErrorKind::IndexError: return PyExc_IndexError;
    case ErrorKind::ZeroDivisionError: return PyExc_ZeroDivisionError;
    case ErrorKind::MemoryError: return out_of_memory_error;
    case ErrorKind::RuntimeError: break;
  }
  return PyExc_RuntimeError;
}

void set_error(PyObject* type, const char* context, const char* message) {
  PyErr_Format(type, "%s%s%s", context ? context : "", context ? ": " : "", message);
}

Ref attribute(PyObject* object, const char* name) {
  return Ref::take(PyObject_GetAttrString(object, name));
}

// No Python code may run in the middle of a kernel, so the user's own handler waits for its end.
bool take_interrupt() {
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject* handler = PyObject_CallMethod(signals, "getsignal", "i", SIGINT);
  PyObject* usual = handler ? PyObject_GetAttrString(signals, "default_int_handler") : nullptr;
  const bool is_interrupted = usual && handler == usual && PyOS_InterruptOccurred();
  if (!usual) PyErr_Clear();
  Py_XDECREF(handler);
  Py_XDECREF(usual);
  PyGILState_Release(state);
  return is_interrupted;
}

}  // namespace

void import_error_types() {
  const Ref module = Ref::take(PyImport_ImportModule("proa._errors"));
  shape_error = attribute(module.get(), "ShapeError").release();
  dtype_error = attribute(module.get(), "DTypeError").release();
  linalg_error = attribute(module.get(), "LinAlgError").release();
  out_of_memory_error = attribute(module.get(), "OutOfMemoryError").release();

  // Unlike those of `signal`, its functions are not written in Python.
  signals = Ref::take(PyImport_ImportModule("_signal")).release();
  const Ref threading = Ref::take(PyImport_ImportModule("threading"));
  const Ref thread = Ref::take(PyObject_CallMethod(threading.get(), "main_thread", nullptr));
  const Ref identity = attribute(thread.get(), "ident");
  watch_for_interrupts(PyLong_AsUnsignedLong(identity.get()), take_interrupt);
}

void raise_in_python(const char* context) noexcept {
  try {
    throw;
  } catch (const PythonError&) {
    // Already set.
  } catch (const Interrupted&) {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  } catch (const Error& error) {
    set_error(python_type(error.kind), context, error.what());
  } catch (const std::bad_alloc&) {
    set_error(out_of_memory_error, context, "out of memory");
  } catch (const std::exception& error) {
    set_error(PyExc_RuntimeError, context, error.what());
  }
}

}  // namespace proa
