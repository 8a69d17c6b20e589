// A node whose backward is Python code: how a compiled call joins the eager graph.
#pragma once

#include <string>

#include "tensor/tensor.h"

namespace proa {

// Makes one node the history of the fresh tensors `outputs`. `callee` has the methods
// backward(saved, grads, wanted), which gives a gradient or None for each input, and check_target.
void attach_python_node(std::string name, Ref callee, const Tensors& inputs, const Tensors& saved,
                        const Tensors& outputs);

}  // namespace proa
