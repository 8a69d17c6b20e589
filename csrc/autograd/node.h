// The nodes of the eager graph. Each rule with a `backward` has a generated subclass.
#pragma once

#include <span>

#include "lazy/lazy.h"
#include "tensor/tensor.h"

namespace proa {

inline thread_local bool grad_enabled = true;

class GradMode {
 public:
  explicit GradMode(bool enabled) : before_(std::exchange(grad_enabled, enabled)) {}
  GradMode(const GradMode&) = delete;
  ~GradMode() { grad_enabled = before_; }

 private:
  bool before_;
};

// Sets this thread's packer, or none, and gives back the one before. A node hands it each tensor to
// save, and keeps in its place the function that it returns.
Ref exchange_packer(Ref packer);

class DyGradNode {
 public:
  virtual ~DyGradNode() = default;

  virtual const char* name() const = 0;
  // Fills results[i] for each wanted input. A result may still be broadcast and promoted; an
  // output that no gradient reached has a null in `grads`.
  virtual void backward(std::span<const Tensor> grads, std::span<const bool> wanted,
                        std::span<Tensor> results) = 0;
  // Throws where a gradient by `output` would miss what passes through it inside this node.
  virtual void check_target(uint32_t /*output*/, std::span<const Tensor> /*grads*/) {}
  // Shows the garbage collector every Python object that the node holds.
  virtual int traverse(visitproc visit, void* arg);

  // Adds an edge, which is empty unless `input` requires grad.
  void add_input(const Tensor& input);
  // Makes this node the history of `output`.
  void add_output(const Tensor& output);

  // Each takes the next slot.
  void save(const Tensor& input, const char* name);
  void save_output(const Tensor& output, const char* name);
  void save_shape(const Tensor& tensor);
  void skip() { save_shape(Tensor()); }

  Tensor saved(int64_t slot) const;
  Tensors saved(int64_t first, int64_t count) const;
  int64_t saved_count() const { return saved_.size(); }
  // What a slot holds, unchecked. It has no storage if only a shape was kept.
  const Tensor& kept(int64_t slot) const { return saved_[slot].tensor; }
  bool has_packed() const { return !packed_.empty(); }
  // Frees the saved elements, after a backward pass that does not retain the graph.
  void release();

  bool reaches(int64_t input) const { return static_cast<bool>(edges[input].target); }
  Tensor grad_or_zeros(std::span<const Tensor> grads, int64_t output) const;

  SmallVector<Edge, 2> edges;
  SmallVector<TensorType, 1> outputs;
  // Edges lead only to older nodes, so descending sequence is an order to run them in.
  uint64_t sequence = 0;
  PyObject* object = nullptr;    // the Python object that owns this node
  Ref hooks, retainers, origin;  // mostly null; see observers.h
  lazy::OwnedRecipe recipe;      // only of a node that was made lazily, as is the flag
  bool made_by_pass = false;

 private:
  enum class Kept : uint8_t { Input, Output, Shape, Packed, Released };
  struct Saved {
    Tensor tensor;
    const char* name;
    uint32_t version;
    uint16_t output;
    Kept kept;
  };
  struct Packed {
    Ref unpack;
    Edge history;  // empty for an output, whose history is this node
    bool is_output;
  };

  void pack(const Tensor& tensor, const char* name, Edge history, bool is_output);
  Tensor unpacked(int64_t slot) const;

  SmallVector<Saved, 2> saved_;
  std::vector<Packed> packed_;  // by slot, where a packer was set
};

struct NodeObject {
  PyObject ob_base;
  DyGradNode* node;
};

extern PyTypeObject* node_type;
PyTypeObject* create_node_type();

inline bool is_node(PyObject* target) { return Py_IS_TYPE(target, node_type); }
inline DyGradNode& node_of(PyObject* target) {
  return *reinterpret_cast<NodeObject*>(target)->node;
}

// Owns a new node until its outputs do.
class NewNode {
 public:
  explicit NewNode(DyGradNode* node);
  DyGradNode& operator*() const { return node_of(object_.get()); }
  DyGradNode* operator->() const { return &**this; }

 private:
  Ref object_;
};

// Rebuilds a view's history from its base's, after the base was written in place.
void refresh_view(const Tensor& view);

inline bool requires_grad(const Tensor& tensor) {
  if (tensor->base && tensor->history_version != tensor->storage.version()) refresh_view(tensor);
  return tensor->wants_grad || tensor->history.target;
}

// Empty where the tensor does not require grad.
Edge gradient_edge(const Tensor& tensor);

inline bool any_requires_grad(const Tensor& tensor) { return tensor && requires_grad(tensor); }
bool any_requires_grad(const Tensors& tensors);

template <class... Inputs>
bool needs_node(const Inputs&... inputs) {
  return (any_requires_grad(inputs) || ...) && grad_enabled;
}

}  // namespace proa
