#include "autograd/mutation.h"

#include "core/error.h"
#include "generated/ops.h"
#include "kernels/elementwise.h"
#include "ops/support.h"

namespace proa {
namespace {

// Where a view lies in its base's memory.
struct Placement {
  Placement(const Tensor& view, const Tensor& base)
      : shape(view->shape),
        strides(view->strides),
        offset((view->as<char>() - base->as<char>()) / itemsize(view->dtype)),
        base_shape(base->shape),
        base_strides(base->strides),
        base_extent(extent(*base)) {}

  Dims shape, strides;
  int64_t offset;
  Dims base_shape, base_strides;
  int64_t base_extent;
};

// A view of a fresh tensor. Its history is made when it is first asked for.
Tensor window(const Tensor& memory, const Dims& shape, const Dims& strides, int64_t offset) {
  Tensor view = alias(memory, shape, strides, offset);
  mark_view(view, memory);
  view->history_version = memory->storage.version() - 1;
  return view;
}

Tensor zeroed_memory(const Placement& at, DType dtype) {
  return ad::full({at.base_extent}, int64_t{0}, dtype);
}

// The history of a view whose base was written after the view was taken.
class ViewNode final : public DyGradNode {
 public:
  ViewNode(const Tensor& view, const Tensor& base) : at_(view, base) {}
  const char* name() const override { return "view"; }

  void backward(std::span<const Tensor> grads, std::span<const bool>,
                std::span<Tensor> results) override {
    Dims distinct = at_.shape;
    for (int64_t d = 0; d < distinct.size(); ++d) {
      if (at_.strides[d] == 0) distinct[d] = std::min<int64_t>(distinct[d], 1);
    }
    const Tensor memory = zeroed_memory(at_, grads[0]->dtype);
    copy_into(window(memory, distinct, at_.strides, at_.offset),
              ad::sum_to_shape(grads[0], distinct));
    results[0] = window(memory, at_.base_shape, at_.base_strides, 0);
  }

 private:
  Placement at_;
};

// A base after a write through one of its views. Its inputs are the old base and the value.
class WriteNode final : public DyGradNode {
 public:
  WriteNode(const Tensor& view, const Tensor& base) : at_(view, base) {}
  const char* name() const override { return "copy_"; }

  void backward(std::span<const Tensor> grads, std::span<const bool> wanted,
                std::span<Tensor> results) override {
    const Tensor memory = zeroed_memory(at_, grads[0]->dtype);
    const Tensor whole = window(memory, at_.base_shape, at_.base_strides, 0);
    copy_into(whole, grads[0]);
    const Tensor written = window(memory, at_.shape, at_.strides, at_.offset);
    if (wanted[1]) results[1] = ad::clone(written);
    if (!wanted[0]) return;
    copy_into(written, wrap_number(0.0));
    results[0] = whole;
  }

 private:
  Placement at_;
};

// A tensor after a write of all of it. Its inputs are its old self and the value.
class OverwriteNode final : public DyGradNode {
 public:
  const char* name() const override { return "copy_"; }

  void backward(std::span<const Tensor> grads, std::span<const bool> wanted,
                std::span<Tensor> results) override {
    if (wanted[0]) results[0] = ad::zeros(grads[0]->shape, grads[0]->dtype);
    results[1] = grads[0];
  }
};

// Null unless `tensor` is a view; rebinding the base's `data` leaves its views behind.
Tensor base_of(const Tensor& tensor) {
  return tensor->base && tensor->base->storage == tensor->storage ? tensor->base : Tensor();
}

bool is_newer(const Edge& a, const Edge& b) {
  return a.target && b.target &&
         node_of(a.target.get()).sequence > node_of(b.target.get()).sequence;
}

bool same_elements(const Array& a, const Array& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace

void mark_view(const Tensor& view, const Tensor& source) {
  if (view->storage != source->storage) return;
  const Tensor base = base_of(source);
  view->base = base ? base : source;
  view->untracked_view = !grad_enabled || (base && source->untracked_view);
  view->history_version = view->storage.version();
}

void refresh_view(const Tensor& view) {
  const Tensor base = base_of(view);
  if (base && view->untracked_view && is_newer(base->history, view->history)) {
    fail(ErrorKind::RuntimeError, node_of(view->history.target.get()).name(),
         " returned a view of a tensor that has since been modified in place, which would bypass"
         " its backward; return a clone");
  }
  if (base && !view->untracked_view && requires_grad(base)) {
    if (overlaps_itself(*base)) {
      fail(ErrorKind::RuntimeError, "a view was taken of a tensor with strides ", base->strides,
           ", whose elements share memory, and that memory has since been modified in place");
    }
    const NewNode node(new ViewNode(view, base));
    node->add_input(base);
    node->add_output(view);
  }
  view->history_version = view->storage.version();
}

void check_writable(const Tensor& target, bool tracked) {
  const Tensor base = base_of(target);
  if (overlaps_itself(*target) || (tracked && base && overlaps_itself(*base))) {
    fail(ErrorKind::RuntimeError, "several elements of the tensor of shape ", target->shape,
         " share one place in memory, as after expand; clone it before writing to it");
  }
  if (!grad_enabled) return;
  if ((base ? base : target)->wants_grad && !target->untracked_view) {
    fail(ErrorKind::RuntimeError, base ? "a view of a leaf tensor" : "a leaf tensor",
         " that requires grad cannot be modified in place, except under no_grad()");
  }
  if (base && target->untracked_view && (tracked || requires_grad(base))) {
    fail(ErrorKind::RuntimeError,
         target->history.target
             ? "a view that a Function returned cannot be modified in place, which would bypass"
               " its backward; clone it first"
             : "a view that was taken under no_grad() cannot be modified in place outside it");
  }
}

Tensor safe_to_read(const Tensor& input, const Tensor& target) {
  if (!may_overlap(*input, *target) || same_elements(*input, *target)) return input;
  const GradMode untracked(false);
  return ad::clone(input);
}

Tensor safe_to_save(const Tensor& input, const Tensor& target) {
  const bool shared = input->storage == target->storage || may_overlap(*input, *target);
  return shared ? ad::clone(input) : input;
}

Tensor copy_into(const Tensor& target, const Tensor& value) {
  ad::check_expands(value->shape, target->shape);
  const bool tracked = is_float(target->dtype) && needs_node(target, value);
  check_writable(target, tracked);

  const Tensor base = base_of(target);
  const Tensor& whole = base ? base : target;
  // The edges are taken first: the write makes the history of every view of this memory stale.
  const Edge old_edge = tracked ? gradient_edge(whole) : Edge();
  const Edge value_edge = tracked ? gradient_edge(value) : Edge();

  if (!same_elements(*value, *target)) {
    const Tensor source = safe_to_read(value, target);
    if (!lazy::engaged || !lazy::defer({"copy_", {source}, target}, lazy::Launch::InPlace)) {
      const GilRelease unlocked(is_long_kernel(target));
      kernels::copy(*source, *target);
    }
  }
  bump_version(target);

  if (tracked) {
    const NewNode node(base ? static_cast<DyGradNode*>(new WriteNode(target, base))
                            : new OverwriteNode);
    node->edges = {old_edge, value_edge};
    node->add_output(whole);
  }
  return target;
}

}  // namespace proa
