// A tensor: an Array, the storage that keeps it alive, and its place in the autograd graph.
#pragma once

#include <vector>

#include "core/array.h"
#include "tensor/device.h"
#include "tensor/ref.h"
#include "tensor/storage.h"

namespace proa {

struct TensorImpl;

// An owning handle. A null one stands for an absent optional argument or gradient.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Ref object) : object_(std::move(object)) {}

  TensorImpl& operator*() const;
  TensorImpl* operator->() const { return &**this; }
  explicit operator bool() const { return static_cast<bool>(object_); }

  const Ref& object() const { return object_; }
  PyObject* release() { return object_.release(); }

 private:
  Ref object_;
};

using Tensors = std::vector<Tensor>;

struct TensorType {
  Dims shape;
  DType dtype;
  Device device = kHost;
};

// Where a gradient goes: to an output of a DyGradNode, or to a leaf tensor.
struct Edge {
  Ref target;
  uint32_t output = 0;
};

struct TensorImpl : Array {
  Storage storage;
  Device device = kHost;
  bool weak = false;             // wraps a Python number, and promotes as one
  bool wants_grad = false;       // a leaf's requires_grad
  bool untracked_view = false;   // made under no_grad, so it never gains its base's history
  bool retains_grad = false;     // keeps a `grad` though it is no leaf
  uint32_t history_version = 0;  // of a view: the storage's version when `history` was made
  uint64_t leaf_number = 0;      // names a leaf in lazy work, which may outlive it
  Edge history;
  Tensor base;  // of a view: the tensor that is no view itself
  Tensor grad;
  Ref hooks;   // of a leaf: what sees its gradient
  Ref symbol;  // of a symbolic tensor, which has no memory: what its recorder knows of it
};

struct TensorObject {
  PyObject ob_base;
  PyObject* dict;
  PyObject* weak_references;
  TensorImpl impl;
};

extern PyTypeObject* tensor_type;

inline TensorImpl& impl_of(PyObject* tensor) {
  return reinterpret_cast<TensorObject*>(tensor)->impl;
}
inline TensorImpl& Tensor::operator*() const { return impl_of(object_.get()); }
inline bool is_tensor(PyObject* object) { return PyObject_TypeCheck(object, tensor_type); }

// A tensor with no memory yet. `type` is the Tensor class or a subclass.
Tensor new_tensor(PyTypeObject* type = tensor_type);

// Contiguous and uninitialised. On a device, lazy work must be given to fill it.
Tensor empty(TensorType type);
inline Tensor empty(const Dims& shape, DType dtype) { return empty(TensorType{shape, dtype}); }

// Another tensor on the same memory, without history.
Tensor alias(const Tensor& source, PyTypeObject* type = tensor_type);
Tensor alias(const Tensor& source, Dims shape, Dims strides, int64_t offset);

// Keeps only the shape and dtype, where a derivative needs no more.
Tensor shape_of(const Tensor& source);

Tensor wrap_number(bool value);
Tensor wrap_number(int64_t value);
Tensor wrap_number(double value);

inline void bump_version(const Tensor& tensor) { tensor->storage.bump_version(); }

// The elements from an array's first to its last, gaps included.
int64_t extent(const Array& array);
// Whether the spans of memory meet. Interleaved arrays count, though they share no element.
bool may_overlap(const Array& a, const Array& b);
// Whether several indices may reach one element, as after `expand`.
bool overlaps_itself(const Array& array);

DType default_dtype();
void set_default_dtype(DType dtype);

}  // namespace proa
