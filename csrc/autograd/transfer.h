// Copies between devices, under autograd.
#pragma once

#include "tensor/tensor.h"

namespace proa {

class DyGradNode;

// The tensor itself if it is there already, or else a contiguous copy whose gradient comes back.
Tensor moved(const Tensor& tensor, Device device);

bool is_transfer(const DyGradNode& node);

}  // namespace proa
