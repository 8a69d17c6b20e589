#include "autograd/python_node.h"

#include "autograd/node.h"
#include "core/error.h"
#include "python/convert.h"

namespace proa {
namespace {

class PythonNode final : public DyGradNode {
 public:
  PythonNode(std::string name, Ref callee) : name_(std::move(name)), callee_(std::move(callee)) {}

  const char* name() const override { return name_.c_str(); }

  int traverse(visitproc visit, void* arg) override {
    Py_VISIT(callee_.get());
    return DyGradNode::traverse(visit, arg);
  }

  void backward(std::span<const Tensor> grads, std::span<const bool> wanted,
                std::span<Tensor> results) override {
    const DeviceScope users(kNoDevice);
    const Ref kept = Ref::take(to_python(saved_with_history()));
    const Ref given = Ref::take(to_python(grads));
    const Ref flags = Ref::take(to_python(Dims(wanted.begin(), wanted.end())));
    const Ref answer = Ref::take(PyObject_CallMethod(callee_.get(), "backward", "OOO", kept.get(),
                                                     given.get(), flags.get()));
    const Ref items = Ref::take(PySequence_Tuple(answer.get()));
    if (static_cast<size_t>(PyTuple_GET_SIZE(items.get())) != results.size()) {
      fail(ErrorKind::RuntimeError, name_, " must give ", results.size(), " gradients");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = as_optional_tensor(PyTuple_GET_ITEM(items.get(), i), "a gradient");
    }
  }

  void check_target(uint32_t output, std::span<const Tensor> grads) override {
    const Ref given = Ref::take(to_python(grads));
    Ref::take(PyObject_CallMethod(callee_.get(), "check_target", "IO", output, given.get()));
  }

 private:
  // Python code may turn gradients on, and differentiate what it was given.
  Tensors saved_with_history() const {
    const GradMode tracked(true);
    return saved(0, saved_count());
  }

  std::string name_;
  Ref callee_;
};

}  // namespace

Ref attach_python_node(std::string name, Ref callee, const Tensors& inputs, const Tensors& saved,
                       const Tensors& outputs) {
  const NewNode node(new PythonNode(std::move(name), std::move(callee)));
  for (const Tensor& input : inputs) node->add_input(input);
  for (const Tensor& tensor : saved) node->save(tensor, "input");
  for (const Tensor& output : outputs) node->add_output(output);
  return Ref::borrow(node->object);
}

void save_in_node(PyObject* node, const Tensors& tensors) {
  if (!is_node(node)) fail(ErrorKind::TypeError, "expected a node");
  for (const Tensor& tensor : tensors) {
    if (tensor->history.target.get() == node) {
      node_of(node).save_output(tensor, "output");
    } else {
      node_of(node).save(tensor, "saved");
    }
  }
}

}  // namespace proa
