#include "autograd/engine.h"

#include <algorithm>
#include <memory_resource>
#include <numeric>
#include <unordered_map>

#include "autograd/observers.h"
#include "autograd/transfer.h"
#include "core/error.h"
#include "generated/ops.h"

namespace proa {
namespace {

constexpr int32_t kNowhere = -1;

// Whether a gradient may be added to in place, or kept as a `grad`, without anyone noticing.
bool is_disposable(const Tensor& grad) {
  return Py_REFCNT(grad.object().get()) == 1 && grad->storage.is_exclusive() &&
         grad->is_contiguous() && !requires_grad(grad);
}

void accumulate(const Tensor& target, Tensor grad) {
  const GilHold alone;  // other threads may be adding to the same gradient
  const DeviceScope scope(target->device);
  Tensor& total = target->grad;
  if (!total) {
    total = is_disposable(grad) ? grad : ad::clone(grad);
  } else if (grad_enabled || requires_grad(total)) {
    total = ad::add(total, grad);
  } else {
    ad::add_(total, grad);
  }
}

void tell_accumulated(const Ref& hooks, const Ref& leaf) {
  Ref::take(PyObject_CallMethod(hooks.get(), "accumulated", "O", leaf.get()));
}

// What is to be called at the end of a backward pass, while that pass runs.
class Callbacks {
 public:
  static inline thread_local Callbacks* innermost = nullptr;

  const Tensors& targets;

  explicit Callbacks(const Tensors& targets)
      : targets(targets), outer_(std::exchange(innermost, this)) {}
  Callbacks(const Callbacks&) = delete;
  ~Callbacks() { innermost = outer_; }

  void add(Ref callback) { queue_.push_back(std::move(callback)); }

  // By index, since one may add another.
  void run() {
    for (size_t i = 0; i < queue_.size(); ++i) Ref::take(PyObject_CallNoArgs(queue_[i].get()));
  }

 private:
  Callbacks* outer_;
  std::vector<Ref> queue_;
};

// One backward pass. Its state lives here, not in the nodes, so passes may nest and share a graph.
class Pass {
 public:
  explicit Pass(const Tensors& roots) : given_roots_(roots) {
    for (const Tensor& root : roots) {
      roots_.push_back(gradient_edge(root));
      find_or_add(roots_.back());
    }
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (!tasks_[i].node) continue;
      for (const Edge& edge : tasks_[i].node->edges) {
        const int32_t next = find_or_add(edge);
        tasks_[i].next.push_back(next);
      }
    }
  }

  bool reaches(const Tensor& input) const {
    return index_.contains(gradient_edge(input).target.get());
  }

  Tensors leaves() const {
    Tensors leaves;
    for (const Task& task : tasks_) {
      if (!task.node && impl_of(task.target.get()).wants_grad) leaves.emplace_back(task.target);
    }
    return leaves;
  }

  // Stand-ins for the copies by which the host's tensors came to the roots' device. Empty unless
  // the graph changes its device nowhere else, and no hook could tell a pass that stops there.
  Tensors arrivals() const {
    const Device device = given_roots_[0]->device;
    const auto is_elsewhere = [&](const auto& tensor) { return tensor->device != device; };
    if (device == kHost || std::ranges::any_of(given_roots_, is_elsewhere)) return {};
    Tensors arrivals;
    for (const Task& task : tasks_) {
      if (task.hooks() || (task.node && task.node->retainers)) return {};
      for (int64_t i = 0; i < task.next.size(); ++i) {
        if (task.next[i] == kNowhere) continue;
        const Device source = tasks_[task.next[i]].device(task.node->edges[i].output);
        const auto is_there = [&](const TensorType& type) { return type.device == source; };
        if (std::ranges::all_of(task.node->outputs, is_there)) continue;
        if (!is_transfer(*task.node) || source != kHost || task.device(0) != device) return {};
        const Tensor& copy = arrivals.emplace_back(new_tensor());
        copy->device = device;
        copy->history = {task.target};
      }
    }
    return arrivals;
  }

