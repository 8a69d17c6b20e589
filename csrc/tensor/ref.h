// Tensors and graph nodes are Python objects: one reference count, and cycles that Python collects.
// All code that handles them holds the GIL.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <utility>

namespace proa {

// Unwinds to the entry point when a Python exception is already set.
struct PythonError {};

// An owning reference, which may be null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  ~Ref() { Py_XDECREF(object_); }
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  // Takes the result of a CPython call, where null means failure.
  static Ref take(PyObject* result) {
    if (!result) throw PythonError();
    return Ref(result);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

// While one lives, this thread's kernels keep the GIL, so no other thread comes between them.
class GilHold {
 public:
  static inline thread_local bool active = false;

  GilHold() : before_(std::exchange(active, true)) {}
  GilHold(const GilHold&) = delete;
  ~GilHold() { active = before_; }

 private:
  bool before_;
};

// Lets other Python threads run, where a kernel is long enough to pay for it.
class GilRelease {
 public:
  explicit GilRelease(bool worthwhile)
      : state_(worthwhile && !GilHold::active ? PyEval_SaveThread() : nullptr) {}
  GilRelease(const GilRelease&) = delete;
  ~GilRelease() {
    if (state_) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* state_;
};

}  // namespace proa
