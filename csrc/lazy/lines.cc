// The user's line behind a step. Only an error or a compilation pays for its number.
#include "lazy/run.h"

namespace proa::lazy {
namespace {

PyObject* library_folder = nullptr;

}  // namespace

void set_library_folder(Ref folder) { library_folder = folder.release(); }

Line user_line() {
  Ref frame = Ref::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* object = reinterpret_cast<PyFrameObject*>(frame.get());
    PyCodeObject* code = PyFrame_GetCode(object);
    Ref owned = Ref::take(reinterpret_cast<PyObject*>(code));
    if (PyUnicode_Tailmatch(code->co_filename, library_folder, 0, PY_SSIZE_T_MAX, -1) == 0) {
      return {std::move(owned), PyFrame_GetLasti(object)};
    }
    auto* caller = reinterpret_cast<PyObject*>(PyFrame_GetBack(object));
    frame = caller ? Ref::take(caller) : Ref();
  }
  return {};
}

Ref line_object(const Line& line) {
  if (!line.code) return Ref::borrow(Py_None);
  auto* code = reinterpret_cast<PyCodeObject*>(line.code.get());
  const int number = PyCode_Addr2Line(code, line.instruction);
  return Ref::take(Py_BuildValue("OiO", code->co_filename, number, code->co_name));
}

}  // namespace proa::lazy
