#include "python/tensor_type.h"

#include "autograd/node.h"
#include "kernels/elementwise.h"
#include "python/convert.h"
#include "python/entry.h"
#include "python/errors.h"
#include "python/recorder.h"

// After Python.h.
#include <structmember.h>

namespace proa {
namespace {

PyObject* size_class;

TensorObject* object_of(PyObject* self) { return reinterpret_cast<TensorObject*>(self); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  const TensorImpl& impl = impl_of(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of(self)->dict);
  Py_VISIT(impl.history.target.get());
  Py_VISIT(impl.base.object().get());
  Py_VISIT(impl.grad.object().get());
  Py_VISIT(impl.hooks.get());
  Py_VISIT(impl.symbol.get());
  return 0;
}

int clear(PyObject* self) {
  TensorImpl& impl = impl_of(self);
  Py_CLEAR(object_of(self)->dict);
  impl.history = Edge();
  impl.base = Tensor();
  impl.grad = Tensor();
  impl.hooks = Ref();
  return 0;
}

void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  TensorObject* object = object_of(self);
  if (object->weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object->dict);
  if (object->impl.symbol) --interception_count;
  object->impl.~TensorImpl();
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

// What autograd knows of a tensor is the recorder's business while there is one.
template <PyObject* (*get)(const Tensor&)>
PyObject* recorded_getter(PyObject* self, void* closure) {
  const auto name = static_cast<const char*>(closure);
  return guarded(name, [&] {
    if (const Ref recorder = recorder_for({&self, 1})) {
      return PyObject_CallMethod(recorder.get(), "get_attribute", "Os", self, name);
    }
    return get(Tensor(Ref::borrow(self)));
  });
}

template <void (*set)(const Tensor&, PyObject*)>
int recorded_setter(PyObject* self, PyObject* value, void* closure) {
  const auto name = static_cast<const char*>(closure);
  PyObject* const involved[] = {self, value ? value : Py_None};
  PyObject* result = guarded(name, [&] {
    if (const Ref recorder = recorder_for(involved)) {
      return PyObject_CallMethod(recorder.get(), "set_attribute", "OsO", self, name, involved[1]);
    }
    set(Tensor(Ref::borrow(self)), involved[1]);
    return Py_NewRef(Py_None);
  });
  Py_XDECREF(result);
  return result ? 0 : -1;
}

PyObject* get_requires_grad(const Tensor& self) { return PyBool_FromLong(requires_grad(self)); }

void set_requires_grad(const Tensor& self, PyObject* value) {
  const bool wanted = as_bool(value, "the flag");
  if (wanted == requires_grad(self)) return;
  if (self->history.target) {
    fail(ErrorKind::RuntimeError, "only a leaf's flag can be changed; use detach() instead");
  }
  if (!is_float(self->dtype)) {
    fail(ErrorKind::DTypeError, "a ", self->dtype, " tensor cannot require grad");
  }
  self->wants_grad = wanted;
  // Gradients stop at a leaf, so it is the base of its own views.
  self->base = Tensor();
  self->untracked_view = false;
}

PyObject* get_grad(const Tensor& self) { return to_python(self->grad); }

void set_grad(const Tensor& self, PyObject* value) {
  Tensor grad = as_optional_tensor(value, "a gradient");
  if (grad && (grad->shape != self->shape || grad->dtype != self->dtype)) {
    fail(grad->shape != self->shape ? ErrorKind::ShapeError : ErrorKind::DTypeError, "a ",
         grad->dtype, " gradient of shape ", grad->shape, " does not fit a ", self->dtype,
         " tensor of shape ", self->shape);
  }
  if (grad && grad->device != self->device) refuse_mixing(self->device, grad->device);
  self->grad = std::move(grad);
}

PyObject* get_grad_fn(const Tensor& self) {
  const bool has_node = requires_grad(self) && self->history.target;
  return Py_NewRef(has_node ? self->history.target.get() : Py_None);
}

PyObject* get_is_leaf(const Tensor& self) {
  return PyBool_FromLong(!requires_grad(self) || !self->history.target);
}

PyObject* get_base(const Tensor& self) { return to_python(self->base); }
PyObject* get_strides(const Tensor& self) { return to_python(self->strides); }

PyObject* get_data(const Tensor& self) {
  Tensor data = alias(self);
  data->storage = self->storage.separately_counted(0);
  return data.release();
}

void set_data(const Tensor& self, PyObject* value) {
  const Tensor data = as_tensor(value, "the new data");
  if (requires_grad(self) && !is_float(data->dtype)) {
    fail(ErrorKind::DTypeError, "a tensor that requires grad cannot hold ", data->dtype);
  }
  self->storage = data->storage.separately_counted(self->storage.version());
  static_cast<Array&>(*self) = *data;
  self->device = data->device;
  self->base = Tensor();
  self->untracked_view = false;
}

PyObject* get_shape(PyObject* self, void*) {
  return guarded(nullptr, [&] {
    const TensorImpl& impl = impl_of(self);
    if (impl.symbol) return PyObject_GetAttrString(impl.symbol.get(), "shape");
    return PyObject_CallOneArg(size_class, Ref::take(to_python(impl.shape)).get());
  });
}

PyObject* get_ndim(PyObject* self, void*) { return PyLong_FromLongLong(impl_of(self).ndim()); }
PyObject* get_dtype(PyObject* self, void*) { return to_python(impl_of(self).dtype); }
PyObject* get_device(PyObject* self, void*) { return PyLong_FromLong(impl_of(self).device); }

PyObject* get_version(PyObject* self, void*) {
  return PyLong_FromLongLong(impl_of(self).storage.version());
}

PyObject* get_symbol(PyObject* self, void*) {
  return Py_NewRef(impl_of(self).symbol ? impl_of(self).symbol.get() : Py_None);
}

template <class T>
T element_as(const Array& array, DType dtype) {
  T value;
  kernels::copy({array.data, {}, {}, array.dtype}, {&value, {}, {}, dtype});
  return value;
}

PyObject* item(PyObject* self, PyObject*) {
  return guarded("item", [&] {
    Tensor tensor = with_values(self, "item()");
    if (tensor->numel() != 1) {
      fail(ErrorKind::ShapeError, "a tensor of shape ", tensor->shape, " is not a single number");
    }
    if (tensor->device != kHost) tensor = lazy::downloaded(tensor);
    if (lazy::engaged) lazy::before_read(tensor);
    if (is_float(tensor->dtype)) {
      return PyFloat_FromDouble(element_as<double>(*tensor, DType::Float64));
    }
    const auto value = element_as<int64_t>(*tensor, DType::Int64);
    return tensor->dtype == DType::Bool ? PyBool_FromLong(value) : PyLong_FromLongLong(value);
  });
}

PyObject* data_ptr(PyObject* self, PyObject*) {
  return guarded("data_ptr", [&] {
    const Tensor tensor = with_values(self, "data_ptr()");
    const bool may_be_written = tensor->device == kHost && !tensor->storage.is_exposed();
    if (lazy::engaged && may_be_written) lazy::before_write(tensor);
    return PyLong_FromVoidPtr(tensor->data);
  });
}

// By identity, since == compares elements.
Py_hash_t hash(PyObject* self) {
  return static_cast<Py_hash_t>(reinterpret_cast<uintptr_t>(self) >> 4);
}

template <PyObject* (*get)(const Tensor&), void (*set)(const Tensor&, PyObject*) = nullptr>
PyGetSetDef recorded(const char* name, const char* doc) {
  setter assign = nullptr;
  if constexpr (set != nullptr) assign = recorded_setter<set>;
  return {name, recorded_getter<get>, assign, doc, const_cast<char*>(name)};
}

}  // namespace

Tensor with_values(PyObject* object, const char* purpose) {
  const Ref recorder = recorder_for({&object, 1});
  if (!recorder) return as_tensor(object, "the argument");
  const Ref read = Ref::take(PyObject_CallMethod(recorder.get(), "read", "Os", object, purpose));
  return as_tensor(read.get(), "what a recorder reads");
}

PyTypeObject* create_tensor_type() {
  const Ref size_module = Ref::take(PyImport_ImportModule("proa._size"));
  size_class = Ref::take(PyObject_GetAttrString(size_module.get(), "Size")).release();

  static PyGetSetDef attributes[] = {
      {"shape", get_shape, nullptr, "The size of each dimension."},
      {"ndim", get_ndim, nullptr, "The number of dimensions."},
      {"dtype", get_dtype, nullptr, "The type of the elements."},
      {"_device", get_device},
      {"_version", get_version},
      {"_symbol", get_symbol},
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      recorded<get_requires_grad, set_requires_grad>("requires_grad",
                                                     "Whether autograd tracks it."),
      recorded<get_grad, set_grad>("grad", "What `backward` has accumulated, or None."),
      recorded<get_data, set_data>("data", "The same memory, outside autograd."),
      recorded<get_grad_fn>("grad_fn", "The node of the op that made it, or None."),
      recorded<get_is_leaf>("is_leaf", "Whether gradients stop here."),
      recorded<get_base>("_base", nullptr),
      recorded<get_strides>("_strides", nullptr),
      {},
  };
  static PyMemberDef members[] = {
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, dict), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY},
      {},
  };
  static std::vector<PyMethodDef> methods = op_methods();
  methods.push_back(
      {"item", item, METH_NOARGS, "item($self, /)\n--\n\nThe only element, as a Python number."});
  methods.push_back({"data_ptr", data_ptr, METH_NOARGS,
                     "data_ptr($self, /)\n--\n\nThe address of the first element."});
  methods.push_back({});

  std::vector<PyType_Slot> slots = operator_slots();
  slots.insert(slots.end(),
               {
                   {Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                   {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                   {Py_tp_clear, reinterpret_cast<void*>(clear)},
                   {Py_tp_hash, reinterpret_cast<void*>(hash)},
                   {Py_tp_getset, attributes},
                   {Py_tp_members, members},
                   {Py_tp_methods, methods.data()},
                   {Py_tp_doc, const_cast<char*>("An array of numbers, under autograd.")},
                   {},
               });
  PyType_Spec spec = {"proa.Tensor", sizeof(TensorObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE |
                          Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots.data()};
  return tensor_type = reinterpret_cast<PyTypeObject*>(Ref::take(PyType_FromSpec(&spec)).release());
}

}  // namespace proa
