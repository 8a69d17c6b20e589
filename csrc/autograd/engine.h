// Runs the graph backwards. Nothing here recurses, so a graph may be of any depth.
#pragma once

#include "autograd/node.h"

namespace proa {

struct BackwardOptions {
  bool retain_graph;
  bool create_graph;
};

// The gradient of `roots`, weighted by `seeds`, for each input; null for one that is not reached.
Tensors gradients(const Tensors& roots, const Tensors& seeds, const Tensors& inputs,
                  BackwardOptions options);

// Adds the gradients to the `grad` of `inputs`, or of every leaf if there are none. On an error,
// no `grad` has changed but those of leaves with hooks, which are served as early as can be.
void accumulate_gradients(const Tensors& roots, const Tensors& seeds, const Tensors& inputs,
                          BackwardOptions options);

// Has `callback` called when this thread's innermost backward pass has ended. False if none runs.
bool queue_callback(Ref callback);

// The tensors whose gradients that pass computes.
Tensors backward_targets();

// Whether a gradient of `output` would flow through its history to `input`.
bool depends_on(const Tensor& output, const Tensor& input);

// Whether a gradient of `tensors` would reach any leaf but these.
bool has_history_beyond(const Tensors& tensors, const Tensors& leaves);

}  // namespace proa
