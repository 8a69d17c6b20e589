#include "python/intercept.h"

#include "python/errors.h"

namespace proa {
namespace {

// Borrowed. Searches the objects, and with `descend` the lists and tuples among them.
PyObject* find_interceptor(PyObject* const* objects, Py_ssize_t count, bool descend) {
  static PyObject* const name = PyUnicode_InternFromString("__proa_intercept__");
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* object = objects[i];
    PyObject* found = _PyType_Lookup(Py_TYPE(object), name);
    if (!found && descend && (PyList_Check(object) || PyTuple_Check(object))) {
      found =
          find_interceptor(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object), false);
    }
    if (found) return found;
  }
  return nullptr;
}

}  // namespace

PyObject* intercepted(const char* op, PyObject* self, PyObject* const* args, Py_ssize_t count,
                      PyObject* keywords) {
  const Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyObject* interceptor = find_interceptor(args, count + named, true);
  PyErr_Restore(type, error, traceback);
  if (!interceptor) return nullptr;
  PyErr_Clear();
  return guarded(op, [&] {
    const Ref positional = Ref::take(PyList_New(0)), by_name = Ref::take(PyDict_New());
    if (self && PyList_Append(positional.get(), self) < 0) throw PythonError();
    for (Py_ssize_t i = 0; i < count + named; ++i) {
      const int status =
          i < count ? PyList_Append(positional.get(), args[i])
                    : PyDict_SetItem(by_name.get(), PyTuple_GET_ITEM(keywords, i - count), args[i]);
      if (status < 0) throw PythonError();
    }
    const Ref ops = Ref::take(PyImport_ImportModule("proa._C_ops"));
    const Ref target =
        Ref::take(self ? PyUnicode_FromString(op) : PyObject_GetAttrString(ops.get(), op));
    return PyObject_CallFunctionObjArgs(interceptor, target.get(), positional.get(), by_name.get(),
                                        nullptr);
  });
}

}  // namespace proa
