// Where the graph calls Python: gradient hooks, retained gradients and anomaly detection.
// proa/autograd/_hooks.py and _anomaly.py have the other side.
#pragma once

#include "autograd/node.h"

namespace proa {

// The hooks of a leaf, or of all outputs of the node that made `tensor`. Null if there are none.
Ref& hooks_of(const Tensor& tensor);

// Tells one set of hooks from another, and is 0 for none.
int64_t hooks_serial(const Tensor& tensor);

// Lets `hooks` replace any of `grads`.
void run_hooks(const Ref& hooks, std::span<Tensor> grads);

// Makes a backward pass through `tensor` add to its `grad`, though it is no leaf.
void retain_grad(const Tensor& tensor);

// The tensors that retain a gradient and still have `node` as their history.
Tensors retainers_of(const DyGradNode& node);

// What watches for anomalies, on all threads, or null. Setting it gives back the one before.
extern PyObject* anomaly_detector;
Ref exchange_anomaly_detector(Ref detector);

// Notes where in the user's code a new node is being made.
void note_origin(DyGradNode& node);

// `node.backward`, with its results and any error shown to the detector.
void watched_backward(DyGradNode& node, std::span<const Tensor> grads, std::span<const bool> wanted,
                      std::span<Tensor> results);

}  // namespace proa
