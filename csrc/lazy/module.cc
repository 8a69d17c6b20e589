// The functions of `proa._C` that proa.lazy is built on. src/proa/_C.pyi describes them.
#include "lazy/run.h"
#include "python/convert.h"
#include "python/errors.h"

namespace proa::lazy {
namespace {

template <class Body>
PyMethodDef function(const char* name, int flags, Body) {
  const PyCFunction call = [](PyObject*, PyObject* argument) {
    return guarded(nullptr, [&] {
      Ref result = Body()(argument);
      return result ? result.release() : Py_NewRef(Py_None);
    });
  };
  return {name, call, flags, nullptr};
}

}  // namespace

void add_to_module(PyObject* module) {
  static PyMethodDef functions[] = {
      function("exchange_lazy_programs", METH_O,
               [](PyObject* programs) {
                 return exchange_programs(programs == Py_None ? Ref() : Ref::borrow(programs));
               }),
      function("lazy_sync", METH_NOARGS,
               [](PyObject*) {
                 if (engaged) flush_all();
                 return Ref();
               }),
      function("end_lazy_step", METH_NOARGS,
               [](PyObject*) {
                 if (active_programs()) flush(kHost);
                 for (Device device = 1; device < device_count(); ++device) {
                   if (backlog_of(device).steps > 0) flush(device);
                 }
                 return Ref();
               }),
      function("set_library_folder", METH_O,
               [](PyObject* folder) {
                 as_string(folder, "the folder");
                 set_library_folder(Ref::borrow(folder));
                 return Ref();
               }),
      function("is_pending", METH_O,
               [](PyObject* tensor) {
                 const Cell* cell = cell_of(as_tensor(tensor, "the argument"));
                 return Ref::take(
                     PyBool_FromLong(cell && cell->current && cell->current->is_pending()));
               }),
      function(
          "exported", METH_O,
          [](PyObject* tensor) { return exported(as_tensor(tensor, "the argument")).object(); }),
      function("adopt", METH_O,
               [](PyObject* object) {
                 const Tensor tensor = as_tensor(object, "the argument");
                 tensor->storage.adopt(tensor->data, extent(*tensor) * itemsize(tensor->dtype));
                 return Ref();
               }),
      {},
  };
  if (PyModule_AddFunctions(module, functions) < 0) throw PythonError();
}

}  // namespace proa::lazy