  // With `accumulates`, the gradients go to the inputs' `grad` instead of the result.
  Tensors run(const Tensors& seeds, const Tensors& inputs, BackwardOptions options,
              bool accumulates) {
    const GradMode mode(options.create_graph);
    Callbacks callbacks(inputs);
    lazy::BackwardPass lazy_pass(given_roots_, seeds);
    std::vector<std::pair<Tensor, Tensor>> retained;
    Tensors results(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Edge edge = gradient_edge(inputs[i]);
      const auto found = index_.find(edge.target.get());
      if (found != index_.end()) tasks_[found->second].captures.push_back({i, edge.output});
    }
    const std::vector<int32_t> order = mark_needed();
    const Tensors postponed = lazy_pass.is_lazy() ? postpone_watchers() : Tensors();
    const bool is_skipped = lazy::engaged && leave_to_program(lazy_pass, inputs, options, results);
    for (size_t i = 0; !is_skipped && i < seeds.size(); ++i) {
      if (roots_[i].target) deliver(index_.at(roots_[i].target.get()), roots_[i].output, seeds[i]);
    }
    for (auto at = order.rbegin(); at != order.rend(); ++at) {
      Task& task = tasks_[*at];
      if (task.grads.empty() || !task.is_needed()) continue;
      const Ref hooks = task.hooks();
      if (hooks) run_hooks(hooks, task.grads);
      if (task.node && task.node->retainers) collect_retained(task, accumulates, retained);
      for (const auto& [input, output] : task.captures) {
        if (task.node) task.node->check_target(output, task.grads);
        results[input] = task.grads[output];
      }
      if (task.runs) run_node(task, options.retain_graph);
      task.grads.clear();
      if (hooks && accumulates && !task.node) {
        accumulate(Tensor(task.target), std::move(results[task.captures[0].first]));
        tell_accumulated(hooks, task.target);
      }
    }
    lazy_pass.note_results(inputs, results);
    for (auto& [tensor, grad] : retained) accumulate(tensor, std::move(grad));
    for (size_t i = 0; accumulates && i < inputs.size(); ++i) {
      if (results[i]) accumulate(inputs[i], std::move(results[i]));
    }
    lazy_pass.end(!options.retain_graph);
    for (const Tensor& leaf : postponed) {
      if (accumulates && leaf->grad) tell_accumulated(leaf->hooks, leaf.object());
    }
    callbacks.run();
    return results;
  }

 private:
  struct Task {
    Ref target;
    DyGradNode* node;  // null for a leaf
    SmallVector<int32_t, 2> next;
    SmallVector<Tensor, 1> grads;
    SmallVector<std::pair<size_t, uint32_t>, 1> captures;  // (requested input, this task's output)
    bool runs = false;
    bool is_postponed = false;
    uint64_t age = UINT64_MAX;

    bool is_needed() const { return runs || !captures.empty(); }
    Ref hooks() const {
      if (is_postponed) return {};
      return node ? node->hooks : impl_of(target.get()).hooks;
    }
    Device device(uint32_t output) const {
      return node ? node->outputs[output].device : impl_of(target.get()).device;
    }
  };

  // The leaves whose hooks can as well run afterwards, so that a program may do the whole pass.
  Tensors postpone_watchers() {
    Tensors leaves;
    for (Task& task : tasks_) {
      const Ref hooks = task.node || !task.is_needed() ? Ref() : task.hooks();
      task.is_postponed =
          hooks && Ref::take(PyObject_GetAttrString(hooks.get(), "can_wait")).get() == Py_True;
      if (task.is_postponed) leaves.emplace_back(task.target);
    }
    return leaves;
  }

  int32_t find_or_add(const Edge& edge) {
    PyObject* target = edge.target.get();
    if (!target) return kNowhere;
    const auto [entry, added] = index_.try_emplace(target, static_cast<int32_t>(tasks_.size()));
    if (added) tasks_.push_back({edge.target, is_node(target) ? &node_of(target) : nullptr});
    return entry->second;
  }

