#include "autograd/python_node.h"

#include "autograd/node.h"
#include "core/error.h"
#include "python/convert.h"

namespace proa {
namespace {

class PythonNode final : public DyGradNode {
 public:
  PythonNode(std::string name, Ref backward)
      : name_(std::move(name)), backward_(std::move(backward)) {}

  const char* name() const override { return name_.c_str(); }

  int traverse(visitproc visit, void* arg) override {
    Py_VISIT(backward_.get());
    return DyGradNode::traverse(visit, arg);
  }

  void backward(std::span<const Tensor> grads, std::span<const bool> wanted,
                std::span<Tensor> results) override {
    const Ref kept = Ref::take(to_python(saved(0, saved_count())));
    const Ref given = Ref::take(to_python(grads));
    const Ref flags = Ref::take(to_python(Dims(wanted.begin(), wanted.end())));
    const Ref answer = Ref::take(PyObject_CallFunctionObjArgs(backward_.get(), kept.get(),
                                                              given.get(), flags.get(), nullptr));
    const Ref items = Ref::take(PySequence_Tuple(answer.get()));
    if (static_cast<size_t>(PyTuple_GET_SIZE(items.get())) != results.size()) {
      fail(ErrorKind::RuntimeError, name_, " must give ", results.size(), " gradients");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = as_optional_tensor(PyTuple_GET_ITEM(items.get(), i), "a gradient");
    }
  }

 private:
  std::string name_;
  Ref backward_;
};

}  // namespace

void attach_python_node(std::string name, Ref backward, const Tensors& inputs, const Tensors& saved,
                        const Tensors& outputs) {
  const NewNode node(new PythonNode(std::move(name), std::move(backward)));
  for (const Tensor& input : inputs) node->add_input(input);
  for (const Tensor& tensor : saved) node->save(tensor, "input");
  for (const Tensor& output : outputs) node->add_output(output);
}

}  // namespace proa
