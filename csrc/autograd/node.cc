#include "autograd/node.h"

#include <algorithm>
#include <memory>

#include "autograd/observers.h"
#include "core/error.h"
#include "generated/ops.h"
#include "python/convert.h"

namespace proa {

PyTypeObject* node_type = nullptr;

namespace {

uint64_t last_sequence = 0;

// Not a Ref: a thread's variables are destroyed without the GIL.
thread_local PyObject* packer = nullptr;
int64_t packer_count = 0;  // on all threads, which is cheaper to read

bool is_packed(const Tensor& tensor) { return packer_count != 0 && packer && !tensor->weak; }

// Stands between a leaf and a tensor that was unpacked in its place.
class UnpackNode final : public DyGradNode {
 public:
  const char* name() const override { return "unpack"; }

  void backward(std::span<const Tensor> grads, std::span<const bool>,
                std::span<Tensor> results) override {
    results[0] = grads[0];
  }
};

// Freeing a node frees its inputs' nodes. A queue keeps a long chain off the stack.
void free_node(DyGradNode* node) {
  static thread_local std::vector<DyGradNode*>* queue = nullptr;
  if (queue) return queue->push_back(node);
  std::vector<DyGradNode*> waiting;
  queue = &waiting;
  delete node;
  while (!waiting.empty()) {
    DyGradNode* next = waiting.back();
    waiting.pop_back();
    delete next;
  }
  queue = nullptr;
}

void node_dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  DyGradNode* node = &node_of(self);
  PyObject_GC_Del(self);
  Py_DECREF(node_type);
  free_node(node);
}

int node_traverse(PyObject* self, visitproc visit, void* arg) {
  return node_of(self).traverse(visit, arg);
}

PyObject* node_name(PyObject* self, PyObject*) {
  return PyUnicode_FromString(node_of(self).name());
}

PyObject* node_repr(PyObject* self) {
  return PyUnicode_FromFormat("<DyGradNode of %s>", node_of(self).name());
}

}  // namespace

Ref exchange_packer(Ref next) {
  packer_count += static_cast<bool>(next) - (packer != nullptr);
  PyObject* before = std::exchange(packer, next.release());
  return before ? Ref::take(before) : Ref();
}

