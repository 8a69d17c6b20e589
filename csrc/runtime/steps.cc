#include "runtime/steps.h"

#include "core/pool.h"
#include "core/trace.h"

namespace proa::runtime {
namespace {

enum Status : int32_t { kFine = 0, kDivisionByZero = 1, kIndexOutOfRange = 2 };

void check_status(int32_t status) {
  if (status == kFine) return;
  if (status == kDivisionByZero) fail(ErrorKind::ZeroDivisionError, "integer division by zero");
  if (status == kIndexOutOfRange) fail(ErrorKind::IndexError, "an index is out of range");
  fail(ErrorKind::RuntimeError, "generated code gave the unknown status ", status);
}

void run_launch(const Launch& launch, std::span<const Operand> operands, void* const* bases,
                char* scratch) {
  SmallVector<void*, 32> buffers;
  buffers.reserve(operands.size());
  for (const Operand& operand : operands) buffers.push_back(operand.address(bases));
  const auto run_task = [&](int index) {
    const Launch::Task& task = launch.tasks[index];
    int32_t status = kFine;
    launch.kernel(buffers.data(), task.sizes.data(), task.begin, task.end,
                  scratch + index * launch.scratch_bytes, &status);
    check_status(status);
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

}  // namespace

void run_steps(std::span<const Step> steps, void* const* bases, char* scratch, const void* owner) {
  for (const Step& step : steps) {
    const trace::Span span(nullptr, owner, &step - steps.data());
    try {
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        run_launch(*launch, step.operands, bases, scratch);
      } else {
        run_call(std::get<ArrayCall>(step.action), step.operands, bases);
      }
    } catch (const Error& error) {
      throw StepError(error, &step - steps.data());
    }
  }
}

}  // namespace proa::runtime
