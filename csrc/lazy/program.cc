// Finds the program for some steps, and runs it.
#include <algorithm>
#include <unordered_map>

#include "generated/ops.h"
#include "lazy/encoder.h"
#include "lazy/interrupts.h"

namespace proa::lazy {
namespace {

constexpr size_t kFewestSteps = 3;  // that a program can improve on

// By a pass's likeness: its compiled runs, less a penalty each time that skipping it has forced a
// compilation. A wrong entry costs only time.
constexpr int64_t kTrusted = 2, kPenalty = 200;
constexpr size_t kMostLikenesses = 1024;
auto& trust = *new std::unordered_map<uint64_t, int64_t>;

// It borrows the memory under a storage of its own: the real one may show a later content.
Tensor tensor_for(const Input& input) {
  Tensor tensor = new_tensor();
  tensor->storage = Storage::borrow(Ref());
  char* data = input.content->data + input.offset * itemsize(input.dtype);
  static_cast<Array&>(*tensor) = {data, input.shape, input.strides, input.dtype};
  return tensor;
}

Ref number_tuple(const std::vector<std::pair<DType, int64_t>>& numbers) {
  Ref tuple = Ref::take(PyTuple_New(numbers.size()));
  for (size_t i = 0; i < numbers.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, number_object(numbers[i].first, numbers[i].second).release());
  }
  return tuple;
}

using Key = Encoder<KeyWriter>;

// Gives the memory that the program writes over, for each output. What that holds is copied first
// if anything but the program's own steps needs it.
std::vector<Storage> clear_targets(const Key& key, const Contents& wanted) {
  std::vector<Storage> targets(wanted.size());
  if (std::ranges::max(key.updated) < 0) return targets;
  Release release(wanted, key.steps);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (key.updated[i] < 0) continue;
    Cell& home = *wanted[i]->home;
    targets[i] = Storage::share(home.block);
    if (release.references_left(*home.resident) > 0) evict(home);
  }
  return targets;
}

// Null if `body` fails, as when a kernel does: the eager kernels can tell which. But they are no
// remedy for a device whose memory has run out.
template <class Body>
Ref attempt(Outcome& outcome, Device device, const Body& body) {
  try {
    return body();
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
    if (device != kHost && PyErr_ExceptionMatches(PyExc_MemoryError)) throw;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    const Ref rest[] = {Ref::take(type), traceback ? Ref::take(traceback) : Ref()};
    outcome.exception = Ref::take(value);
    if (traceback) PyException_SetTraceback(value, traceback);
    outcome.failure = as_string(Ref::take(PyObject_Repr(value)).get(), "an error");
    return {};
  }
}

void note_run(const Key& key) {
  for (const Step* step : key.steps) {
    for_each_read(*step, [](Content& read) { read.passed_over = true; });
    if (step->kind != Step::Kind::Pass) continue;
    if (trust.size() == kMostLikenesses) trust.clear();
    int64_t& runs = trust[step->likeness];
    runs = std::min(runs + 1, kTrusted);
  }
}

// For each of `wanted`, if a program has run.
struct Made {
  std::vector<Storage> memory;
  std::vector<Ref> handles;
  std::optional<InterruptDelay> delay;
};

// No Python runs after the plan, where an interrupt would lose the results of a program that has
// already written to its inputs.
std::vector<Storage> run_on_host(const Ref& network, const Ref& fed, const Key& key,
                                 const Contents& wanted, Outcome& outcome) {
  Tensors inputs;
  for (const Input& input : key.inputs) inputs.push_back(tensor_for(input));
  for (const Tensor& number : as_tensors(fed.get(), "the numbers")) inputs.push_back(number);
  std::vector<Storage> memory = clear_targets(key, wanted);
  const Ref answer = attempt(outcome, kHost, [&] {
    const Ref given = Ref::take(to_python(inputs));
    const Ref results = call(network.get(), "_run", given);
    return results.get() == Py_None ? call(network.get(), "execute", given) : results;
  });
  if (!answer) return {};
  Tensors results = as_tensors(answer.get(), "a program's results");
  auto next = results.begin();
  for (Storage& storage : memory) {
    if (storage) continue;
    const Tensor& result = *next++;
    const bool is_own = result->storage.is_exclusive() && result->data == result->storage.data();
    storage = (is_own && result->is_contiguous() ? result : ad::clone(result))->storage;
  }
  return memory;
}