PyTypeObject* create_node_type() {
  static PyMethodDef methods[] = {{"name", node_name, METH_NOARGS, "The op's name."}, {}};
  static PyType_Slot slots[] = {
      {Py_tp_dealloc, reinterpret_cast<void*>(node_dealloc)},
      {Py_tp_traverse, reinterpret_cast<void*>(node_traverse)},
      {Py_tp_repr, reinterpret_cast<void*>(node_repr)},
      {Py_tp_methods, methods},
      {},
  };
  static PyType_Spec spec = {
      "proa._C.DyGradNode", sizeof(NodeObject), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return node_type = reinterpret_cast<PyTypeObject*>(Ref::take(PyType_FromSpec(&spec)).release());
}

NewNode::NewNode(DyGradNode* node) {
  std::unique_ptr<DyGradNode> owned(node);
  NodeObject* object = PyObject_GC_New(NodeObject, node_type);
  if (!object) throw PythonError();
  object->node = owned.release();
  node->object = &object->ob_base;
  object_ = Ref::take(node->object);
  PyObject_GC_Track(object);
  if (anomaly_detector) note_origin(*node);
}

int DyGradNode::traverse(visitproc visit, void* arg) {
  for (const Edge& edge : edges) Py_VISIT(edge.target.get());
  for (const Saved& saved : saved_) Py_VISIT(saved.tensor.object().get());
  for (const Packed& packed : packed_) {
    Py_VISIT(packed.unpack.get());
    Py_VISIT(packed.history.target.get());
  }
  for (const Ref* held : {&hooks, &retainers, &origin}) Py_VISIT(held->get());
  return 0;
}

void DyGradNode::add_input(const Tensor& input) {
  edges.push_back(input ? gradient_edge(input) : Edge());
}

void DyGradNode::add_output(const Tensor& output) {
  // Numbered only now: taking an input's edge may have made a node for a stale view.
  if (outputs.empty()) sequence = ++last_sequence;
  if (is_float(output->dtype)) {
    output->history = {Ref::borrow(object), static_cast<uint32_t>(outputs.size())};
    output->history_version = output->storage.version();
    if (output->retains_grad) retain_grad(output);
  }
  outputs.push_back({output->shape, output->dtype, output->device});
}

void DyGradNode::save(const Tensor& input, const char* name) {
  if (!input) return skip();
  if (is_packed(input)) return pack(input, name, gradient_edge(input), false);
  saved_.push_back({input, name, input->storage.version(), 0, Kept::Input});
}

void DyGradNode::save_output(const Tensor& output, const char* name) {
  if (!output->history.target) return save(output, name);
  // An alias without history: the output itself would own this node, and so itself.
  const auto index = static_cast<uint16_t>(output->history.output);
  if (is_packed(output)) return pack(alias(output), name, {Ref(), index}, true);
  saved_.push_back({alias(output), name, output->storage.version(), index, Kept::Output});
}

void DyGradNode::pack(const Tensor& tensor, const char* name, Edge history, bool is_output) {
  const Ref callee = Ref::borrow(packer);
  const GradMode untracked(false);
  const DeviceScope users(kNoDevice);
  Ref unpack = Ref::take(PyObject_CallOneArg(callee.get(), tensor.object().get()));
  packed_.resize(saved_.size());
  packed_.push_back({std::move(unpack), std::move(history), is_output});
  saved_.push_back({shape_of(tensor), name, 0, 0, Kept::Packed});
}

Tensor DyGradNode::unpacked(int64_t slot) const {
  // Copies, since Python code may release this node.
  const Packed packed = packed_[slot];
  const Saved saved = saved_[slot];
  const DeviceScope users(kNoDevice);
  const Ref answer = Ref::take(PyObject_CallNoArgs(packed.unpack.get()));
  const Tensor tensor = alias(as_tensor(answer.get(), "an unpacked tensor"));
  if (tensor->shape != saved.tensor->shape || tensor->dtype != saved.tensor->dtype) {
    fail(ErrorKind::RuntimeError, name(), " saved a ", saved.tensor->dtype, " tensor of shape ",
         saved.tensor->shape, ", which was unpacked as ", tensor->dtype, " of shape ",
         tensor->shape);
  }
  if (tensor->device != saved.tensor->device) refuse_mixing(saved.tensor->device, tensor->device);
  if (!grad_enabled) return tensor;
  if (packed.is_output) {
    tensor->history = {Ref::borrow(object), packed.history.output};
  } else if (!packed.history.target || is_node(packed.history.target.get())) {
    tensor->history = packed.history;
  } else {
    const NewNode node(new UnpackNode);
    node->edges = {packed.history};
    node->add_output(tensor);
  }
  return tensor;
}

void DyGradNode::save_shape(const Tensor& tensor) {
  saved_.push_back({tensor ? shape_of(tensor) : Tensor(), "", 0, 0, Kept::Shape});
}

Tensor DyGradNode::saved(int64_t slot) const {
  const Saved& saved = saved_[slot];
  if (saved.kept == Kept::Shape) return saved.tensor;
  if (saved.kept == Kept::Packed) return unpacked(slot);
  if (saved.kept == Kept::Released) {
    fail(ErrorKind::RuntimeError, "the graph through ", name(),
         " was freed by an earlier backward pass, so it cannot be differentiated a second time;"
         " pass retain_graph=True to the earlier one");
  }
  if (saved.tensor->storage.version() != saved.version) {
    fail(ErrorKind::RuntimeError, "the gradient of ", name(), " needs its tensor `", saved.name,
         "` of shape ", saved.tensor->shape,
         ", which was modified in place after it was saved; change a clone instead");
  }
  if (saved.kept == Kept::Input || !grad_enabled) return saved.tensor;
  Tensor output = alias(saved.tensor);
  output->history = {Ref::borrow(object), saved.output};
  return output;
}

Tensors DyGradNode::saved(int64_t first, int64_t count) const {
  Tensors tensors;
  for (int64_t i = 0; i < count; ++i) tensors.push_back(saved(first + i));
  return tensors;
}

void DyGradNode::release() {
  recipe.reset();
  for (Saved& saved : saved_) {
    if (saved.kept == Kept::Shape) continue;
    saved.kept = Kept::Released;
    saved.tensor = Tensor();
  }
  if (!packed_.empty()) std::exchange(packed_, {});
}

Tensor DyGradNode::grad_or_zeros(std::span<const Tensor> grads, int64_t output) const {
  return grads[output] ? grads[output] : ad::zeros(outputs[output].shape, outputs[output].dtype);
}

Edge gradient_edge(const Tensor& tensor) {
  if (!requires_grad(tensor)) return {};
  return tensor->history.target ? tensor->history : Edge{tensor.object()};
}

bool any_requires_grad(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), requires_grad);
}

}  // namespace proa
