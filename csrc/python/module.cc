// The extension module `proa._C`. Its functions are private; src/proa/_C.pyi describes them.
#include "runtime/module.h"

#include <algorithm>

#include "autograd/engine.h"
#include "autograd/observers.h"
#include "autograd/python_node.h"
#include "core/allocator.h"
#include "core/isa.h"
#include "core/pool.h"
#include "core/trace.h"
#include "generated/ops.h"
#include "kernels/blas.h"
#include "python/convert.h"
#include "python/dlpack.h"
#include "python/entry.h"
#include "python/errors.h"
#include "python/functions.h"
#include "python/guards.h"
#include "python/placement.h"
#include "python/profiler.h"
#include "python/recorder.h"
#include "python/signature.h"
#include "python/tensor_type.h"

namespace proa {
namespace {

PyObject* none() { return Py_NewRef(Py_None); }
Ref unless_none(PyObject* object) { return object == Py_None ? Ref() : Ref::borrow(object); }
PyObject* or_none(Ref object) { return object ? object.release() : none(); }

BackwardOptions backward_options(Arguments flags) {
  return {as_bool(flags[0], "retain_graph"), as_bool(flags[1], "create_graph")};
}

std::vector<PyMethodDef> autograd_functions() {
  return {
      function<0>("is_grad_enabled", [](Arguments) { return PyBool_FromLong(grad_enabled); }),
      function<1>("set_grad_enabled",
                  [](Arguments a) {
                    return PyBool_FromLong(std::exchange(grad_enabled, as_bool(a[0], "mode")));
                  }),
      function<5>("grad",
                  [](Arguments a) {
                    return to_python(
                        gradients(as_tensors(a[0], "outputs"), as_tensors(a[1], "seeds"),
                                  as_tensors(a[2], "inputs"), backward_options(a + 3)));
                  }),
      function<5>("backward",
                  [](Arguments a) {
                    accumulate_gradients(as_tensors(a[0], "outputs"), as_tensors(a[1], "seeds"),
                                         as_tensors(a[2], "inputs"), backward_options(a + 3));
                    return none();
                  }),
      function<2>("depends_on",
                  [](Arguments a) {
                    return PyBool_FromLong(
                        depends_on(as_tensor(a[0], "output"), as_tensor(a[1], "input")));
                  }),
      function<2>("has_history_beyond",
                  [](Arguments a) {
                    return PyBool_FromLong(has_history_beyond(as_tensors(a[0], "tensors"),
                                                              as_tensors(a[1], "leaves")));
                  }),
      function<5>("attach_node",
                  [](Arguments a) {
                    return attach_python_node(as_string(a[0], "name"), Ref::borrow(a[1]),
                                              as_tensors(a[2], "inputs"), as_tensors(a[3], "saved"),
                                              as_tensors(a[4], "outputs"))
                        .release();
                  }),
      function<2>("save_in_node",
                  [](Arguments a) {
                    save_in_node(a[0], as_tensors(a[1], "tensors"));
                    return none();
                  }),
  };
}

std::vector<PyMethodDef> observer_functions() {
  return {
      function<1>("hooks_of",
                  [](Arguments a) {
                    const Tensor tensor = as_tensor(a[0], "tensor");
                    PyObject* hooks = or_none(hooks_of(tensor));
                    return Py_BuildValue("NI", hooks, tensor->history.output);
                  }),
      function<2>("set_hooks",
                  [](Arguments a) {
                    hooks_of(as_tensor(a[0], "tensor")) = unless_none(a[1]);
                    return none();
                  }),
      function<1>("retain_grad",
                  [](Arguments a) {
                    retain_grad(as_tensor(a[0], "tensor"));
                    return none();
                  }),
      function<1>(
          "retains_grad",
          [](Arguments a) { return PyBool_FromLong(as_tensor(a[0], "tensor")->retains_grad); }),
      function<1>("queue_callback",
                  [](Arguments a) { return PyBool_FromLong(queue_callback(Ref::borrow(a[0]))); }),
      function<0>("backward_targets", [](Arguments) { return to_python(backward_targets()); }),
      function<1>("exchange_packer",
                  [](Arguments a) { return or_none(exchange_packer(unless_none(a[0]))); }),
      function<0>("anomaly_detector",
                  [](Arguments) { return or_none(Ref::borrow(anomaly_detector)); }),
      function<1>(
          "exchange_anomaly_detector",
          [](Arguments a) { return or_none(exchange_anomaly_detector(unless_none(a[0]))); }),
  };
}

Tensor symbolic_tensor(PyObject* symbol, int64_t ndim, DType dtype, int64_t device) {
  if (device < 0 || device >= device_count()) fail(ErrorKind::ValueError, "no device ", device);
  Tensor tensor = new_tensor();
  tensor->device = chosen_device == kNoDevice ? static_cast<Device>(device) : chosen_device;
  tensor->shape = tensor->strides = Dims(ndim);
  tensor->dtype = dtype;
  tensor->symbol = Ref::borrow(symbol);
  ++interception_count;
  return tensor;
}

std::vector<PyMethodDef> recorder_functions() {
  return {
      function<1>("exchange_recorder",
                  [](Arguments a) { return or_none(exchange_recorder(unless_none(a[0]))); }),
      function<2>("signature", [](Arguments a) { return signature(a[0], a[1]).release(); }),
      function<1>("recorder_for", [](Arguments a) { return or_none(recorder_for({a, 1})); }),
      function<4>("symbolic_tensor",
                  [](Arguments a) {
                    return to_python(symbolic_tensor(a[0], as_int(a[1], "ndim"),
                                                     as_dtype(a[2], "dtype"),
                                                     as_int(a[3], "device")));
                  }),
      function<2>("with_values",
                  [](Arguments a) {
                    return to_python(with_values(a[0], as_string(a[1], "purpose").c_str()));
                  }),
  };
}

Tensor as_subclass(PyObject* type, const Tensor& data) {
  const auto subclass = reinterpret_cast<PyTypeObject*>(type);
  if (!PyType_Check(type) || !PyType_IsSubtype(subclass, tensor_type)) {
    fail(ErrorKind::TypeError, "expected a subclass of Tensor");
  }
  return alias(data, subclass);
}

std::vector<PyMethodDef> tensor_functions() {
  return {
      function<2>("empty",
                  [](Arguments a) {
                    return to_python(empty(as_dims(a[0], "size"), as_dtype(a[1], "dtype")));
                  }),
      function<2>(
          "as_subclass",
          [](Arguments a) { return to_python(as_subclass(a[0], as_tensor(a[1], "data"))); }),
      function<2>(
          "to_dlpack",
          [](Arguments a) {
            return to_dlpack(as_tensor(a[0], "tensor"), as_bool(a[1], "versioned")).release();
          }),
      function<1>("from_dlpack", [](Arguments a) { return to_python(from_dlpack(a[0])); }),
      function<1>(
          "overlaps_itself",
          [](Arguments a) { return PyBool_FromLong(overlaps_itself(*as_tensor(a[0], "tensor"))); }),
  };
}

std::vector<PyMethodDef> setting_functions() {
  return {
      function<2>(
          "wrap_dim",
          [](Arguments a) {
            return PyLong_FromLongLong(ad::wrap_dim(as_int(a[0], "dim"), as_int(a[1], "ndim")));
          },
          /*names_errors=*/false),
      function<2>(
          "wrap_dims",
          [](Arguments a) {
            return to_python(ad::wrap_dims(as_dims(a[0], "dim"), as_int(a[1], "ndim")));
          },
          /*names_errors=*/false),
      function<0>("get_default_dtype", [](Arguments) { return to_python(default_dtype()); }),
      function<1>("set_default_dtype",
                  [](Arguments a) {
                    set_default_dtype(as_dtype(a[0], "dtype"));
                    return none();
                  }),
      function<0>("get_num_threads", [](Arguments) { return PyLong_FromLong(num_threads()); }),
      function<1>("set_num_threads",
                  [](Arguments a) {
                    const int64_t count = as_int(a[0], "the count");
                    set_num_threads(static_cast<int>(std::clamp<int64_t>(count, INT_MIN, INT_MAX)));
                    return none();
                  }),
      function<0>("load_blas",
                  [](Arguments) {
                    kernels::load_blas();
                    return none();
                  }),
      function<1>("suggest_num_threads",
                  [](Arguments a) {
                    suggest_num_threads(static_cast<int>(as_int(a[0], "the count")));
                    return none();
                  }),
      function<0>("start_trace", [](Arguments) { return PyBool_FromLong(start_trace()); }),
      function<0>("stop_trace", [](Arguments) { return stop_trace().release(); }),
      function<0>("trace_time", [](Arguments) { return PyLong_FromLongLong(trace::now()); }),
      function<0>("memory_stats",
                  [](Arguments) {
                    const MemoryStats stats = memory_stats();
                    return to_python(Dims{stats.in_use, stats.cached});
                  }),
  };
}

void add_object(PyObject* module, const char* name, void* object) {
  if (PyModule_AddObjectRef(module, name, static_cast<PyObject*>(object)) < 0) throw PythonError();
}

PyObject* create_module() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "proa._C", "Proa's eager core.", -1};
  Ref module = Ref::take(PyModule_Create(&definition));
  import_error_types();
  import_dtypes();
  active_isa();  // a bad PROA_ISA is reported here, not from a kernel
  add_object(module.get(), "Tensor", create_tensor_type());
  add_object(module.get(), "DyGradNode", create_node_type());
  runtime::add_to_module(module.get());
  lazy::add_to_module(module.get());
  add_guard_types(module.get());
  add_device_functions(module.get());
  for (auto group : {autograd_functions, observer_functions, recorder_functions, tensor_functions,
                     setting_functions}) {
    add_functions(module.get(), group());
  }
  const Ref ops = Ref::take(PyModule_New("proa._C_ops"));
  add_functions(ops.get(), op_functions());
  add_object(module.get(), "ops", ops.get());
  return module.release();
}

}  // namespace
}  // namespace proa

PyMODINIT_FUNC PyInit__C() { return proa::guarded(nullptr, proa::create_module); }
