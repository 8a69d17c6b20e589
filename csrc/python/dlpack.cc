#include "python/dlpack.h"

#include <cstring>
#include <memory>

#include "core/error.h"
#include "lazy/lazy.h"

namespace proa {
namespace {

// The structs of the DLPack ABI, version 1.
struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  friend bool operator==(DataType, DataType) = default;
};

struct Description {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  DataType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Plain {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  Description tensor;
  void* context;
  void (*deleter)(Plain*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  uint32_t major = 1;
  uint32_t minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags = 0;
  Description tensor;
};

constexpr int32_t kCpu = 1;
constexpr uint64_t kReadOnly = 1;

constexpr DataType data_type(DType dtype) {
  constexpr uint8_t codes[kDTypeCount] = {6, 1, 0, 0, 0, 0, 2, 4, 2, 2};
  return {codes[static_cast<int>(dtype)], static_cast<uint8_t>(8 * itemsize(dtype)), 1};
}

DType dtype_of(DataType type) {
  for (int code = 0; code < kDTypeCount; ++code) {
    if (data_type(static_cast<DType>(code)) == type) return static_cast<DType>(code);
  }
  fail(ErrorKind::DTypeError, "DLPack's type code ", type.code, " with ", type.bits,
       " bits is not supported");
}

template <class Managed>
void delete_managed(Managed* managed) {
  if (managed->deleter) managed->deleter(managed);
}

template <class Managed>
Ref export_as(const Tensor& tensor) {
  auto managed = std::make_unique<Managed>();
  // An alias of our own, since the consumer reads its shape and strides for as long as it likes.
  Tensor kept = lazy::exported(tensor);
  managed->tensor = {kept->data,
                     kCpu,
                     0,
                     static_cast<int32_t>(kept->ndim()),
                     data_type(kept->dtype),
                     kept->shape.data(),
                     kept->strides.data(),
                     0};
  managed->context = kept.object().get();
  managed->deleter = [](Managed* self) {
    if (Py_IsInitialized()) {
      const PyGILState_STATE gil = PyGILState_Ensure();
      Py_DECREF(static_cast<PyObject*>(self->context));
      PyGILState_Release(gil);
    }
    delete self;
  };
  Ref capsule = Ref::take(PyCapsule_New(managed.get(), Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;
    delete_managed(static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName)));
  }));
  managed.release();
  kept.release();
  return capsule;
}

// Byte by byte, since kernels take neither negative strides nor unaligned elements.
Tensor copied(const Array& source) {
  Tensor copy = empty(source.shape, source.dtype);
  const int64_t size = itemsize(source.dtype), count = source.numel();
  for (int64_t i = 0; i < count; ++i) {
    int64_t offset = 0;
    for (int64_t d = source.ndim() - 1, rest = i; d >= 0; rest /= source.shape[d--]) {
      offset += rest % source.shape[d] * source.strides[d];
    }
    std::memcpy(copy->as<char>() + i * size, source.as<char>() + offset * size, size);
  }
  return copy;
}

template <class Managed>
Tensor import_as(PyObject* capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  bool usable = true;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) fail(ErrorKind::ValueError, "DLPack ", managed->major, " is too new");
    usable = !(managed->flags & kReadOnly);
  }
  const Description& given = managed->tensor;
  if (given.device_type != kCpu) fail(ErrorKind::ValueError, "the memory is not the CPU's");

  Tensor tensor = new_tensor();
  tensor->dtype = dtype_of(given.dtype);
  tensor->data = static_cast<char*>(given.data) + given.byte_offset;
  tensor->shape = Dims(given.shape, given.shape + given.ndim);
  tensor->strides = given.strides ? Dims(given.strides, given.strides + given.ndim)
                                  : contiguous_strides(tensor->shape);
  usable &= reinterpret_cast<uintptr_t>(tensor->data) % itemsize(tensor->dtype) == 0;
  for (int64_t stride : tensor->strides) usable &= stride >= 0;

  Ref owner = Ref::take(PyCapsule_New(managed, nullptr, [](PyObject* self) {
    delete_managed(static_cast<Managed*>(PyCapsule_GetPointer(self, nullptr)));
  }));
  PyCapsule_SetName(capsule, Managed::kUsedName);
  tensor->storage = Storage::borrow(std::move(owner));
  return usable ? tensor : copied(*tensor);
}

}  // namespace

Ref to_dlpack(const Tensor& tensor, bool versioned) {
  return versioned ? export_as<Versioned>(tensor) : export_as<Plain>(tensor);
}

Tensor from_dlpack(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Versioned::kName)) return import_as<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule, Plain::kName)) return import_as<Plain>(capsule);
  fail(ErrorKind::TypeError, "expected an unused DLPack capsule, not ", Py_TYPE(capsule)->tp_name);
}

}  // namespace proa
