// Decides what to compute, and which part of that is worth a program.
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "lazy/run.h"
#include "python/recorder.h"

namespace proa::lazy {

uint64_t turns_taken = 0;
bool may_soon_compile = true;

namespace {

// In elements. A kernel on so few costs no more than it did to record.
constexpr int64_t kTiny = 256;
// Up to here, a kernel may be light beside others that are this many times its size.
constexpr int64_t kLight = 32768, kLighterBy = 16;

// Never destroyed, since they hold Python objects.
auto& host_backlog = *new Backlog;
auto& device_backlogs = *new std::map<std::pair<Device, uint64_t>, Backlog>;  // by thread too

// Not a Ref: a thread's variables are destroyed without the GIL.
thread_local PyObject* programs = nullptr;
thread_local int turns_held = 0;
bool is_taken = false;
std::mutex* running = new std::mutex;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  if (turns_held > 0) return;
  running = new std::mutex;
  is_taken = false;
});

int64_t size_of(const Step& step) {
  int64_t size = 0;
  for (const Operand& operand : step.operands) size = std::max(size, operand.count());
  for (const Operand& result : step.results) size = std::max(size, result.count());
  return size;
}

template <class Visit>
void for_each_pending_read(const Step& step, const Visit& visit) {
  for_each_read(step, [&](Content& read) {
    if (read.is_pending()) visit(read, source_for(read, step.serial).step->index);
  });
}

// Each once, and so that like work has like results.
void put_in_order(Contents& results) {
  std::ranges::sort(results, {}, [](const Content* content) {
    const Source& source = source_for(*content);
    return std::tuple(source.step->serial, source.output, content->serial);
  });
  results.erase(std::unique(results.begin(), results.end()), results.end());
}

// A program takes the heavy steps and all that lies between them. The light ones before and after
// are what differs from one run of a loop to the next: a line search, a log of the losses.
struct Split {
  Contents before;  // what the program needs of light steps
  Contents results;
};

Split split(const Contents& targets) {
  const std::vector<Shared<Step>> steps = steps_for(targets, Route::Shortcuts);
  struct Place {
    bool follows_heavy, leads_to_heavy;
  };
  std::vector<Place> places;
  int64_t largest = 0;
  for (const Step* step : steps) largest = std::max(largest, size_of(*step));
  const int64_t light = std::clamp(largest / kLighterBy, kTiny, kLight);
  for (const Step* step : steps) {
    const bool writes_a_part =
        step->launch == Launch::Overwriting || (step->overwrites() && step->results[0].content);
    const bool is_heavy = step->tracked || (size_of(*step) > light && !writes_a_part);
    Place place{is_heavy, is_heavy};
    for_each_pending_read(
        *step, [&](Content&, int32_t from) { place.follows_heavy |= places[from].follows_heavy; });
    places.push_back(place);
  }
  Split split;
  const auto is_inside = [&](int32_t i) {
    return places[i].follows_heavy && places[i].leads_to_heavy;
  };
  for (size_t i = steps.size(); i-- > 0;) {
    for_each_pending_read(*steps[i], [&](Content& read, int32_t from) {
      places[from].leads_to_heavy |= places[i].leads_to_heavy;
      if (is_inside(from)) {
        // What a tensor shows is computed twice at most.
        if (!is_inside(i) || (read.passed_over && read.is_shown())) split.results.push_back(&read);
      } else if (is_inside(i) && !steps[from]->operands.empty()) {
        split.before.push_back(&read);  // but the compiler gains by seeing a constant
      }
    });
  }
  for (Content* target : targets) {
    if (target->is_pending() && is_inside(source_for(*target).step->index)) {
      split.results.push_back(target);
    }
  }
  put_in_order(split.results);
  return split;
}

std::shared_ptr<const Error> run_heavy_part(PyObject* programs, const Contents& targets) {
  Split parts = split(targets);
  if (parts.results.empty()) return nullptr;
  if (auto error = interpret(std::exchange(parts.before, {}))) return error;
  std::erase_if(parts.results, [](Content* content) { return !content->is_pending(); });
  if (parts.results.empty()) return nullptr;
  const Ref observer = run_program(programs, parts.results).observer;
  may_soon_compile = static_cast<bool>(observer);
  if (!observer) return nullptr;
  const auto start = std::chrono::steady_clock::now();
  if (auto error = interpret(parts.results)) return error;
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  Ref::take(PyObject_CallMethod(observer.get(), "note_eager_run", "d", spent.count()));
  return nullptr;
}

// Where the program fails, the host's kernels tell which step is to blame, and do the others.
std::shared_ptr<const Error> run_on_its_device(Contents targets) {
  for (const Step* step : steps_for(targets, Route::Shortcuts)) {
    // What a tensor shows is computed twice at most.
    for_each_read(*step, [&](Content& read) {
      if (read.passed_over && read.is_shown()) targets.push_back(&read);
    });
  }
  Outcome outcome;
  while (outcome.failure.empty()) {
    std::erase_if(targets, [](Content* content) { return !content->is_pending(); });
    if (targets.empty()) return nullptr;
    put_in_order(targets);
    try {
      outcome = run_program(device_programs(targets[0]->device), targets);
    } catch (const PythonError&) {
      // Work that does not fit in memory must not fail each later flush too.
      for (Content* content : targets) content->thread = 0;
      throw;
    }
  }
  if (auto error = interpret(targets); error || !outcome.exception) return error;
  PyObject* exception = outcome.exception.get();
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception)), exception);
  throw PythonError();
}

