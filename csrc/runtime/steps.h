// The loop that runs a plan's steps. It knows nothing of Python.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "core/array.h"
#include "core/error.h"

namespace proa::runtime {

// An array at a fixed distance from one of a run's base addresses.
struct Operand {
  static constexpr int32_t kAbsent = -1;

  int32_t base = kAbsent;
  int64_t offset = 0;  // in bytes
  Array layout;

  void* address(void* const* bases) const { return static_cast<char*>(bases[base]) + offset; }
  Array resolve(void* const* bases) const {
    Array array = layout;
    array.data = address(bases);
    return array;
  }
};

// A library kernel or a copy. The step's last operands are the results; an absent input is null.
struct ArrayCall {
  std::function<void(std::span<const Array* const> inputs, std::span<const Array* const> results)>
      run;
  int64_t results;
};

// Generated code, called once for each task.
struct Launch {
  using Kernel = void (*)(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end,
                          void* scratch, int32_t* status);
  struct Task {
    int64_t begin;
    int64_t end;
    std::vector<int64_t> sizes;
  };

  Kernel kernel;
  int64_t scratch_bytes;  // for each task
  std::vector<Task> tasks;
};

struct Step {
  std::vector<Operand> operands;
  std::variant<ArrayCall, Launch> action;
};

struct StepError : Error {
  StepError(const Error& error, int64_t step) : Error(error), step(step) {}

  int64_t step;
};

// Stops at the first step that fails, with a StepError. Ctrl-C stops only the first `stoppable`
// steps. `scratch` suffices for any one launch. A trace knows the steps by their `owner`.
void run_steps(std::span<const Step> steps, int64_t stoppable, void* const* bases, char* scratch,
               const void* owner);

}  // namespace proa::runtime
