// Runs the guards that proa/jit/_guards.py writes.
#include "python/guards.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "autograd/node.h"
#include "python/convert.h"
#include "python/errors.h"
#include "python/recorder.h"
#include "python/signature.h"

// After Python.h.
#include <structmember.h>

namespace proa {
namespace {

// In the order of `Read` and `Test` in _guards.py, which describes them.
enum class Read {
  Args,
  Kwargs,
  Constant,
  Again,
  Item,
  Length,
  Type,
  Namespace,
  Inherited,
  Field,
  Cell,
  Call,
  Grad,
  Number
};
enum class Test { Nothing, Is, Equal, Type, Alias, Keys, Shape };

// Guard number i reads value number i from earlier values, and tests it.
struct Guard {
  Read read;
  Test test;
  std::vector<Py_ssize_t> owners;
  PyObject* key;
  PyObject* expected;
  Dims numbers;  // `expected`, for an Alias or a Shape
};

PyObject* missing;  // the value of a place that is empty

bool same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) {  // by its bits, for NaN and -0.0
    const double x = PyFloat_AS_DOUBLE(a), y = PyFloat_AS_DOUBLE(b);
    return std::memcmp(&x, &y, sizeof x) == 0;
  }
  if (PyTuple_Check(a) || PyList_Check(a)) {
    PyObject **first = PySequence_Fast_ITEMS(a), **second = PySequence_Fast_ITEMS(b);
    return std::equal(first, first + Py_SIZE(a), second, second + Py_SIZE(b), same);
  }
  if (is_tensor(a)) return false;
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) throw PythonError();
  return equal;
}

