#include "python/placement.h"

#include "autograd/transfer.h"
#include "lazy/lazy.h"
#include "python/convert.h"
#include "python/functions.h"

namespace proa {
namespace {

// Shows `visit` the object if it is a tensor, or else the tensors among its items.
template <class Visit>
void for_each_tensor(PyObject* object, const Visit& visit) {
  if (is_tensor(object)) return visit(impl_of(object));
  if (!PyTuple_Check(object) && !PyList_Check(object)) return;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    PyObject* item = PySequence_Fast_GET_ITEM(object, i);
    if (is_tensor(item)) visit(impl_of(item));
  }
}

Device as_device(PyObject* object) {
  if (object == Py_None) return kNoDevice;
  const int64_t code = as_int(object, "the device");
  if (code < 0 || code >= device_count()) fail(ErrorKind::ValueError, "there is no device ", code);
  return static_cast<Device>(code);
}

PyObject* device_object(Device device) {
  return device == kNoDevice ? Py_NewRef(Py_None) : PyLong_FromLong(device);
}

PyObject* exchange_device(Device& setting, PyObject* value) {
  return device_object(std::exchange(setting, as_device(value)));
}

Device device_among(PyObject* arguments) {
  Device found = kNoDevice;
  for (Py_ssize_t i = 0; i < PyTuple_Size(arguments); ++i) {
    for_each_tensor(PyTuple_GET_ITEM(arguments, i), [&](const TensorImpl& tensor) {
      if (found == kNoDevice || found == kHost) found = tensor.device;
    });
  }
  if (PyErr_Occurred()) throw PythonError();
  if (found != kNoDevice) return found;
  return chosen_device == kNoDevice ? default_device() : chosen_device;
}

}  // namespace

Device device_for(const OpEntry& op, PyObject* const* arguments) {
  Device found = kNoDevice;
  bool has_host_number = false;
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Role role = op.parameters[i].role;
    if (!arguments[i] || role == Role::Setting || role == Role::Visitor) continue;
    const bool may_be_number = role == Role::Operand && is_tensor(arguments[i]);
    for_each_tensor(arguments[i], [&](const TensorImpl& tensor) {
      if (may_be_number && tensor.device == kHost && tensor.ndim() == 0) {
        has_host_number = true;
      } else if (found == kNoDevice) {
        found = tensor.device;
      } else if (found != tensor.device) {
        refuse_mixing(found, tensor.device);
      }
    });
  }
  if (found != kNoDevice) return found;
  return has_host_number ? kHost : result_device();
}

PyObject* invoke_on_device(const OpEntry& op, PyObject* const* arguments) {
  const Device device = result_device();
  PyObject* local[kMaxArguments];
  SmallVector<Tensor, 2> copies;
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    PyObject* argument = local[i] = arguments[i];
    if (!argument || op.parameters[i].role == Role::Setting || !is_tensor(argument)) continue;
    if (impl_of(argument).device == device) continue;
    copies.push_back(moved(Tensor(Ref::borrow(argument)), device));
    local[i] = copies.back().object().get();
  }
  return op.invoke(local);
}

void add_device_functions(PyObject* module) {
  add_functions(
      module,
      {
          function<2>("add_device",
                      [](Arguments a) {
                        lazy::engaged += !devices_in_use;
                        return device_object(
                            add_device(as_string(a[0], "name"), Ref::borrow(a[1])));
                      }),
          function<1>("device_among",
                      [](Arguments a) { return device_object(device_among(a[0])); }),
          function<0>("chosen_device", [](Arguments) { return device_object(chosen_device); }),
          function<1>("choose_device",
                      [](Arguments a) { return exchange_device(chosen_device, a[0]); }),
          function<0>("default_device", [](Arguments) { return device_object(default_device()); }),
          function<1>("exchange_thread_default_device",
                      [](Arguments a) { return exchange_device(thread_default_device, a[0]); }),
          function<1>("set_process_default_device",
                      [](Arguments a) {
                        const Device device = as_device(a[0]);
                        process_default_device = device == kNoDevice ? kHost : device;
                        return Py_NewRef(Py_None);
                      }),
          function<2>("to",
                      [](Arguments a) {
                        const Device device = as_device(a[1]);
                        return to_python(
                            moved(as_tensor(a[0], "input"), device == kNoDevice ? kHost : device));
                      }),
          function<4>(
              "run_on_device",
              [](Arguments a) {
                const Device device = as_device(a[1]);
                if (device == kHost || device == kNoDevice) {
                  fail(ErrorKind::ValueError, "expected a device, not the host");
                }
                return lazy::run_on_device(a[0], device, a[2], as_dims(a[3], "written")).release();
              },
              /*names_errors=*/false),
      });
}

}  // namespace proa
