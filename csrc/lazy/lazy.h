// Lazy tensors, as the rest of the core sees them.
//
// Only kernels wait. Shapes, strides, views, versions and the autograd graph are eager mode's own,
// so they cannot differ from it. Whoever touches a tensor's memory asks here first.
#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

#include "tensor/tensor.h"

namespace proa {
class DyGradNode;
}

namespace proa::lazy {

// Threads whose kernels wait, plus storages that waiting kernels use, plus one once there is a
// device. While it is 0, none of the functions here need be called.
extern int64_t engaged;

// An argument of an op, borrowed for the length of a call.
struct Argument {
  enum class Kind : uint8_t { Tensor, Tensors, Int, Float, Bool, Dims, String, DType, Scalar };

  Argument(const Tensor& value) : kind(Kind::Tensor), value(&value) {}
  Argument(const Tensors& value) : kind(Kind::Tensors), value(&value) {}
  Argument(const int64_t& value) : kind(Kind::Int), value(&value) {}
  Argument(const double& value) : kind(Kind::Float), value(&value) {}
  Argument(const bool& value) : kind(Kind::Bool), value(&value) {}
  Argument(const Dims& value) : kind(Kind::Dims), value(&value) {}
  Argument(const std::string& value) : kind(Kind::String), value(&value) {}
  Argument(const DType& value) : kind(Kind::DType), value(&value) {}
  Argument(const Scalar& value) : kind(Kind::Scalar), value(&value) {}

  template <class T>
  const T& as() const {
    return *static_cast<const T*>(value);
  }

  Kind kind;
  const void* value;
};

struct Results : std::span<const Tensor> {
  Results(const Tensor& result) : span(&result, 1) {}
  template <size_t count>
  Results(const std::array<Tensor, count>& results) : span(results) {}
};

struct Call {
  const char* op;
  std::initializer_list<Argument> arguments;  // in the rule's order
  Results results;
};

enum class Launch : uint8_t {
  Kernel,
  Elementwise,
  InPlace,      // elementwise, or a copy
  Overwriting,  // a kernel whose result is its first argument
  AtOnce        // its caller may catch its error
};

// Records a kernel's launch, and gives true. Or else readies the memory for it to run now.
bool defer(const Call& call, Launch launch = Launch::Kernel, DType promoted = DType::Float32);

// Each computes the tensor's elements, if they are still to come. A write must also leave the old
// ones to the kernels that wait for them. They throw for a tensor on a device.
void before_read(const Tensor& tensor);
void before_write(const Tensor& tensor);

// The same memory, for another library. While that lives, kernels that write to the memory run at
// once, and those that read it take a copy.
Tensor exported(const Tensor& tensor);

// Contiguous copies without history: of the host's tensor on a device, and the other way.
Tensor uploaded(const Tensor& tensor, Device device);
Tensor downloaded(const Tensor& tensor);

// Calls `execute` on a list of `arguments`, with a handle in place of each tensor on `device`. It
// writes to those at `written`, and its list of new handles is returned as tensors.
Ref run_on_device(PyObject* execute, Device device, PyObject* arguments, const Dims& written);

// How a node's outputs were computed. It lives for as long as the node's saved tensors.
struct Recipe;
struct RecipeDeleter {
  void operator()(Recipe* recipe) const;
};
using OwnedRecipe = std::unique_ptr<Recipe, RecipeDeleter>;

// Gives a new node its recipe.
void describe(DyGradNode& node, const Call& call);

struct Step;

// Watches one backward pass. If nothing but ops took part in it, a program gets its results from
// one `grad` op, which the compiler is free to expand forwards.
class BackwardPass {
 public:
  BackwardPass(const Tensors& roots, const Tensors& seeds) {
    if (engaged) begin(roots, seeds);
  }
  BackwardPass(const BackwardPass&) = delete;
  ~BackwardPass() {
    if (step_) leave();
  }

  bool is_lazy() const { return step_ != nullptr; }
  // Of each node that the pass will run.
  void note_node(const DyGradNode& node);
  // Python code sees the gradients on their way, and may change them.
  void note_hook() { is_plain_ = false; }
  // Whether the nodes need not run, since passes like this one have lately been compiled. That
  // saves most of the cost of recording, but then only a program can give the results.
  bool skip(const Tensors& inputs);
  // May replace a result by a copy.
  void note_results(const Tensors& inputs, Tensors& results) {
    if (step_) finish(inputs, results);
  }
  // `is_last` says that the graph is gone, so that what follows belongs to the next step.
  void end(bool is_last) {
    if (step_) close(is_last);
  }

 private:
  void begin(const Tensors& roots, const Tensors& seeds);
  void enter(Device device);
  void finish(const Tensors& inputs, Tensors& results);
  void close(bool is_last);
  void leave();

  Step* step_ = nullptr;  // owned
  Step* outer_ = nullptr;
  bool is_plain_ = true;
  bool opened_scope_ = false;
};

void add_to_module(PyObject* module);

}  // namespace proa::lazy