// Gives up at the first step that is not tiny, which is usually the first.
bool is_on_the_side(const Content& content) {
  constexpr size_t kMostSteps = 32;
  SmallVector<const Content*, kMostSteps> found{&content};
  for (int64_t i = 0; i < found.size(); ++i) {
    const Step& step = *found[i]->kernel.step;
    if (i == kMostSteps || step.tracked || size_of(step) > kTiny) return false;
    for_each_read(step, [&](const Content& read) {
      if (read.is_pending()) found.push_back(&read);
    });
  }
  return true;
}

// Ends the backlogs that a flush is for.
Contents take_fallible(Device device, bool for_all_threads) {
  if (device == kHost) return std::exchange(host_backlog, {}).fallible;
  Contents fallible;
  std::erase_if(device_backlogs, [&](const auto& entry) {
    const auto& [owner, backlog] = entry;
    if (owner.first != device || (!for_all_threads && owner.second != this_thread())) return false;
    fallible.insert(fallible.end(), backlog.fallible.begin(), backlog.fallible.end());
    return true;
  });
  return fallible;
}

void add_fallible(const Contents& fallible, Contents& targets) {
  if (fallible.empty()) return;
  const auto needed = steps_for(targets, Route::Kernels);
  for (Content* content : fallible) {
    if (!content->is_pending()) continue;
    const Step* step = content->kernel.step;
    const bool is_needed = step->index < std::ssize(needed) && needed[step->index] == step;
    if (!is_needed) targets.push_back(content);
  }
}

void flush(Device device, Content* wanted, bool for_all_threads) {
  const Turn turn;
  Contents targets = waiting_contents(device);
  // Another thread's work would be cut at a new place each time, and compiled each time.
  std::erase_if(targets, [&](const Content* content) {
    if (device == kHost) return false;
    return for_all_threads ? content->thread == 0 : content->thread != this_thread();
  });
  if (wanted) targets.push_back(wanted);
  add_fallible(take_fallible(device, for_all_threads), targets);
  if (device != kHost || turn.programs()) add_saved(targets);
  bytes_kept = 0;
  if (device != kHost) {
    if (const auto error = run_on_its_device(std::move(targets))) throw Error(*error);
    return;
  }
  const auto early = turn.programs() ? run_heavy_part(turn.programs(), targets) : nullptr;
  const auto late = interpret(targets);
  if (early || late) throw Error(early ? *early : *late);
}

}  // namespace

Aside::Aside() : programs_(exchange_programs(Ref())), recorder_(exchange_recorder(Ref())) {}

Aside::~Aside() {
  exchange_programs(std::move(programs_));
  exchange_recorder(std::move(recorder_));
}

Turn::Turn() {
  wait_for_turn();
  if (turns_held++ == 0) running->lock();
  is_taken = true;
  ++turns_taken;
}

Turn::~Turn() {
  if (--turns_held > 0) return;
  is_taken = false;
  running->unlock();
}

Backlog& backlog_of(Device device) {
  return device == kHost ? host_backlog : device_backlogs[{device, this_thread()}];
}

PyObject* active_programs() { return programs; }

Ref exchange_programs(Ref next) {
  engaged += static_cast<bool>(next) - (programs != nullptr);
  PyObject* before = std::exchange(programs, next.release());
  return before ? Ref::take(before) : Ref();
}

void wait_for_turn() {
  while (is_taken && turns_held == 0) {
    PyThreadState* state = PyEval_SaveThread();
    {
      const std::lock_guard finished(*running);
    }
    PyEval_RestoreThread(state);
  }
}

const Source& source_for(const Content& content, uint64_t reader) {
  const Step* shortcut = content.shortcut.step;
  return shortcut && shortcut->serial < reader ? content.shortcut : content.kernel;
}

std::vector<Shared<Step>> steps_for(const Contents& targets, Route route) {
  static uint64_t walks = 0;
  const uint64_t walk = ++walks;
  std::vector<Step*> steps;
  const auto add = [&](Step* step) {
    if (std::exchange(step->visit, walk) != walk) steps.push_back(step);
  };
  const auto need = [&](const Content& content, uint64_t reader) {
    if (content.is_pending()) add(source_for(content, route == Route::Kernels ? 0 : reader).step);
  };
  for (const Content* target : targets) need(*target, UINT64_MAX);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = *steps[i];
    for_each_read(step, [&](const Content& read) { need(read, step.serial); });
    for (Step* used : step.uses) add(used);
  }
  std::ranges::sort(steps, {}, &Step::serial);
  for (size_t i = 0; i < steps.size(); ++i) steps[i]->index = static_cast<int32_t>(i);
  return {steps.begin(), steps.end()};
}

void flush(Device device, Content* wanted) { flush(device, wanted, false); }

void flush_all() {
  for (Device device = 0; device < device_count(); ++device) flush(device, nullptr, true);
}

void compute(Content& content) {
  const Device device = content.device;
  // A device's piece of work costs a compilation, so it is set apart only to keep a step whole.
  if ((device == kHost || backlog_of(device).is_tracked) && is_on_the_side(content)) {
    const Turn turn;
    if (device == kHost) return void(interpret({&content}));
    return void(run_on_its_device({&content}));
  }
  if (programs_for(device) && !is_in_pass()) foresee_backward(device);
  flush(device, &content);
}

}  // namespace proa::lazy
