// Running the work that waits.
#pragma once

#include "lazy/graph.h"

namespace proa::lazy {

// This thread's proa.lazy._programs.Programs while its kernels wait, or else null. Setting it gives
// back the one before.
PyObject* active_programs();
Ref exchange_programs(Ref programs);

// Blocks while another thread runs steps, which it does without the GIL.
void wait_for_turn();
// How often any thread has begun to run steps.
extern uint64_t turns_taken;
// False while programs do the work. Then only the steps that may fail need their lines.
extern bool may_soon_compile;

// Computes `wanted`, if there is one, and all else that tensors show. Throws the first error.
void flush(Content* wanted = nullptr);
// Whether a pending content is so small a matter that reading it need not end the work around it.
bool is_on_the_side(const Content& content);
void compute_alone(Content& content);

// Tells how much has been recorded since the last flush, and how it ended.
struct Backlog {
  int64_t steps = 0;
  bool ends_a_backward = false;
  Contents fallible;  // computed for their errors, even if nothing uses them
};
extern Backlog& backlog;

// The steps that `targets` need, oldest first, each with its position as its `index`.
enum class Route { Kernels, Shortcuts };
std::vector<Shared<Step>> steps_for(const Contents& targets, Route route);
// Where a program gets a pending content from, for the step numbered `reader`.
const Source& source_for(const Content& content, uint64_t reader = UINT64_MAX);

template <class Visit>
void for_each_read(const Step& step, const Visit& visit) {
  for (const Operand& operand : step.operands) {
    if (operand.content) visit(*operand.content);
  }
  for (const Operand& result : step.results) {
    if (result.content) visit(*result.content);
  }
}

// Runs the eager kernels. Gives the first error, which its results and theirs keep too.
std::shared_ptr<const Error> interpret(const Contents& targets);
// Makes `memory` that of a pending content.
void hold(Content& content, Storage memory);
// Moves a computed content into the memory of the tensors that show it.
void send_home(Content& content);

// Computes `wanted` by a compiled program, if `programs` has or wants one, or a pass needs one.
struct Outcome {
  Ref observer;  // where no program ran: what is to be told how long the kernels take, if anything
  std::string failure;
};
Outcome run_program(PyObject* programs, const Contents& wanted);
bool is_usually_compiled(const Step& pass);

// Whether a node's recipe says all that its backward would do.
bool is_plain(const DyGradNode& node);
Origin origin_of(const Edge& edge);

// Notes a single number with a history, which may be a loss.
void note_scalar(const Tensor& tensor);
// Before a read: may record the latest loss's gradients, so that one program computes it all.
void foresee_backward();
// Replaces the results of a plain pass, if those very gradients were foreseen.
bool use_foreseen(const Step& pass, const Tensors& inputs, Tensors& results);

// Before a flush: adds what nodes have saved of its work, if a backward pass needed that last time.
void add_saved(Contents& targets);
// Tells that a backward pass needs the content.
void note_needed(const Content& saved);

// Frames of files under this folder are not the user's.
void set_library_folder(Ref folder);
Line user_line();
// (file, line, function), or None.
Ref line_object(const Line& line);

}  // namespace proa::lazy
