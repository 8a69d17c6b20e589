// A convolution or matrix product for inference: its weight is packed ahead of time, and a bias, a
// residual and an activation are applied as the result is stored.
#pragma once

#include <memory>

#include "core/array.h"
#include "kernels/convolution/geometry.h"
#include "kernels/panels/epilogue.h"

namespace proa::kernels {

// For float32 or float64 arrays of fixed shapes, of which none is empty.
class Layer {
 public:
  // The result is contiguous, and the rest may have any strides.
  struct Operands {
    const Array& input;
    const Array& weight;
    const Array* bias;
    const Array* residual;
    const Array& result;
  };

  virtual ~Layer() = default;

  // In elements. It is 0 where the weight is better packed on each run.
  virtual int64_t packed_size() const = 0;
  // Layers of one op and one weight that give the same answer can share what they pack.
  virtual Dims packed_layout() const = 0;
  virtual void pack(const Array& weight, void* packed) const = 0;
  virtual void run(const Operands& operands, const void* packed, Activation activation) const = 0;
};

// These look at shapes and dtypes alone. With `transposed`, a product's weight is (n, k).
std::unique_ptr<Layer> product_layer(const Array& weight, bool transposed);
std::unique_ptr<Layer> convolution_layer(const Array& input, const Array& weight,
                                         const Array& result, const convolution::Window& window,
                                         bool transposed);

}  // namespace proa::kernels
