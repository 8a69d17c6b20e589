// A node whose backward is Python code: how a Function or a compiled call joins the eager graph.
#pragma once

#include <string>

#include "tensor/tensor.h"

namespace proa {

// Makes one node the history of the fresh tensors `outputs`. `callee` has the methods
// backward(saved, grads, wanted), which gives a gradient or None for each input, and check_target.
Ref attach_python_node(std::string name, Ref callee, const Tensors& inputs, const Tensors& saved,
                       const Tensors& outputs);

// Saves more tensors in such a node. Its own outputs may be among them.
void save_in_node(PyObject* node, const Tensors& tensors);

}  // namespace proa
