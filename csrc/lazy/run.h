// Running the work that waits.
#pragma once

#include "lazy/graph.h"

namespace proa::lazy {

// This thread's proa.lazy._programs.Programs while its kernels wait, or else null. Setting it gives
// back the one before.
PyObject* active_programs();
Ref exchange_programs(Ref programs);
// Those that run the work on `device`.
inline PyObject* programs_for(Device device) {
  return device == kHost ? active_programs() : device_programs(device);
}

template <class... Objects>
Ref call(PyObject* object, const char* method, const Objects&... arguments) {
  const Ref name = Ref::take(PyUnicode_InternFromString(method));
  return Ref::take(PyObject_CallMethodObjArgs(object, name.get(), arguments.get()..., nullptr));
}

// While one lives, this thread's kernels run at once, on the host.
class Aside {
 public:
  Aside();
  Aside(const Aside&) = delete;
  ~Aside();

  PyObject* programs() const { return programs_.get(); }

 private:
  Ref programs_, recorder_;
  DeviceScope scope_{kHost};
};

// While one lives, this thread alone touches the graph, too.
class Turn : public Aside {
 public:
  Turn();
  ~Turn();
};

// Blocks while another thread runs steps, which it does without the GIL.
void wait_for_turn();
// How often any thread has begun to run steps.
extern uint64_t turns_taken;
// False while programs do the work. Then only the steps that may fail need their lines.
extern bool may_soon_compile;

// Computes `wanted`, if there is one, and all else that tensors on `device` show. Throws the first
// error. On a device, it leaves out what other threads have recorded.
void flush(Device device, Content* wanted = nullptr);
// The same for all devices and threads.
void flush_all();
// For a read of a pending content.
void compute(Content& content);

// Tells how much has been recorded since the last flush, and how it ended.
struct Backlog {
  int64_t steps = 0;
  bool is_tracked = false;
  bool ends_a_backward = false;
  Contents fallible;  // computed for their errors, even if nothing uses them
};
// All threads share the host's.
Backlog& backlog_of(Device device);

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

// Makes a handle of that shape the memory of a device's content.
void hold(Content& content, Ref handle, Dims shape);
Dims shape_of_handle(const Ref& handle);
// Of a device's computed content: puts the elements on the device, or a copy on the host.
const Ref& handle_of(Content& content);
void fetch(Content& content);

// Computes `wanted` by a compiled program, if `programs` has or wants one, or a pass needs one.
struct Outcome {
  Ref observer;  // where no program ran: what is to be told how long the kernels take, if anything
  std::string failure;
  Ref exception;  // behind the failure, if there is one
};
Outcome run_program(PyObject* programs, const Contents& wanted);
bool is_usually_compiled(const Step& pass);

// Whether a node's recipe says all that its backward would do.
bool is_plain(const DyGradNode& node);
Origin origin_of(const Edge& edge);

// Notes a single number with a history, which may be a loss.
void note_scalar(const Tensor& tensor);
// Before a read: may record the latest loss's gradients, so that one program computes it all.
void foresee_backward(Device device);
// Replaces the results of a plain pass, if those very gradients were foreseen.
bool use_foreseen(const Step& pass, const Tensors& inputs, Tensors& results);

// Before a flush: adds what nodes have saved of its work, if a backward pass needed that last time.
void add_saved(Contents& targets);
// Tells that a backward pass needs the content.
void note_needed(const Content& saved);

// Whether a backward pass is running on this thread.
bool is_in_pass();

// Frames of files under this folder are not the user's.
void set_library_folder(Ref folder);
Line user_line();
// The place in the user's code. A reused address only makes for a wrong guess.
using Site = uint64_t;
Site user_site();
// (file, line, function), or None.
Ref line_object(const Line& line);

}  // namespace proa::lazy
