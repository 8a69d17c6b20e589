#include "tensor/tensor.h"

#include <algorithm>
#include <new>

#include "core/error.h"

namespace proa {

PyTypeObject* tensor_type = nullptr;

namespace {

DType default_float = DType::Float32;

// Sizes of 0 are passed over, so that strides cannot overflow either.
void check_size(const Dims& shape, DType dtype) {
  int64_t bytes = itemsize(dtype);
  for (int64_t size : shape) {
    if (size < 0) fail(ErrorKind::ShapeError, "shape ", shape, " has a negative size");
    if (size != 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(ErrorKind::ShapeError, "shape ", shape, " has too many elements");
    }
  }
}

template <class T>
Tensor wrap(T value, DType dtype) {
  Tensor tensor = new_tensor();
  tensor->storage = Storage::allocate(sizeof value);
  tensor->data = new (tensor->storage.data()) T(value);
  tensor->dtype = dtype;
  tensor->weak = true;
  return tensor;
}

}  // namespace

Tensor new_tensor(PyTypeObject* type) {
  if (type != tensor_type) {
    Ref object = Ref::take(type->tp_alloc(type, 0));
    new (&impl_of(object.get())) TensorImpl;
    return Tensor(std::move(object));
  }
  TensorObject* object = PyObject_GC_New(TensorObject, type);
  if (!object) throw PythonError();
  object->dict = object->weak_references = nullptr;
  new (&object->impl) TensorImpl;
  PyObject_GC_Track(object);
  return Tensor(Ref::take(&object->ob_base));
}

Tensor empty(TensorType type) {
  check_size(type.shape, type.dtype);
  Tensor tensor = new_tensor();
  const size_t bytes = product(type.shape) * itemsize(type.dtype);
  tensor->storage = type.device == kHost ? Storage::allocate(bytes) : Storage::reserve(bytes);
  tensor->device = type.device;
  tensor->data = tensor->storage.data();
  tensor->strides = contiguous_strides(type.shape);
  tensor->shape = std::move(type.shape);
  tensor->dtype = type.dtype;
  return tensor;
}

Tensor alias(const Tensor& source, PyTypeObject* type) {
  Tensor tensor = new_tensor(type);
  static_cast<Array&>(*tensor) = *source;
  tensor->storage = source->storage;
  tensor->device = source->device;
  return tensor;
}

Tensor alias(const Tensor& source, Dims shape, Dims strides, int64_t offset) {
  check_size(shape, source->dtype);
  Tensor tensor = new_tensor();
  tensor->storage = source->storage;
  tensor->device = source->device;
  tensor->dtype = source->dtype;
  tensor->data = source->as<char>() + (product(shape) ? offset * itemsize(source->dtype) : 0);
  tensor->shape = std::move(shape);
  tensor->strides = std::move(strides);
  return tensor;
}

Tensor shape_of(const Tensor& source) {
  Tensor tensor = new_tensor();
  tensor->device = source->device;
  tensor->shape = source->shape;
  tensor->dtype = source->dtype;
  return tensor;
}

Tensor wrap_number(bool value) { return wrap(value, DType::Bool); }
Tensor wrap_number(int64_t value) { return wrap(value, DType::Int64); }
Tensor wrap_number(double value) { return wrap(value, DType::Float64); }

int64_t extent(const Array& array) {
  int64_t last = 0;
  for (int64_t d = 0; d < array.ndim(); ++d) {
    if (array.shape[d] == 0) return 0;
    last += (array.shape[d] - 1) * array.strides[d];
  }
  return last + 1;
}

bool may_overlap(const Array& a, const Array& b) {
  const auto start = [](const Array& x) { return reinterpret_cast<uintptr_t>(x.data); };
  const auto end = [&](const Array& x) { return start(x) + extent(x) * itemsize(x.dtype); };
  return std::max(start(a), start(b)) < std::min(end(a), end(b));
}

bool overlaps_itself(const Array& array) {
  if (array.is_contiguous()) return false;
  SmallVector<std::pair<int64_t, int64_t>, 5> steps;
  for (int64_t d = 0; d < array.ndim(); ++d) {
    if (array.shape[d] > 1) steps.push_back({array.strides[d], array.shape[d]});
  }
  std::sort(steps.begin(), steps.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : steps) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

DType default_dtype() { return default_float; }

void set_default_dtype(DType dtype) {
  if (!is_float(dtype)) {
    fail(ErrorKind::DTypeError, "the default dtype must be floating point, but is ", dtype);
  }
  default_float = dtype;
}

}  // namespace proa
