// Reads the tuples that proa/runtime/_lowering.py writes.
#include "runtime/module.h"

#include <memory>

#include "kernels/copy.h"
#include "ops/kernel_call.h"
#include "python/convert.h"
#include "python/errors.h"
#include "runtime/layer_call.h"
#include "runtime/plan.h"

namespace proa::runtime {
namespace {

struct PlanObject {
  PyObject ob_base;
  Plan* plan;
  PyObject* blame;  // (step, cause) -> the whole message
};

PlanObject& object_of(PyObject* self) { return *reinterpret_cast<PlanObject*>(self); }

std::span<PyObject* const> items(PyObject* object) {
  if (!PyTuple_Check(object) && !PyList_Check(object)) {
    fail(ErrorKind::TypeError, "expected a list or tuple, not ", Py_TYPE(object)->tp_name);
  }
  return {PySequence_Fast_ITEMS(object), static_cast<size_t>(PySequence_Fast_GET_SIZE(object))};
}

template <size_t count>
std::array<PyObject*, count> fields(PyObject* object) {
  const auto all = items(object);
  if (all.size() != count) fail(ErrorKind::TypeError, "expected ", count, " fields");
  std::array<PyObject*, count> result;
  std::copy(all.begin(), all.end(), result.begin());
  return result;
}

template <class Read>
auto read_each(PyObject* object, const Read& read) {
  std::vector<decltype(read(object))> result;
  result.reserve(items(object).size());
  for (PyObject* item : items(object)) result.push_back(read(item));
  return result;
}

int64_t read_index(PyObject* object, const char* name, int64_t count) {
  const int64_t index = as_int(object, name);
  if (index < 0 || index >= count) fail(ErrorKind::IndexError, "there is no ", name, " ", index);
  return index;
}

TensorType read_type(PyObject* object) {
  const auto [shape, dtype] = fields<2>(object);
  return {as_dims(shape, "shape"), as_dtype(dtype, "dtype")};
}

Operand read_operand(PyObject* object, const Plan& plan) {
  if (object == Py_None) return {};
  const auto [base, offset, shape, strides, dtype] = fields<5>(object);
  return {
      static_cast<int32_t>(read_index(base, "base", plan.base_count())),
      as_int(offset, "offset"),
      {nullptr, as_dims(shape, "shape"), as_dims(strides, "strides"), as_dtype(dtype, "dtype")}};
}

Launch::Task read_task(PyObject* object) {
  const auto [begin, end, sizes] = fields<3>(object);
  return {as_int(begin, "begin"), as_int(end, "end"),
          read_each(sizes, [](PyObject* size) { return as_int(size, "size"); })};
}

std::variant<ArrayCall, Launch> read_action(const std::string& kind, PyObject* details) {
  if (kind == "copy") {
    return ArrayCall{[](Arrays from, Arrays to) { kernels::copy(*from[0], *to[0]); }, 1};
  }
  if (kind == "kernel") {
    const auto [op, parameters, promoted, results] = fields<4>(details);
    return ArrayCall{bind_kernel(as_string(op, "op"), parameters, as_dtype(promoted, "promoted")),
                     as_int(results, "results")};
  }
  if (kind != "launch") fail(ErrorKind::ValueError, "there is no step of kind ", kind);
  const auto [address, scratch_bytes, tasks] = fields<3>(details);
  return Launch{reinterpret_cast<Launch::Kernel>(as_int(address, "address")),
                as_int(scratch_bytes, "scratch_bytes"), read_each(tasks, read_task)};
}

Step read_step(PyObject* object, const Plan& plan) {
  const auto [operands, kind, details] = fields<3>(object);
  Step step{read_each(operands, [&](PyObject* operand) { return read_operand(operand, plan); })};
  const std::string name = as_string(kind, "kind");
  step.action = name == "layer" ? bind_layer(details, step.operands) : read_action(name, details);
  return step;
}

WriteBack read_write_back(PyObject* object, const Plan& plan) {
  const auto [input, source] = fields<2>(object);
  return {read_index(input, "input", plan.inputs.size()), read_operand(source, plan)};
}

PyObject* plan_new(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return guarded("Plan", [&] {
    if (keywords) fail(ErrorKind::TypeError, "takes only positional arguments");
    const auto [inputs, results, fixed, steps, write_backs, stoppable, arena_bytes, scratch_bytes,
                threads, brief, blame] = fields<11>(args);
    auto plan = std::make_unique<Plan>();
    plan->inputs = read_each(inputs, read_type);
    plan->results = read_each(results, read_type);
    for (const Tensor& tensor : as_tensors(fixed, "fixed")) plan->fixed.push_back(alias(tensor));
    plan->steps = read_each(steps, [&](PyObject* step) { return read_step(step, *plan); });
    plan->write_backs =
        read_each(write_backs, [&](PyObject* write) { return read_write_back(write, *plan); });
    plan->stoppable = as_int(stoppable, "stoppable");
    plan->arena_bytes = as_int(arena_bytes, "arena_bytes");
    plan->scratch_bytes = as_int(scratch_bytes, "scratch_bytes");
    plan->threads = as_int(threads, "threads");
    plan->brief = as_bool(brief, "brief");
    plan->owner = blame;
    Ref self = Ref::take(type->tp_alloc(type, 0));
    object_of(self.get()).plan = plan.release();
    object_of(self.get()).blame = Py_NewRef(blame);
    return self.release();
  });
}

PyObject* plan_run(PyObject* self, PyObject* inputs) {
  return guarded(nullptr, [&] {
    const Plan& plan = *object_of(self).plan;
    const Ref sequence = Ref::take(PySequence_Fast(inputs, "the inputs must be a list of Tensors"));
    const auto arguments = items(sequence.get());
    if (!plan.accepts(arguments)) return Py_NewRef(Py_None);
    try {
      return plan.run(arguments).release();
    } catch (const StepError& error) {
      const Ref message = Ref::take(PyObject_CallFunction(
          object_of(self).blame, "ns", static_cast<Py_ssize_t>(error.step), error.what()));
      throw Error(error.kind, as_string(message.get(), "message"));
    }
  });
}

int plan_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of(self).blame);
  return 0;
}

void plan_dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  delete object_of(self).plan;
  Py_XDECREF(object_of(self).blame);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

void add_to_module(PyObject* module) {
  static PyMethodDef methods[] = {
      {"run", plan_run, METH_O, "The results, or None where the inputs do not fit the plan."}, {}};
  static PyType_Slot slots[] = {
      {Py_tp_new, reinterpret_cast<void*>(plan_new)},
      {Py_tp_dealloc, reinterpret_cast<void*>(plan_dealloc)},
      {Py_tp_traverse, reinterpret_cast<void*>(plan_traverse)},
      {Py_tp_methods, methods},
      {},
  };
  static PyType_Spec spec = {"proa._C.Plan", sizeof(PlanObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
  const Ref type = Ref::take(PyType_FromSpec(&spec));
  if (PyModule_AddObjectRef(module, "Plan", type.get()) < 0) throw PythonError();
}

}  // namespace proa::runtime
