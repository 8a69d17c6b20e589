#include "python/errors.h"

#include <new>

namespace proa {
namespace {

PyObject* shape_error;
PyObject* dtype_error;
PyObject* linalg_error;

PyObject* python_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::ShapeError: return shape_error;
    case ErrorKind::DTypeError: return dtype_error;
    case ErrorKind::LinAlgError: return linalg_error;
    case ErrorKind::ValueError: return PyExc_ValueError;
    case ErrorKind::TypeError: return PyExc_TypeError;
    case ErrorKind::IndexError: return PyExc_IndexError;
    case ErrorKind::ZeroDivisionError: return PyExc_ZeroDivisionError;
    case ErrorKind::MemoryError: return PyExc_MemoryError;
    case ErrorKind::RuntimeError: break;
  }
  return PyExc_RuntimeError;
}

void set_error(PyObject* type, const char* context, const char* message) {
  PyErr_Format(type, "%s%s%s", context ? context : "", context ? ": " : "", message);
}

}  // namespace

void import_error_types() {
  const Ref module = Ref::take(PyImport_ImportModule("proa._errors"));
  shape_error = Ref::take(PyObject_GetAttrString(module.get(), "ShapeError")).release();
  dtype_error = Ref::take(PyObject_GetAttrString(module.get(), "DTypeError")).release();
  linalg_error = Ref::take(PyObject_GetAttrString(module.get(), "LinAlgError")).release();
}

void raise_in_python(const char* context) noexcept {
  try {
    throw;
  } catch (const PythonError&) {
    // Already set.
  } catch (const Error& error) {
    set_error(python_type(error.kind), context, error.what());
  } catch (const std::bad_alloc&) {
    set_error(PyExc_MemoryError, context, "out of memory");
  } catch (const std::exception& error) {
    set_error(PyExc_RuntimeError, context, error.what());
  }
}

}  // namespace proa
