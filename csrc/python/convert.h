// Python arguments as C++ values, and back. `name` is the argument's, for the error.
#pragma once

#include <array>
#include <span>
#include <string>

#include "tensor/tensor.h"

namespace proa {

void import_dtypes();

// A Python or NumPy number.
bool is_number_like(PyObject* object);

// A number becomes a weak 0-d tensor.
Tensor as_operand(PyObject* object, const char* name);
// Only a tensor, and one that has memory.
Tensor as_tensor(PyObject* object, const char* name);
Tensor as_optional_tensor(PyObject* object, const char* name);
Tensors as_tensors(PyObject* object, const char* name);
int64_t as_int(PyObject* object, const char* name);
Dims as_dims(PyObject* object, const char* name);
double as_float(PyObject* object, const char* name);
bool as_bool(PyObject* object, const char* name);
std::string as_string(PyObject* object, const char* name);
DType as_dtype(PyObject* object, const char* name);
Scalar as_scalar(PyObject* object, const char* name);

// Each gives a new reference. A null tensor becomes None.
inline PyObject* to_python(Tensor tensor) { return tensor ? tensor.release() : Py_NewRef(Py_None); }
PyObject* to_python(DType dtype);
PyObject* to_python(const Dims& dims);
PyObject* to_python(std::span<const Tensor> tensors);

}  // namespace proa
