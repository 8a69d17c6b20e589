#include "runtime/steps.h"

#include "core/interrupt.h"
#include "core/pool.h"
#include "core/sanitizer.h"
#include "core/trace.h"
#include "tensor/tensor.h"

namespace proa::runtime {
namespace {

enum Status : int32_t { kFine = 0, kDivisionByZero = 1, kIndexOutOfRange = 2, kInterrupted = -1 };

// What a launch's `status` points at. Generated code cannot be unwound, so between tiles it calls
// `poll`, and returns once the status is set.
struct Progress {
  int32_t status = kFine;
  uint32_t polls = 0;
  void (*poll)(Progress&) noexcept;
};

void poll_for_interrupt(Progress& progress) noexcept {
  try {
    if (++progress.polls % 16 == 0) check_interrupt();
  } catch (const Interrupted&) {
    progress.status = kInterrupted;
  }
}

void never_stop(Progress&) noexcept {}

void check_status(int32_t status) {
  if (status == kFine) return;
  if (status == kInterrupted) throw Interrupted();
  if (status == kDivisionByZero) fail(ErrorKind::ZeroDivisionError, "integer division by zero");
  if (status == kIndexOutOfRange) fail(ErrorKind::IndexError, "an index is out of range");
  fail(ErrorKind::RuntimeError, "generated code gave the unknown status ", status);
}

void run_launch(const Launch& launch, std::span<const Operand> operands, void* const* bases,
                char* scratch, bool stoppable) {
  SmallVector<void*, 32> buffers;
  buffers.reserve(operands.size());
  for (const Operand& operand : operands) buffers.push_back(operand.address(bases));
  const auto run_task = [&](int index) {
    const Launch::Task& task = launch.tasks[index];
    Progress progress{.poll = stoppable ? poll_for_interrupt : never_stop};
    launch.kernel(buffers.data(), task.sizes.data(), task.begin, task.end,
                  scratch + index * launch.scratch_bytes, &progress.status);
    check_status(progress.status);
  };
  if (launch.tasks.size() == 1) return run_task(0);
  run_tasks(static_cast<int>(launch.tasks.size()), run_task);
}

void run_call(const ArrayCall& call, std::span<const Operand> operands, void* const* bases) {
  SmallVector<Array, 6> arrays;
  SmallVector<const Array*, 6> pointers;
  arrays.reserve(operands.size());  // so that the pointers stay valid
  for (const Operand& operand : operands) {
    if (operand.base == Operand::kAbsent) {
      pointers.push_back(nullptr);
      continue;
    }
    arrays.append(&operand.layout, &operand.layout + 1);  // one copy, where push_back makes two
    arrays.back().data = operand.address(bases);
    pointers.push_back(&arrays.back());
  }
  const auto first_result = pointers.end() - call.results;
  call.run({pointers.begin(), first_result}, {first_result, pointers.end()});
}

// To a sanitizer the arena is one block, so a step is let into its own parts of it alone.
void set_accessible(const Step& step, void* const* bases, bool accessible) {
  for (const Operand& operand : step.operands) {
    if (operand.base != 0) continue;
    const int64_t bytes = extent(operand.layout) * itemsize(operand.layout.dtype);
    proa::set_accessible(operand.address(bases), bytes, accessible);
  }
}

}  // namespace

void run_steps(std::span<const Step> steps, int64_t stoppable, void* const* bases, char* scratch,
               const void* owner) {
  for (const Step& step : steps) {
    const int64_t index = &step - steps.data();
    if (index < stoppable && index % 8 == 7) check_interrupt();
    if (kSanitized) set_accessible(step, bases, true);
    const trace::Span span(nullptr, owner, index);
    try {
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        run_launch(*launch, step.operands, bases, scratch, index < stoppable);
      } else {
        run_call(std::get<ArrayCall>(step.action), step.operands, bases);
      }
    } catch (const Error& error) {
      throw StepError(error, index);
    }
    if (kSanitized) set_accessible(step, bases, false);
  }
}

}  // namespace proa::runtime