std::vector<Ref> run_with_handles(const Ref& network, const Ref& fed, const Key& key, Device device,
                                  Outcome& outcome) {
  const Ref inputs = Ref::take(PyList_New(0));
  for (const Input& input : key.inputs) {
    if (PyList_Append(inputs.get(), handle_of(*input.content).get()) < 0) throw PythonError();
  }
  Ref::take(PySequence_InPlaceConcat(inputs.get(), fed.get()));
  const Ref answer =
      attempt(outcome, device, [&] { return call(network.get(), "_execute_on_device", inputs); });
  if (!answer) return {};
  std::vector<Ref> handles;
  Py_ssize_t next = 0;
  for (int64_t position : key.updated) {
    handles.push_back(position < 0 ? Ref::take(PySequence_GetItem(answer.get(), next++))
                                   : key.inputs[position].content->handle);
  }
  return handles;
}

Outcome try_program(PyObject* programs, const Contents& wanted, Made& results) {
  const uint64_t turns = turns_taken;
  const Device device = wanted[0]->device;
  const Key key(wanted);
  const auto is_skipped = [](const Step* step) { return static_cast<bool>(step->programs); };
  const bool is_needed = device != kHost || std::ranges::any_of(key.steps, is_skipped);
  if (key.has_failed_input) return {{}, "it depends on an op that failed"};
  if (key.steps.size() < kFewestSteps && !is_needed) return {};
  const Ref numbers = number_tuple(key.numbers);
  const Ref tracked = Ref::take(PyBool_FromLong(std::ranges::any_of(key.steps, &Step::tracked)));
  const Ref structure = call(programs, "find", key.writer.result(), tracked);
  const Ref need = Ref::borrow(is_needed ? Py_True : Py_False);
  const bool compiles = call(structure.get(), "wants_compiling", numbers, need).get() == Py_True;
  if (device != kHost) may_soon_compile = compiles;
  Outcome outcome;
  if (compiles) {
    for (const Step* step : key.steps) {
      if (is_skipped(step) && device == kHost) trust[step->likeness] = -kPenalty;
    }
    const Ref work = Encoder<ListWriter>(wanted, &key.updated).writer.result();
    if (turns != turns_taken) return {};
    const auto compile = [&] { return call(structure.get(), "compile", work, numbers); };
    if (!(device == kHost ? compile() : attempt(outcome, device, compile))) return outcome;
  }
  const Ref network = Ref::take(PyObject_GetAttrString(structure.get(), "network"));
  if (network.get() == Py_None) return {structure, "it cannot be compiled"};
  const Ref fed = call(structure.get(), "begin_run", numbers);
  // A finalizer that read a value meanwhile has changed the work.
  if (turns != turns_taken) return {};
  if (device == kHost) {
    results.memory = run_on_host(network, fed, key, wanted, outcome);
  } else {
    results.delay.emplace();
    results.handles = run_with_handles(network, fed, key, device, outcome);
  }
  if (outcome.failure.empty()) note_run(key);
  return outcome;
}

}  // namespace

bool is_usually_compiled(const Step& pass) {
  const auto found = trust.find(pass.likeness);
  return found != trust.end() && found->second == kTrusted;
}

Outcome run_program(PyObject* programs, const Contents& wanted) {
  Made made;
  Outcome outcome = try_program(programs, wanted, made);
  for (size_t i = 0; i < made.handles.size(); ++i) {
    if (wanted[i]->is_pending())
      hold(*wanted[i], made.handles[i], shape_of_handle(made.handles[i]));
  }
  std::vector<Storage>& results = made.memory;
  // All are computed before any goes home, so the steps let go of what is about to be overwritten.
  // Gradients and what nodes saved go only when they are read, since most are dropped unread.
  std::vector<Content*> going;
  for (size_t i = 0; i < results.size(); ++i) {
    Content& content = *wanted[i];
    if (!content.is_pending()) continue;
    const bool is_gradient = source_for(content).step->kind == Step::Kind::Pass;
    if (!is_gradient && content.saves == 0) going.push_back(&content);
    hold(content, std::move(results[i]));
  }
  for (Content* content : going) send_home(*content);
  return outcome;
}

}  // namespace proa::lazy
