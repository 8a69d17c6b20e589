#include "autograd/observers.h"

#include "python/convert.h"
#include "python/errors.h"

namespace proa {

PyObject* anomaly_detector = nullptr;

namespace {

// The node whose backward is running under the detector. New nodes are its derivative.
thread_local DyGradNode* running = nullptr;

PyObject* origin_of(const DyGradNode* node) {
  return node && node->origin ? node->origin.get() : Py_None;
}

// Adds the node's origin to the exception that is being handled, and leaves that set in Python.
void blame(const Ref& detector, const DyGradNode& node) {
  raise_in_python(nullptr);
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  Py_XDECREF(
      PyObject_CallMethod(detector.get(), "blame", "OsO", error, node.name(), origin_of(&node)));
  PyErr_Restore(type, error, traceback);
}

}  // namespace

Ref& hooks_of(const Tensor& tensor) {
  const bool has_node = requires_grad(tensor) && tensor->history.target;
  return has_node ? node_of(tensor->history.target.get()).hooks : tensor->hooks;
}

int64_t hooks_serial(const Tensor& tensor) {
  const Ref hooks = hooks_of(tensor);
  if (!hooks) return 0;
  return as_int(Ref::take(PyObject_GetAttrString(hooks.get(), "serial")).get(), "the serial");
}

void run_hooks(const Ref& hooks, std::span<Tensor> grads) {
  const Ref given = Ref::take(to_python(grads));
  const Ref answer = Ref::take(PyObject_CallMethod(hooks.get(), "run", "(O)", given.get()));
  for (size_t i = 0; i < grads.size(); ++i) {
    const Ref grad = Ref::take(PySequence_GetItem(answer.get(), i));
    grads[i] = as_optional_tensor(grad.get(), "a gradient");
  }
}

void retain_grad(const Tensor& tensor) {
  if (!requires_grad(tensor) || !tensor->history.target) return;
  tensor->retains_grad = true;
  Ref& retainers = node_of(tensor->history.target.get()).retainers;
  if (!retainers) retainers = Ref::take(PyDict_New());
  const Ref output = Ref::take(PyLong_FromLong(tensor->history.output));
  const Ref weak = Ref::take(PyWeakref_NewRef(tensor.object().get(), nullptr));
  if (PyDict_SetItem(retainers.get(), output.get(), weak.get()) < 0) throw PythonError();
}

Tensors retainers_of(const DyGradNode& node) {
  Tensors tensors;
  PyObject *output, *weak;
  for (Py_ssize_t at = 0; PyDict_Next(node.retainers.get(), &at, &output, &weak);) {
    Ref object = Ref::take(PyObject_CallNoArgs(weak));
    if (is_tensor(object.get()) && impl_of(object.get()).history.target.get() == node.object) {
      tensors.emplace_back(std::move(object));
    }
  }
  return tensors;
}

Ref exchange_anomaly_detector(Ref detector) {
  PyObject* before = std::exchange(anomaly_detector, detector.release());
  return before ? Ref::take(before) : Ref();
}

void note_origin(DyGradNode& node) {
  const Ref detector = Ref::borrow(anomaly_detector);
  node.origin = Ref::take(
      PyObject_CallMethod(detector.get(), "origin", "sO", node.name(), origin_of(running)));
}

void watched_backward(DyGradNode& node, std::span<const Tensor> grads, std::span<const bool> wanted,
                      std::span<Tensor> results) {
  const Ref detector = Ref::borrow(anomaly_detector);
  DyGradNode* const outer = std::exchange(running, &node);
  try {
    node.backward(grads, wanted, results);
  } catch (...) {
    running = outer;
    blame(detector, node);
    throw PythonError();
  }
  running = outer;
  const Ref found = Ref::take(to_python(results));
  Ref::take(PyObject_CallMethod(detector.get(), "check", "OsO", found.get(), node.name(),
                                origin_of(&node)));
}

}  // namespace proa
