// The way from a Python call to an op's generated function.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensor/ref.h"

namespace proa {

inline constexpr size_t kMaxArguments = 20;

// What a tensor that is given for a parameter means for the op's device.
enum class Role : uint8_t {
  Setting,  // nothing: it stands for a number
  Operand,  // it must be there, unless it is a single number on the host
  Target,   // it must be there
  Visitor   // it is copied there
};

struct Parameter {
  const char* name;
  bool required;
  Role role;
};

struct OpEntry {
  const char* name;
  std::span<const Parameter> parameters;
  bool spreads_sizes;  // the method takes its sizes one by one too: x.reshape(2, 3)
  // Converts the arguments, where null stands for a default, and calls the AD function.
  PyObject* (*invoke)(PyObject* const* arguments);
};

// `self` is null for a function.
PyObject* call_op(const OpEntry& op, PyObject* self, PyObject* const* args, Py_ssize_t count,
                  PyObject* keywords);
// Gives NotImplemented where the other operand is nothing that a tensor combines with.
PyObject* call_operator(const OpEntry& op, PyObject* left, PyObject* right);

template <const OpEntry& op>
PyObject* as_function(PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return call_op(op, nullptr, args, count, keywords);
}

template <const OpEntry& op>
PyObject* as_method(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return call_op(op, self, args, count, keywords);
}

template <const OpEntry& op>
PyObject* as_unary(PyObject* self) {
  return call_op(op, self, nullptr, 0, nullptr);
}

template <const OpEntry& op>
PyObject* as_binary(PyObject* left, PyObject* right) {
  return call_operator(op, left, right);
}

template <const OpEntry& op>
PyObject* as_power(PyObject* left, PyObject* right, PyObject* modulus) {
  return modulus == Py_None ? call_operator(op, left, right) : Py_NewRef(Py_NotImplemented);
}

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

inline PyMethodDef fast_method(const char* name, FastCall call, const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

// `copy_` has no rule: it is the write that every in-place form ends in.
extern const OpEntry copy_entry;

// Generated.
std::vector<PyMethodDef> op_functions();
std::vector<PyMethodDef> op_methods();
std::vector<PyType_Slot> operator_slots();

}  // namespace proa
