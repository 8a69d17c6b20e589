// Records kernels, the ops behind nodes, and backward passes.
#include <algorithm>

#include "autograd/node.h"
#include "generated/kernels.h"
#include "generated/ops.h"
#include "lazy/run.h"

namespace proa::lazy {
namespace {

// A loop that never reads a value is cut at whichever of these comes first.
constexpr int64_t kMostSteps = 16384;
constexpr size_t kMostBytesKept = size_t{256} << 20;
// On a device, work outside autograd is cut sooner, since every piece is compiled.
constexpr int64_t kMostUntrackedSteps = 1024;
// Beyond this, running a kernel now is cheaper than copying its operand from another library.
constexpr int64_t kLargestCopy = 1 << 20;

thread_local Step* running_pass = nullptr;

template <class Visit>
void for_each_tensor(const Call& call, const Visit& visit) {
  for (const Argument& argument : call.arguments) {
    if (argument.kind == Argument::Kind::Tensor) visit(argument.as<Tensor>());
    if (argument.kind != Argument::Kind::Tensors) continue;
    for (const Tensor& tensor : argument.as<Tensors>()) visit(tensor);
  }
}

Shared<Step> new_step(Step::Kind kind, const Call& call) {
  const Shared step(new Step(kind, call.op));
  for (const Argument& argument : call.arguments) {
    if (argument.kind > Argument::Kind::Tensors) append_parameter(step->parameters, argument);
  }
  return step;
}

bool is_tracked(const Tensor& tensor) {
  return tensor && (tensor->wants_grad || tensor->history.target);
}

bool takes_part_in_autograd(const Call& call) {
  bool tracked = running_pass != nullptr;
  if (grad_enabled) for_each_tensor(call, [&](const Tensor& x) { tracked |= is_tracked(x); });
  return tracked;
}

// Arithmetic on single numbers that are at hand, as on an optimizer's count of steps, is quicker
// done than recorded.
bool is_bookkeeping(const Call& call, Launch launch, DType promoted) {
  bool is = (launch == Launch::Elementwise || launch == Launch::InPlace) && is_float(promoted);
  const auto check = [&](const Tensor& tensor) {
    if (!is || !tensor || tensor->weak) return;
    const Cell* cell = cell_of(tensor);
    is = tensor->storage && tensor->storage.root()->bytes <= sizeof(double) &&
         tensor->numel() == 1 && (!cell || !cell->current || cell->current->data);
  };
  check(call.results[0]);
  for_each_tensor(call, check);
  return is;
}

bool may_wait(const Call& call, Launch launch, DType promoted, bool tracked) {
  if (launch == Launch::AtOnce || (!tracked && is_bookkeeping(call, launch, promoted)))
    return false;
  bool may = std::ranges::all_of(call.results, [&](const Tensor& result) {
    return (!is_in_place(launch) || result->numel() != 0) && !result->storage.is_exposed();
  });
  for_each_tensor(call, [&](const Tensor& tensor) {
    if (!tensor) return;
    may &= tensor->storage && tensor->device == kHost;
    if (may && !tracked && tensor->storage.is_exposed()) {
      may = extent(*tensor) * itemsize(tensor->dtype) <= kLargestCopy;
    }
  });
  return may;
}

// Integers may be indices or divisors, and a kernel's flags may be conditions that it checks.
bool is_fallible(const Step& step) {
  if (step.launch == Launch::Elementwise || step.launch == Launch::InPlace) {
    return !is_float(step.promoted) && step.promoted != DType::Bool;
  }
  return !std::ranges::all_of(step.operands, is_float, &Operand::dtype);
}

void add_made(Step& step, const Tensor& result) {
  Content* content = begin_content(result);
  content->kernel = {&step, static_cast<int32_t>(step.made.size())};
  step.made.push_back(content);
}

void record_kernel(const Call& call, Launch launch, DType promoted, bool tracked) {
  const Shared<Step> step = new_step(Step::Kind::Kernel, call);
  step->promoted = promoted;
  step->tracked = tracked;
  step->launch = launch;
  for_each_tensor(call, [&](const Tensor& x) { step->operands.push_back(operand_of(x)); });
  const bool fallible = is_fallible(*step);
  // A kernel without operands may be given a number that its result cannot hold.
  if (fallible || step->operands.empty() || (launch == Launch::Kernel && may_soon_compile)) {
    step->line = running_pass ? running_pass->line : user_line();
  }
  for (const Tensor& result : call.results) {
    Operand layout = layout_of(result);
    if (step->overwrites() && !covers(layout, result->storage.root()->bytes)) {
      layout.content = content_of(result);
    }
    step->results.push_back(std::move(layout));
    add_made(*step, result);
  }
  Backlog& backlog = backlog_of(call.results[0]->device);
  if (fallible && !running_pass && !step->overwrites()) backlog.fallible.push_back(step->made[0]);
  backlog.is_tracked |= tracked;
  ++backlog.steps;
}

// A long loop is cut at the same place each time, so that its pieces are alike.
bool ends_a_piece(const Backlog& backlog, const char* op) {
  const int64_t most = backlog.is_tracked ? kMostSteps : kMostUntrackedSteps;
  if (backlog.steps < most && bytes_kept < kMostBytesKept) return false;
  static thread_local Site latest = 0;
  const Site site = mixed(user_site(), reinterpret_cast<intptr_t>(op));
  if (site != latest && backlog.steps < 2 * most && bytes_kept < 2 * kMostBytesKept) return false;
  latest = site;
  return true;
}

// A device's kernels do not check that their result can hold a number.
void check_fill(const Call& call) {
  for (const Argument& argument : call.arguments) {
    if (argument.kind != Argument::Kind::Scalar) continue;
    const DType dtype = call.results[0]->dtype;
    int64_t element;
    kernels::full({}, argument.as<Scalar>(), dtype, {&element, {}, {}, dtype});
  }
}

void defer_on(Device device, const Call& call, Launch launch, DType promoted) {
  for_each_tensor(call, [&](const Tensor& x) {
    if (x && !x->weak && x->device != device) refuse_mixing(device, x->device);
  });
  if (is_in_place(launch) && call.results[0]->numel() == 0) return;
  check_fill(call);
  const bool tracked = takes_part_in_autograd(call);
  const Backlog& backlog = backlog_of(device);
  if (!running_pass && ((tracked && backlog.ends_a_backward) || ends_a_piece(backlog, call.op))) {
    flush(device);
  }
  wait_for_turn();
  record_kernel(call, launch, promoted, tracked);
  if (launch == Launch::AtOnce) flush(device, Shared(content_of(call.results[0])));
}

Identity identity_of(const Tensor& tensor) { return {content_of(tensor)->serial, tensor->data}; }

Operand tracked_operand(const Tensor& tensor) {
  Operand operand = operand_of(tensor);
  const Edge edge = tensor ? gradient_edge(tensor) : Edge();
  operand.origin = origin_of(edge);
  if (edge.target && is_node(edge.target.get())) {
    const Recipe* recipe = node_of(edge.target.get()).recipe.get();
    operand.rewritten = !recipe || edge.output >= recipe->outputs.size() ||
                        recipe->outputs[edge.output] != identity_of(tensor);
  }
  return operand;
}

Operand result_operand(const Tensor& tensor, Origin origin) {
  return {.dtype = tensor->dtype, .layout = shared_layout(tensor->shape, {}), .origin = origin};
}

void offer_shortcut(const Tensor& tensor, Step& step) {
  Content& content = *content_of(tensor);
  if (!content.is_pending() || !is_whole(tensor)) return;
  content.shortcut = {&step, static_cast<int32_t>(step.results.size() - 1)};
}

Shared<Step> op_step(const DyGradNode& node, const Call& call) {
  const Shared<Step> step = new_step(Step::Kind::Op, call);
  step->tracked = step->is_complete = true;
  if (may_soon_compile) step->line = user_line();
  for_each_tensor(call, [&](const Tensor& x) { step->operands.push_back(tracked_operand(x)); });
  for (const Tensor& result : call.results) {
    const auto output = static_cast<uint32_t>(step->results.size());
    step->results.push_back(result_operand(result, {2 * node.sequence, output}));
    const auto is_viewed = [&](const Operand& x) { return x.content == content_of(result); };
    if (std::ranges::none_of(step->operands, is_viewed)) offer_shortcut(result, *step);
  }
  return step;
}

template <class Visit>
void for_each_saved(const DyGradNode& node, const Visit& visit) {
  for (int64_t slot = 0; slot < node.saved_count(); ++slot) {
    const Tensor& tensor = node.kept(slot);
    if (tensor && tensor->storage && !tensor->weak) visit(tensor);
  }
}

// A write through `.data` or NumPy passes the engine's own check, and changes eager's gradient.
bool saved_tensors_are_unchanged(const DyGradNode& node) {
  const auto& saved = node.recipe->saved;
  const Recipe::Saved* next = saved.begin();
  bool same = true;
  for_each_saved(node, [&](const Tensor& tensor) {
    same = same && next != saved.end() && next->content == content_of(tensor) &&
           next->data == tensor->data && next->version == tensor->storage.version() &&
           next->required_grad == is_tracked(tensor);
    if (same) ++next;
  });
  return same;
}

bool was_made_by_pass(const Edge& edge) {
  if (!edge.target || !is_node(edge.target.get())) return false;
  return node_of(edge.target.get()).made_by_pass;
}

// A `grad` op computes its forward pass too, which pays only where derivatives are nested.
bool would_repeat_work(const Step& pass) {
  return pass.ran_kernels || (pass.follows_flush && !pass.is_nested && !grad_enabled);
}

}  // namespace

Origin origin_of(const Edge& edge) {
  PyObject* target = edge.target.get();
  if (!target) return {};
  if (is_node(target)) return {2 * node_of(target).sequence, edge.output};
  uint64_t& number = impl_of(target).leaf_number;
  if (number == 0) number = 2 * next_serial() + 1;
  return {number};
}

bool is_plain(const DyGradNode& node) {
  return node.recipe && node.recipe->step->is_complete && saved_tensors_are_unchanged(node);
}

bool is_in_pass() { return running_pass != nullptr; }

bool defer(const Call& call, Launch launch, DType promoted) {
  if (const Device device = call.results[0]->device; device != kHost) {
    defer_on(device, call, launch, promoted);
    return true;
  }
  if (active_programs()) {
    const bool tracked = takes_part_in_autograd(call);
    if (may_wait(call, launch, promoted, tracked)) {
      const Backlog& backlog = backlog_of(kHost);
      const bool is_due = backlog.steps >= kMostSteps || bytes_kept >= kMostBytesKept ||
                          (tracked && backlog.ends_a_backward);
      if (is_due && !running_pass) flush(kHost);
      wait_for_turn();
      record_kernel(call, launch, promoted, tracked);
      return true;
    }
  }
  for_each_tensor(call, before_read);
  if (running_pass && running_pass->device == kHost) running_pass->ran_kernels = true;
  if (is_in_place(launch)) before_write(call.results[0]);
  return false;
}

void before_read(const Tensor& tensor) {
  if (!cell_of(tensor)) return;
  if (tensor->device != kHost) refuse_mixing(kHost, tensor->device);
  wait_for_turn();
  Cell* cell = cell_of(tensor);
  if (const Shared<Content> content = cell ? cell->current : nullptr; content && !content->data) {
    if (content->is_pending()) compute(*content);
    if (content->error) throw Error(*content->error);
    return before_read(tensor);  // another thread may have written to it since
  }
  if (cell && cell->current) send_home(*cell->current);
  const bool is_idle = cell && (!cell->current || cell->current->references == 1);
  if (is_idle && !active_programs() && cell->copies.empty()) forget(*cell);
}

void before_write(const Tensor& tensor) {
  before_read(tensor);
  if (Cell* cell = cell_of(tensor)) forget(*cell);
}

Tensor exported(const Tensor& tensor) {
  if (engaged && !tensor->storage.is_exposed()) before_write(tensor);
  Tensor shared = alias(tensor);
  shared->storage = tensor->storage.exposed();
  return shared;
}

void describe(DyGradNode& node, const Call& call) {
  const Device device = call.results[0]->device;
  if (!programs_for(device)) return;
  node.made_by_pass = running_pass != nullptr;
  if (node.has_packed()) return;
  wait_for_turn();
  OwnedRecipe recipe(new Recipe);
  recipe->step = running_pass ? Shared(running_pass) : op_step(node, call);
  if (device == kHost) recipe->programs = Ref::borrow(active_programs());
  for_each_saved(node, [&](const Tensor& tensor) {
    recipe->saved.push_back(
        {content_of(tensor), tensor->data, tensor->storage.version(), is_tracked(tensor)});
    ++recipe->saved.back().content->saves;
    ++live_saves;
  });
  for (const Tensor& result : call.results) recipe->outputs.push_back(identity_of(result));
  node.recipe = std::move(recipe);
  if (!running_pass && call.results[0]->numel() == 1) note_scalar(call.results[0]);
}

void BackwardPass::begin(const Tensors& roots, const Tensors& seeds) {
  if (roots.empty() || !programs_for(roots[0]->device)) return;
  wait_for_turn();
  enter(roots[0]->device);
  is_plain_ = outer_ == nullptr;
  for (const Tensors* tensors : {&roots, &seeds}) {
    for (const Tensor& tensor : *tensors) {
      is_plain_ = is_plain_ && tensor->device == step_->device;
      if (is_plain_) step_->operands.push_back(tracked_operand(tensor));
    }
  }
}

void BackwardPass::enter(Device device) {
  step_ = new Step(Step::Kind::Pass, "grad");
  step_->references = 1;
  step_->device = device;
  step_->tracked = true;
  step_->line = user_line();
  outer_ = std::exchange(running_pass, step_);
}

void BackwardPass::note_node(const DyGradNode& node) {
  const Recipe* recipe = node.recipe.get();
  if (!step_) {
    // What a lazy forward pass saved was never computed, so its backward pass is lazy too.
    if (!recipe || !recipe->programs || active_programs()) return;
    exchange_programs(recipe->programs);
    opened_scope_ = true;
    is_plain_ = false;
    enter(kHost);
  }
  wait_for_turn();
  step_->is_nested |= node.made_by_pass;
  for (int64_t i = 0; recipe && i < recipe->saved.size(); ++i) {
    if (!recipe->saved[i].content->wanted_at) continue;
    step_->follows_flush = true;
    note_needed(*recipe->saved[i].content);
  }
  is_plain_ = is_plain_ && is_plain(node);
  if (!is_plain_) return;
  step_->likeness = mixed(step_->likeness, reinterpret_cast<intptr_t>(node.name()) + step_->device);
  for (int64_t size : node.outputs[0].shape) step_->likeness = mixed(step_->likeness, size);
  if (step_->uses.empty() || step_->uses.back() != recipe->step)
    step_->uses.push_back(recipe->step);
}

bool BackwardPass::skip(const Tensors& inputs) {
  // Nodes always give a gradient to a leaf, but not to each output of another node.
  const auto is_leaf = [](const Tensor& input) { return !input->history.target; };
  if (!step_ || !is_plain_ || grad_enabled || !std::ranges::all_of(inputs, is_leaf)) return false;
  if (would_repeat_work(*step_) || !is_usually_compiled(*step_)) return false;
  step_->programs = Ref::borrow(programs_for(step_->device));
  return true;
}

void BackwardPass::finish(const Tensors& inputs, Tensors& results) {
  // One result of a pass may come from another, which a `grad` op's results never do.
  const auto is_gradient = [](const Tensor& x) { return was_made_by_pass(gradient_edge(x)); };
  if (!is_plain_ || std::ranges::any_of(inputs, is_gradient)) return step_->uses.clear();
  if (use_foreseen(*step_, inputs, results)) return;
  if (would_repeat_work(*step_)) return step_->uses.clear();
  const DeviceScope scope(step_->device);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& result = results[i];
    if (!result) continue;
    if (step_->programs) add_made(*step_, result);
    const bool is_fresh = content_of(result)->serial > step_->serial;
    if (is_fresh && !is_whole(result)) result = ad::clone(result);
    const Edge edge = gradient_edge(result);
    const Recipe* recipe =
        was_made_by_pass(edge) ? node_of(edge.target.get()).recipe.get() : nullptr;
    const bool is_own = recipe && recipe->step == step_;
    step_->targets.push_back(origin_of(gradient_edge(inputs[i])));
    step_->results.push_back(result_operand(result, is_own ? origin_of(edge) : Origin()));
    if (is_fresh) offer_shortcut(result, *step_);
  }
  step_->is_complete = true;
  running_pass = outer_;
}

void BackwardPass::close(bool is_last) {
  running_pass = outer_;
  step_->keeps_graph = !is_last;
  backlog_of(step_->device).ends_a_backward |= is_last && !outer_;
  if (opened_scope_) flush(kHost);
}

void BackwardPass::leave() {
  running_pass = outer_;
  if (opened_scope_) exchange_programs(Ref());
  if (--step_->references == 0) destroy(step_);
}

}  // namespace proa::lazy
