// Brings inputs into the type and layout that a kernel is written for, and results back, so that
// kernels exist for float, double and int64_t alone.
#pragma once

#include <memory>

#include "core/allocator.h"
#include "core/array.h"
#include "kernels/copy.h"

namespace proa::kernels {

constexpr DType working_dtype(DType dtype) {
  return is_float(dtype) ? compute_dtype(dtype) : DType::Int64;
}

// An uninitialised contiguous array that owns its memory.
class Temporary {
 public:
  Temporary(const Dims& shape, DType dtype);
  Array array;

 private:
  Scratch memory_;
};

// An input in its working dtype: itself where it already fits, and otherwise a copy.
class Staged {
 public:
  enum class Layout { Any, Dense };

  Staged(const Array* input, Layout layout) : array_(input) {
    if (!input) return;
    const bool fits = input->dtype == working_dtype(input->dtype) &&
                      (layout == Layout::Any || input->is_contiguous());
    if (!fits) convert(layout);
  }

  const Array& operator*() const { return *array_; }
  const Array* operator->() const { return array_; }
  const Array* get() const { return array_; }

  // Null for an absent input.
  template <class T>
  const T* as() const {
    return array_ ? array_->as<T>() : nullptr;
  }

 private:
  void convert(Layout layout);

  const Array* array_;
  std::unique_ptr<Temporary> copy_;
};

// `input` must outlive what these return. `dense` also makes it contiguous.
inline Staged widened(const Array* input) { return {input, Staged::Layout::Any}; }
inline Staged widened(const Array& input) { return widened(&input); }
inline Staged dense(const Array* input) { return {input, Staged::Layout::Dense}; }
inline Staged dense(const Array& input) { return dense(&input); }

// Where a kernel writes a contiguous result in its working dtype.
class StagedResult {
 public:
  explicit StagedResult(const Array& result) : result_(result) {
    const DType dtype = working_dtype(result.dtype);
    if (dtype != result.dtype) wide_ = std::make_unique<Temporary>(result.shape, dtype);
  }

  const Array& operator*() const { return wide_ ? wide_->array : result_; }
  void write_back() const {
    if (wide_ && result_.numel()) copy(wide_->array, result_);
  }

 private:
  const Array& result_;
  std::unique_ptr<Temporary> wide_;
};

// Calls `body`, written as [&]<class T>(T* out) {...}, to fill a float result, unless it is empty.
template <class Body>
void compute_floats(const Array& result, const Body& body) {
  if (result.numel() == 0) return;
  const StagedResult out(result);
  if (result.dtype == DType::Float64) {
    body((*out).as<double>());
  } else {
    body((*out).as<float>());
  }
  out.write_back();
}

// For several results: `body` gets a pointer to each in the working type of `dtype`, and null for
// one that is empty. It is called even if all are.
template <class Body, class... Results>
void compute_together(DType dtype, const Body& body, const Results&... results) {
  const auto run = [&](const auto&... outs) {
    if (dtype == DType::Float64) {
      body(((*outs).numel() ? (*outs).template as<double>() : nullptr)...);
    } else {
      body(((*outs).numel() ? (*outs).template as<float>() : nullptr)...);
    }
    (outs.write_back(), ...);
  };
  run(StagedResult(results)...);
}

// Like `compute_floats`, for a result of any dtype.
template <class Body>
void compute(const Array& result, const Body& body) {
  if (is_float(result.dtype)) return compute_floats(result, body);
  if (result.numel() == 0) return;
  const StagedResult out(result);
  body((*out).as<int64_t>());
  out.write_back();
}

// The `count` places along `dim` from `start` on.
inline Array narrowed(Array array, int64_t dim, int64_t start, int64_t count) {
  array.data = array.as<char>() + start * array.strides[dim] * itemsize(array.dtype);
  array.shape[dim] = count;
  return array;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace proa::kernels
