// Where a read was followed by a backward pass last time, the read computes the gradients too.
// Otherwise `loss.item()` before `loss.backward()` would cost a second forward pass. Where the
// gradients cannot be had yet, it stores what the nodes saved.
#include <algorithm>
#include <cstring>
#include <set>
#include <unordered_set>

#include "autograd/engine.h"
#include "autograd/observers.h"
#include "generated/ops.h"
#include "lazy/run.h"

namespace proa::lazy {
namespace {

constexpr size_t kMostSites = 256;

void remember(std::set<Site>& sites, Site site) {
  if (sites.size() == kMostSites) sites.clear();
  sites.insert(site);
}

struct Guess {
  Site site = 0;
  Origin root;
  bool came_true = false;
  std::vector<Origin> leaves;
  Tensors gradients;  // empty unless they were computed ahead
};

struct Memory {
  Ref latest_loss;  // a weak reference
  std::set<Site> followed_by_backward, storing;
  Guess guess;
};
Memory& memory = *new Memory;

// Empty unless running the graph has no effect that anyone could see.
Tensors leaves_of_plain_graph(const Tensor& root) {
  Tensors leaves;
  std::vector<PyObject*> found{root->history.target.get()};
  std::unordered_set<PyObject*> seen;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!is_node(found[i])) {
      if (impl_of(found[i]).hooks) return {};
      if (impl_of(found[i]).wants_grad) leaves.emplace_back(Ref::borrow(found[i]));
      continue;
    }
    const DyGradNode& node = node_of(found[i]);
    if (!is_plain(node) || node.hooks || node.retainers) return {};
    for (const Edge& edge : node.edges) {
      if (edge.target && seen.insert(edge.target.get()).second) found.push_back(edge.target.get());
    }
  }
  return leaves;
}

bool is_one(const Operand& seed) {
  const Step* step = seed.content ? seed.content->kernel.step : nullptr;
  if (!step || seed.origin.number != 0 || std::strcmp(step->op, "full") != 0) return false;
  const int64_t at = scalar_position(step->parameters);
  return step->parameters[at] == 1 && step->parameters[at - 1] == int64_t(DType::Int64);
}

}  // namespace

// By line, since CPython moves a call to another instruction when it specialises hot code.
Site user_site() {
  const Line line = user_line();
  auto* code = reinterpret_cast<PyCodeObject*>(line.code.get());
  return mixed(mixed(1, reinterpret_cast<intptr_t>(code)),
               code ? PyCode_Addr2Line(code, line.instruction) : 0);
}

void note_scalar(const Tensor& tensor) {
  memory.latest_loss = Ref::take(PyWeakref_NewRef(tensor.object().get(), nullptr));
}

void foresee_backward(Device device) {
  const Ref latest = std::move(memory.latest_loss);
  const Ref object = latest ? Ref::take(PyObject_CallNoArgs(latest.get())) : Ref();
  if (!object || object.get() == Py_None || anomaly_detector) return;
  const Tensor loss(object);
  if (loss->device != device) return;
  if (!loss->history.target || !node_of(loss->history.target.get()).recipe) return;

  const Site site = user_site();
  if (!memory.guess.came_true) memory.followed_by_backward.erase(memory.guess.site);
  memory.guess = {};
  Guess guess{site, origin_of(loss->history)};
  const Tensors leaves = leaves_of_plain_graph(loss);
  for (const Tensor& leaf : leaves) guess.leaves.push_back(origin_of({leaf.object()}));
  if (!leaves.empty() && memory.followed_by_backward.contains(site)) {
    const DeviceScope scope(device);
    const Tensor seed = ad::full(loss->shape, int64_t{1}, loss->dtype);
    try {
      guess.gradients = gradients({loss}, {seed}, leaves, {.retain_graph = true});
    } catch (const Error&) {
      return;  // the real pass will raise it, if there is one
    }
  }
  memory.guess = std::move(guess);
}

void add_saved(Contents& targets) {
  if (live_saves == 0) return;
  // Gradients that were foreseen need nothing stored, and nested ones are better computed anew.
  if (std::ranges::any_of(steps_for(targets, Route::Shortcuts), &Step::keeps_graph)) return;
  const Site site = user_site();
  const bool stores = memory.storing.contains(site);
  for (const Step* step : steps_for(targets, Route::Kernels)) {
    for (Content* content : step->made) {
      if (!content || content->saves == 0) continue;
      content->wanted_at = site;
      if (stores) targets.push_back(content);
    }
  }
}

void note_needed(const Content& saved) { remember(memory.storing, saved.wanted_at); }

bool use_foreseen(const Step& pass, const Tensors& inputs, Tensors& results) {
  Guess& guess = memory.guess;
  if (pass.operands.size() != 2 || pass.operands[0].origin != guess.root) return false;
  if (grad_enabled || !is_one(pass.operands[1]) || inputs.size() != guess.leaves.size()) {
    return false;
  }
  std::vector<size_t> positions;
  for (const Tensor& input : inputs) {
    const auto found = std::ranges::find(guess.leaves, origin_of(gradient_edge(input)));
    if (found == guess.leaves.end()) return false;
    positions.push_back(found - guess.leaves.begin());
  }
  guess.came_true = true;
  remember(memory.followed_by_backward, guess.site);
  const Tensors foreseen = std::exchange(guess.gradients, {});
  if (foreseen.empty()) return false;
  for (size_t i = 0; i < inputs.size(); ++i) results[i] = foreseen[positions[i]];
  return true;
}

}  // namespace proa::lazy
