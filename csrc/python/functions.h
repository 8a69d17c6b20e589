// How the private functions of `proa._C` are defined.
#pragma once

#include <vector>

#include "python/entry.h"
#include "python/errors.h"

namespace proa {

using Arguments = PyObject* const*;

// Defines a function of exactly `count` positional arguments.
template <Py_ssize_t count, class Body>
PyMethodDef function(const char* name, Body, bool names_errors = true) {
  static const char* const context = names_errors ? name : nullptr;
  return fast_method(
      name,
      [](PyObject*, Arguments args, Py_ssize_t given, PyObject* keywords) {
        return guarded(context, [&] {
          if (given != count || keywords) {
            fail(ErrorKind::TypeError, "takes ", count, " positional arguments");
          }
          return Body()(args);
        });
      },
      nullptr);
}

inline void add_functions(PyObject* module, std::vector<PyMethodDef> functions) {
  functions.push_back({});
  // CPython keeps pointers into the table for good.
  auto* table = new std::vector<PyMethodDef>(std::move(functions));
  if (PyModule_AddFunctions(module, table->data()) < 0) throw PythonError();
}

}  // namespace proa
