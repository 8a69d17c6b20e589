#include "python/convert.h"

#include <cstring>

#include "autograd/node.h"
#include "core/error.h"

namespace proa {
namespace {

PyObject* dtype_objects[kDTypeCount];

[[noreturn]] void wrong_type(PyObject* object, const char* name, const char* expected) {
  fail(ErrorKind::TypeError, name, " must be ", expected, ", not ", Py_TYPE(object)->tp_name);
}

// By name, so that NumPy need not be imported.
bool derives_from(PyObject* object, const char* type_name) {
  for (PyTypeObject* type = Py_TYPE(object); type; type = type->tp_base) {
    if (std::strcmp(type->tp_name, type_name) == 0) return true;
  }
  return false;
}

bool is_numpy_bool(PyObject* object) {
  return derives_from(object, "numpy.bool") || derives_from(object, "numpy.bool_");
}

bool is_list_or_tuple(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

Ref item_of(PyObject* tensor) { return Ref::take(PyObject_CallMethod(tensor, "item", nullptr)); }

}  // namespace

void import_dtypes() {
  const Ref module = Ref::take(PyImport_ImportModule("proa.rules.dtypes"));
  for (int code = 0; code < kDTypeCount; ++code) {
    const char* dtype = name(static_cast<DType>(code));
    dtype_objects[code] =
        Ref::take(PyObject_CallMethod(module.get(), "by_name", "s", dtype)).release();
  }
}

bool is_number_like(PyObject* object) {
  return PyFloat_Check(object) || PyLong_Check(object) || derives_from(object, "numpy.integer") ||
         derives_from(object, "numpy.floating") || is_numpy_bool(object);
}

Tensor as_operand(PyObject* object, const char* name) {
  if (is_tensor(object)) return Tensor(Ref::borrow(object));
  if (!is_number_like(object)) wrong_type(object, name, "a Tensor or a number");
  return std::visit([](auto value) { return wrap_number(value); }, as_scalar(object, name));
}

Tensor as_tensor(PyObject* object, const char* name) {
  if (!is_tensor(object)) wrong_type(object, name, "a Tensor");
  if (impl_of(object).symbol) {
    fail(ErrorKind::RuntimeError, name, " is symbolic: it is part of a program and has no values");
  }
  return Tensor(Ref::borrow(object));
}

Tensor as_optional_tensor(PyObject* object, const char* name) {
  return object == Py_None ? Tensor() : as_tensor(object, name);
}

Tensors as_tensors(PyObject* object, const char* name) {
  if (!is_list_or_tuple(object)) wrong_type(object, name, "a list or tuple of Tensors");
  const std::string item_name = std::string("each of ") + name;
  Tensors tensors;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    tensors.push_back(as_tensor(PySequence_Fast_GET_ITEM(object, i), item_name.c_str()));
  }
  return tensors;
}

int64_t as_int(PyObject* object, const char* name) {
  if (!PyIndex_Check(object)) wrong_type(object, name, "an int");
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) fail(ErrorKind::ValueError, name, " does not fit in 64 bits");
  if (value != -1 || !PyErr_Occurred()) return value;
  // Arrays and tensors have __index__, but only those that hold one integer mean it.
  if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw PythonError();
  PyErr_Clear();
  wrong_type(object, name, "an int");
}

Dims as_dims(PyObject* object, const char* name) {
  if (!is_list_or_tuple(object)) {
    if (!PyIndex_Check(object)) wrong_type(object, name, "an int or a tuple of ints");
    return {as_int(object, name)};
  }
  Dims dims;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    const Ref item = Ref::borrow(PySequence_Fast_GET_ITEM(object, i));
    if (!PyIndex_Check(item.get())) wrong_type(item.get(), name, "made of ints");
    dims.push_back(as_int(item.get(), name));
  }
  return dims;
}

double as_float(PyObject* object, const char* name) {
  return std::visit([](auto value) { return static_cast<double>(value); }, as_scalar(object, name));
}

bool as_bool(PyObject* object, const char* name) {
  if (!PyLong_Check(object) && !is_numpy_bool(object)) wrong_type(object, name, "a bool");
  return PyObject_IsTrue(object) == 1;
}

std::string as_string(PyObject* object, const char* name) {
  if (!PyUnicode_Check(object)) wrong_type(object, name, "a str");
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  if (!text) throw PythonError();
  return std::string(text, size);
}

DType as_dtype(PyObject* object, const char* name) {
  for (int code = 0; code < kDTypeCount; ++code) {
    if (object == dtype_objects[code]) return static_cast<DType>(code);
  }
  wrong_type(object, name, "a proa.dtype");
}

Scalar as_scalar(PyObject* object, const char* name) {
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return as_int(object, name);
  // A tensor that requires grad would silently lose its gradient here.
  if (is_tensor(object) && impl_of(object).numel() == 1 &&
      !requires_grad(Tensor(Ref::borrow(object)))) {
    return as_scalar(item_of(object).get(), name);
  }
  if (!is_number_like(object)) wrong_type(object, name, "a number");
  if (is_numpy_bool(object)) return as_bool(object, name);
  if (PyIndex_Check(object)) return as_int(object, name);
  return PyFloat_AS_DOUBLE(Ref::take(PyNumber_Float(object)).get());
}

PyObject* to_python(DType dtype) { return Py_NewRef(dtype_objects[static_cast<int>(dtype)]); }

PyObject* to_python(const Dims& dims) {
  Ref tuple = Ref::take(PyTuple_New(dims.size()));
  for (int64_t d = 0; d < dims.size(); ++d) {
    PyTuple_SET_ITEM(tuple.get(), d, Ref::take(PyLong_FromLongLong(dims[d])).release());
  }
  return tuple.release();
}

PyObject* to_python(std::span<const Tensor> tensors) {
  Ref tuple = Ref::take(PyTuple_New(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, to_python(tensors[i]));
  }
  return tuple.release();
}

}  // namespace proa