bool has_keys(PyObject* dict, PyObject* keys) {
  if (!PyDict_Check(dict) || PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  PyObject* key;
  for (Py_ssize_t at = 0, i = 0; PyDict_Next(dict, &at, &key, nullptr); ++i) {
    if (i == PyTuple_GET_SIZE(keys) || !same(key, PyTuple_GET_ITEM(keys, i))) return false;
  }
  return true;
}

Ref or_missing(PyObject* borrowed) {
  if (!borrowed && PyErr_Occurred()) throw PythonError();
  return Ref::borrow(borrowed ? borrowed : missing);
}

Ref item_of(PyObject* owner, PyObject* key) {
  if (PyDict_Check(owner)) return or_missing(PyDict_GetItemWithError(owner, key));
  if (!PyTuple_Check(owner) && !PyList_Check(owner)) return or_missing(nullptr);
  Py_ssize_t index = PyLong_AsSsize_t(key);
  if (index < 0) index += Py_SIZE(owner);
  const bool exists = 0 <= index && index < Py_SIZE(owner);
  return or_missing(exists ? PySequence_Fast_GET_ITEM(owner, index) : nullptr);
}

Ref as_input(PyObject* number, DType dtype) {
  Tensor tensor = empty(Dims(), dtype);
  if (dtype == DType::Int64) {
    *tensor->as<int64_t>() = PyLong_AsLongLong(number);
  } else {
    *tensor->as<double>() = PyFloat_AsDouble(number);
  }
  if (PyErr_Occurred()) throw PythonError();
  return tensor.object();
}

Ref read(const Guard& guard, PyObject* const* values, PyObject* args, PyObject* kwargs) {
  PyObject* owner = guard.owners.empty() ? Py_None : values[guard.owners[0]];
  switch (guard.read) {
    case Read::Args: return Ref::borrow(args);
    case Read::Kwargs: return kwargs ? Ref::borrow(kwargs) : Ref::take(PyDict_New());
    case Read::Constant: return Ref::borrow(guard.key);
    case Read::Again: return Ref::borrow(owner);
    case Read::Item: return item_of(owner, guard.key);
    case Read::Length: return Ref::take(PyLong_FromSsize_t(Py_SIZE(owner)));
    case Read::Type: return Ref::borrow(reinterpret_cast<PyObject*>(Py_TYPE(owner)));
    case Read::Namespace: return Ref::take(PyObject_GenericGetDict(owner, nullptr));
    case Read::Inherited:
      return or_missing(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(owner), guard.key));
    case Read::Field:
      if (PyObject* found = PyObject_GetAttr(owner, guard.key)) return Ref::take(found);
      if (PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
      return or_missing(nullptr);
    case Read::Cell: return or_missing(PyCell_GET(owner));
    case Read::Call: {
      SmallVector<PyObject*, 4> operands;
      for (Py_ssize_t index : guard.owners) operands.push_back(values[index]);
      return Ref::take(PyObject_Vectorcall(guard.key, operands.data(), operands.size(), nullptr));
    }
    case Read::Grad: return Ref::take(to_python(is_tensor(owner) ? impl_of(owner).grad : Tensor()));
    case Read::Number: return as_input(owner, as_dtype(guard.key, "dtype"));
  }
  fail(ErrorKind::ValueError, "there is no such read");
}

bool passes(const Guard& guard, PyObject* value, PyObject* const* values) {
  switch (guard.test) {
    case Test::Nothing: return true;
    case Test::Is: return value == guard.expected;
    case Test::Equal: return same(value, guard.expected);
    case Test::Type: return reinterpret_cast<PyObject*>(Py_TYPE(value)) == guard.expected;
    case Test::Alias: return value == values[guard.numbers[0]];
    case Test::Keys: return has_keys(value, guard.expected);
    case Test::Shape: return is_tensor(value) && impl_of(value).shape == guard.numbers;
  }
  return false;
}

Ref gather(PyObject* list, const Dims& positions, PyObject* (*make)(Py_ssize_t) = PyList_New) {
  Ref result = Ref::take(make(positions.size()));
  PyObject** items = PySequence_Fast_ITEMS(result.get());
  for (int64_t position : positions) {
    PyObject* item = PyList_GetItem(list, position);
    if (!item) throw PythonError();
    *items++ = Py_NewRef(item);
  }
  return result;
}

// Its Python objects are borrowed from the arguments of the constructor, which are kept.
struct Shortcut {
  std::vector<Guard> guards;
  Dims slots;
  bool grad_mode;
  DType dtype;
  Device device;
  PyObject *written, *signature, *finish, *network;
  Dims inputs, returned;
  bool returns_tuple;

  // Fills `values` until a guard fails, and gives the number of those that hold.
  size_t check(PyObject* list, PyObject* args, PyObject* kwargs) const {
    PyObject** values = PySequence_Fast_ITEMS(list);
    size_t i = 0;
    try {
      for (; i < guards.size(); ++i) {
        values[i] = read(guards[i], values, args, kwargs).release();
        if (!passes(guards[i], values[i], values)) break;
      }
    } catch (const PythonError&) {
      // The function itself will meet this error, if it still makes that read.
      if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
      PyErr_Clear();
    }
    return i;
  }

  bool fits(PyObject* tensors) const {
    for (int64_t i = 0; i < slots.size(); ++i) {
      PyObject* item = PyList_GET_ITEM(tensors, i);
      if (item != Py_None && (!is_tensor(item) || impl_of(item).symbol)) return false;
    }
    return same(proa::signature(tensors, written).get(), signature);
  }

  // Null where this is not the program for the call.
  Ref call(PyObject* args, PyObject* kwargs) const {
    if (grad_mode != grad_enabled || dtype != default_dtype() || device != default_device())
      return {};
    const Ref values = Ref::take(PyList_New(guards.size()));
    if (check(values.get(), args, kwargs) < guards.size()) return {};
    const Ref tensors = gather(values.get(), slots);
    if (!fits(tensors.get())) return {};
    if (network != Py_None) {
      static PyObject* const run = PyUnicode_InternFromString("_run");
      const Ref outputs =
          Ref::take(PyObject_CallMethodOneArg(network, run, gather(tensors.get(), inputs).get()));
      if (outputs.get() != Py_None) {
        if (returns_tuple) return gather(outputs.get(), returned, PyTuple_New);
        return Ref::take(PySequence_GetItem(outputs.get(), returned[0]));
      }
    }
    return Ref::take(PyObject_CallFunctionObjArgs(finish, values.get(), tensors.get(), nullptr));
  }
};

// A Shortcut holds its constructor's arguments, and a Dispatcher its tuple of Shortcuts.
struct Object {
  PyObject ob_base;
  PyObject* held;
  Shortcut* shortcut;
};

PyTypeObject* shortcut_type;

Object& object_of(PyObject* self) { return *reinterpret_cast<Object*>(self); }

Guard parse_guard(PyObject* fields) {
  int read, test;
  PyObject *owners, *key, *expected;
  if (!PyArg_ParseTuple(fields, "iOOiO", &read, &owners, &key, &test, &expected)) {
    throw PythonError();
  }
  const Dims indices = as_dims(owners, "owners");
  Guard guard{Read(read), Test(test), {indices.begin(), indices.end()}, key, expected};
  if (guard.test == Test::Alias || guard.test == Test::Shape) {
    guard.numbers = as_dims(expected, "expected");
  }
  return guard;
}

PyObject* shortcut_new(PyTypeObject* type, PyObject* args, PyObject*) {
  return guarded("Shortcut", [&] {
    auto made = std::make_unique<Shortcut>();
    PyObject *guards, *slots, *inputs, *returned;
    if (!PyArg_ParseTuple(args, "O!OOOOOOO", &PyTuple_Type, &guards, &slots, &made->written,
                          &made->signature, &made->finish, &made->network, &inputs, &returned)) {
      throw PythonError();
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(guards); ++i) {
      made->guards.push_back(parse_guard(PyTuple_GET_ITEM(guards, i)));
    }
    made->slots = as_dims(slots, "slots");
    made->inputs = as_dims(inputs, "inputs");
    made->returned = as_dims(returned, "returned");
    made->returns_tuple = PyTuple_Check(returned);
    made->grad_mode = grad_enabled;
    made->dtype = default_dtype();
    made->device = default_device();
    Ref self = Ref::take(type->tp_alloc(type, 0));
    object_of(self.get()).held = Py_NewRef(args);
    object_of(self.get()).shortcut = made.release();
    return self.release();
  });
}

PyObject* shortcut_check(PyObject* self, PyObject* arguments) {
  return guarded("check", [&] {
    PyObject *args, *kwargs;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &args, &PyDict_Type, &kwargs)) {
      throw PythonError();
    }
    const Shortcut& shortcut = *object_of(self).shortcut;
    const Ref values = Ref::take(PyList_New(shortcut.guards.size()));
    return PyLong_FromSize_t(shortcut.check(values.get(), args, kwargs));
  });
}

