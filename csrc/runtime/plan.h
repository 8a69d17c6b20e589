// Steps with their memory plan, run on tensors. A run changes nothing in the plan, so several
// threads may share one.
#pragma once

#include <span>
#include <vector>

#include "runtime/steps.h"
#include "tensor/tensor.h"

namespace proa::runtime {

struct WriteBack {
  int64_t input;
  Operand source;  // in no input's memory, unless the steps update this very input

  bool in_place() const { return source.base == 1 + input; }
};

// The bases of a run are the arena, then the inputs, the results and the fixed tensors.
struct Plan {
  std::vector<TensorType> inputs;
  std::vector<TensorType> results;
  Tensors fixed;
  std::vector<Step> steps;
  std::vector<WriteBack> write_backs;
  int64_t stoppable = 0;    // how many steps come before any that writes to an input
  int64_t arena_bytes = 0;  // a multiple of kAlignment
  int64_t scratch_bytes = 0;
  int64_t threads = 0;        // that the tasks were made for, or 0 where any number will do
  bool brief = false;         // too short to be worth releasing the GIL
  PyObject* owner = nullptr;  // borrowed: what tells the profiler which workload a step is of

  int64_t base_count() const { return 1 + inputs.size() + results.size() + fixed.size(); }

  bool accepts(std::span<PyObject* const> arguments) const;
  // Gives the list of results, for arguments that it accepts.
  Ref run(std::span<PyObject* const> arguments) const;
};

}  // namespace proa::runtime
