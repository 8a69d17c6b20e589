#include "kernels/staging.h"

#include "core/error.h"

namespace proa::kernels {
namespace {

// A broadcast input can have more elements than any memory holds.
size_t bytes_of(const Dims& shape, DType dtype) {
  size_t bytes;
  if (__builtin_mul_overflow(product(shape), itemsize(dtype), &bytes)) {
    fail(ErrorKind::MemoryError, "cannot allocate ", shape, " elements of ", dtype);
  }
  return bytes;
}

}  // namespace

Temporary::Temporary(const Dims& shape, DType dtype)
    : array{nullptr, shape, contiguous_strides(shape), dtype}, memory_(bytes_of(shape, dtype)) {
  array.data = memory_.as<void>();
}

void Staged::convert(Layout layout) {
  // Where the layout is free, a broadcast stays one.
  Array distinct = *array_;
  for (int64_t d = 0; layout == Layout::Any && d < distinct.ndim(); ++d) {
    if (distinct.strides[d] == 0 && distinct.shape[d] > 1) distinct.shape[d] = 1;
  }
  copy_ = std::make_unique<Temporary>(distinct.shape, working_dtype(distinct.dtype));
  Array& converted = copy_->array;
  copy(distinct, converted);
  for (int64_t d = 0; d < distinct.ndim(); ++d) {
    if (distinct.shape[d] != array_->shape[d]) converted.strides[d] = 0;
  }
  converted.shape = array_->shape;
  array_ = &converted;
}

}  // namespace proa::kernels