PyObject* dispatch(PyObject* self, PyObject* args, PyObject* kwargs) {
  return guarded(nullptr, [&] {
    const Ref shortcuts = Ref::borrow(object_of(self).held);
    if (shortcuts && PyTuple_Check(shortcuts.get()) && !active_recorder()) {
      for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shortcuts.get()); ++i) {
        PyObject* item = PyTuple_GET_ITEM(shortcuts.get(), i);
        if (!Py_IS_TYPE(item, shortcut_type)) fail(ErrorKind::TypeError, "expected a Shortcut");
        if (Ref result = object_of(item).shortcut->call(args, kwargs)) return result.release();
      }
    }
    const Ref named = kwargs ? Ref::borrow(kwargs) : Ref::take(PyDict_New());
    return PyObject_CallMethod(self, "_miss", "OO", args, named.get());
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of(self).held);
  return 0;
}

int clear(PyObject* self) {
  Py_CLEAR(object_of(self).held);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  delete object_of(self).shortcut;
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyTypeObject* add_type(PyObject* module, const char* name, unsigned flags,
                       std::vector<PyType_Slot> slots) {
  slots.insert(slots.end(), {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                             {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                             {}});
  flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC;
  PyType_Spec spec = {name, sizeof(Object), 0, flags, slots.data()};
  const auto type = reinterpret_cast<PyTypeObject*>(Ref::take(PyType_FromSpec(&spec)).release());
  if (PyModule_AddType(module, type) < 0) throw PythonError();
  return type;
}

}  // namespace

void add_guard_types(PyObject* module) {
  missing =
      Ref::take(PyObject_CallNoArgs(reinterpret_cast<PyObject*>(&PyBaseObject_Type))).release();
  if (PyModule_AddObjectRef(module, "MISSING", missing) < 0) throw PythonError();
  static PyMethodDef methods[] = {{"check", shortcut_check, METH_VARARGS}, {}};
  shortcut_type =
      add_type(module, "proa._C.Shortcut", 0,
               {{Py_tp_new, reinterpret_cast<void*>(shortcut_new)}, {Py_tp_methods, methods}});
  static PyMemberDef members[] = {{"_shortcuts", T_OBJECT_EX, offsetof(Object, held)}, {}};
  add_type(module, "proa._C.Dispatcher", Py_TPFLAGS_BASETYPE,
           {{Py_tp_call, reinterpret_cast<void*>(dispatch)},
            {Py_tp_clear, reinterpret_cast<void*>(clear)},
            {Py_tp_members, members}});
}

}  // namespace proa
