#include "autograd/transfer.h"

#include "autograd/node.h"

namespace proa {
namespace {

class TransferNode final : public DyGradNode {
 public:
  explicit TransferNode(Device source) : source_(source) {}
  const char* name() const override { return "to"; }

  void backward(std::span<const Tensor> grads, std::span<const bool>,
                std::span<Tensor> results) override {
    results[0] = moved(grads[0], source_);
  }

 private:
  Device source_;
};

}  // namespace

Tensor moved(const Tensor& tensor, Device device) {
  if (tensor->device == device || tensor->weak) return tensor;
  Tensor copy = tensor->device == kHost ? tensor : lazy::downloaded(tensor);
  if (device != kHost) copy = lazy::uploaded(copy, device);
  if (needs_node(tensor)) {
    const NewNode node(new TransferNode(tensor->device));
    node->add_input(tensor);
    node->add_output(copy);
  }
  return copy;
}

bool is_transfer(const DyGradNode& node) { return dynamic_cast<const TransferNode*>(&node); }

}  // namespace proa