  // Marks the nodes that lead to a requested input, and gives all tasks, oldest first.
  std::vector<int32_t> mark_needed() {
    std::vector<int32_t> order(tasks_.size());
    std::iota(order.begin(), order.end(), 0);
    for (Task& task : tasks_) {
      if (!task.node) continue;
      task.age = 2 * task.node->sequence;
      // A leaf comes just before its oldest user, so its hooks run as soon as its gradient is
      // whole.
      for (int32_t next : task.next) {
        if (next == kNowhere || tasks_[next].node) continue;
        tasks_[next].age = std::min(tasks_[next].age, task.age - 1);
      }
    }
    std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) {
      return std::pair(tasks_[a].age, a) < std::pair(tasks_[b].age, b);
    });
    for (int32_t i : order) {
      for (int32_t next : tasks_[i].next) tasks_[i].runs |= is_needed(next);
    }
    return order;
  }

  // Shows `lazy_pass` what is about to run. If a program will do all that, gives it results to
  // fill.
  bool leave_to_program(lazy::BackwardPass& lazy_pass, const Tensors& inputs,
                        BackwardOptions options, Tensors& results) {
    for (const Task& task : tasks_) {
      const bool is_seen = task.hooks() || (task.node && task.node->retainers);
      if (task.is_needed() && is_seen) lazy_pass.note_hook();
      if (task.runs) lazy_pass.note_node(*task.node);
    }
    if (anomaly_detector || !lazy_pass.skip(inputs)) return false;
    for (const Task& task : tasks_) {
      for (const auto& [i, _] : task.captures)
        results[i] = empty({inputs[i]->shape, inputs[i]->dtype, inputs[i]->device});
      if (task.runs && !options.retain_graph) task.node->release();
    }
    return true;
  }

  bool is_needed(int32_t task) const { return task != kNowhere && tasks_[task].is_needed(); }

  static void collect_retained(const Task& task, bool accumulates,
                               std::vector<std::pair<Tensor, Tensor>>& retained) {
    for (const Tensor& tensor : retainers_of(*task.node)) {
      const uint32_t output = tensor->history.output;
      const auto is_it = [&](const auto& capture) { return capture.second == output; };
      if (accumulates && std::any_of(task.captures.begin(), task.captures.end(), is_it)) continue;
      if (task.grads[output]) retained.emplace_back(tensor, task.grads[output]);
    }
  }

  void run_node(Task& task, bool retain_graph) {
    if (PyErr_CheckSignals() < 0) throw PythonError();
    const DeviceScope scope(task.node->outputs[0].device);
    SmallVector<bool, 4> wanted;
    for (int32_t next : task.next) wanted.push_back(is_needed(next));
    SmallVector<Tensor, 4> results(wanted.size());
    if (anomaly_detector) {
      watched_backward(*task.node, task.grads, wanted, results);
    } else {
      task.node->backward(task.grads, wanted, results);
    }
    task.grads.clear();
    if (!retain_graph) task.node->release();
    for (int64_t i = 0; i < results.size(); ++i) {
      if (!wanted[i] || !results[i]) continue;
      deliver(task.next[i], task.node->edges[i].output, std::move(results[i]));
    }
  }

  void deliver(int32_t index, uint32_t output, Tensor grad) {
    Task& task = tasks_[index];
    const DeviceScope scope(task.device(output));
    if (task.node) {
      grad = conformed(std::move(grad), task.node->outputs[output]);
    } else {
      grad = conformed(std::move(grad), impl_of(task.target.get()));
    }
    task.grads.resize(task.node ? task.node->outputs.size() : 1);
    Tensor& total = task.grads[output];
    if (!total) {
      total = std::move(grad);
    } else if (!grad_enabled && is_disposable(total)) {
      ad::add_(total, grad);
    } else {
      total = ad::add(total, grad);
    }
  }

  // Undoes the broadcasting and promotion of the forward op.
  template <class Typed>
  static Tensor conformed(Tensor grad, const Typed& type) {
    if (grad->device != type.device) {
      if (grad->ndim() > 0) {
        fail(ErrorKind::RuntimeError, "a gradient on ", device_name(grad->device),
             " was given for a tensor of shape ", type.shape, " on ", device_name(type.device));
      }
      grad = moved(grad, type.device);
    }
    if (grad->shape != type.shape) grad = ad::sum_to_shape(grad, type.shape);
    return grad->dtype == type.dtype ? grad : ad::cast(grad, type.dtype);
  }

  const Tensors given_roots_;
  std::vector<Edge> roots_;
  std::vector<Task> tasks_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<PyObject*, int32_t> index_{&memory_};
};

// The device's part is a pass of its own, so that its program gets it as one `grad` op.
void accumulate_in_two(Pass& pass, const Tensors& seeds, const Tensors& arrivals,
                       BackwardOptions options) {
  Tensors near = arrivals, far, roots, weights;
  for (const Tensor& leaf : pass.leaves()) (leaf->device == kHost ? far : near).push_back(leaf);
  pass.run(seeds, near, options, true);
  for (const Tensor& copy : arrivals) {
    if (!copy->grad) continue;
    weights.push_back(copy->grad);
    roots.emplace_back(alias(copy->grad))->history = copy->history;
  }
  Pass(roots).run(weights, far, options, true);
}

}  // namespace

Tensors gradients(const Tensors& roots, const Tensors& seeds, const Tensors& inputs,
                  BackwardOptions options) {
  return Pass(roots).run(seeds, inputs, options, false);
}

void accumulate_gradients(const Tensors& roots, const Tensors& seeds, const Tensors& inputs,
                          BackwardOptions options) {
  Pass pass(roots);
  if (devices_in_use && inputs.empty() && !roots.empty()) {
    if (const Tensors arrivals = pass.arrivals(); !arrivals.empty()) {
      return accumulate_in_two(pass, seeds, arrivals, options);
    }
  }
  pass.run(seeds, inputs.empty() ? pass.leaves() : inputs, options, true);
}

bool queue_callback(Ref callback) {
  if (Callbacks::innermost) Callbacks::innermost->add(std::move(callback));
  return Callbacks::innermost != nullptr;
}

Tensors backward_targets() {
  return Callbacks::innermost ? Callbacks::innermost->targets : Tensors();
}

bool depends_on(const Tensor& output, const Tensor& input) { return Pass({output}).reaches(input); }

bool has_history_beyond(const Tensors& tensors, const Tensors& leaves) {
  const Pass pass(tensors);
  const auto reached = [&](const Tensor& leaf) { return pass.reaches(leaf); };
  return std::ssize(pass.leaves()) > std::count_if(leaves.begin(), leaves.end(), reached);
}

}  // namespace proa
