#include "python/entry.h"

#include <cstring>

#include "autograd/mutation.h"
#include "python/convert.h"
#include "python/errors.h"
#include "python/intercept.h"
#include "python/placement.h"
#include "python/recorder.h"

namespace proa {
namespace {

// NumPy's spellings, which PyTorch takes too.
const char* canonical_keyword(const char* keyword) {
  if (std::strcmp(keyword, "axis") == 0) return "dim";
  if (std::strcmp(keyword, "keepdims") == 0) return "keepdim";
  return keyword;
}

void bind_keywords(const OpEntry& op, PyObject* keywords, PyObject* const* values,
                   PyObject** arguments) {
  for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keywords); ++k) {
    const std::string keyword = as_string(PyTuple_GET_ITEM(keywords, k), "a keyword");
    const char* name = canonical_keyword(keyword.c_str());
    size_t i = 0;
    while (i < op.parameters.size() && std::strcmp(op.parameters[i].name, name) != 0) ++i;
    if (i == op.parameters.size()) fail(ErrorKind::TypeError, "there is no argument ", keyword);
    if (arguments[i]) fail(ErrorKind::TypeError, "argument ", keyword, " is given twice");
    arguments[i] = values[k];
  }
}

Ref tuple_of(std::span<PyObject* const> items) {
  Ref tuple = Ref::take(PyTuple_New(items.size()));
  for (size_t i = 0; i < items.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i] ? items[i] : Py_None));
  }
  return tuple;
}

PyObject* record_or_run(const OpEntry& op, PyObject* const* arguments) {
  const std::span<PyObject* const> given(arguments, op.parameters.size());
  if (const Ref recorder = recorder_for(given)) {
    return PyObject_CallMethod(recorder.get(), "record_op", "sO", op.name, tuple_of(given).get());
  }
  return devices_in_use ? invoke_on_device(op, arguments) : op.invoke(arguments);
}

PyObject* dispatch(const OpEntry& op, PyObject* const* arguments) {
  if (!devices_in_use) return record_or_run(op, arguments);
  const DeviceScope scope(device_for(op, arguments));
  return record_or_run(op, arguments);
}

// Null where `object` is no operand. An array is converted, as PyTorch's operators do.
Ref operand_from(PyObject* object) {
  if (is_tensor(object) || is_number_like(object)) return Ref::borrow(object);
  const Ref exchange = Ref::take(PyImport_ImportModule("proa._exchange"));
  Ref operand = Ref::take(PyObject_CallMethod(exchange.get(), "as_operand", "(O)", object));
  return operand.get() == Py_None ? Ref() : operand;
}

constexpr Parameter kCopyParameters[] = {{"input", true, Role::Target},
                                         {"src", true, Role::Visitor}};

PyObject* invoke_copy(PyObject* const* arguments) {
  return to_python(copy_into(as_tensor(arguments[0], "input"), as_operand(arguments[1], "src")));
}

}  // namespace

const OpEntry copy_entry = {"copy_", kCopyParameters, false, invoke_copy};

PyObject* call_op(const OpEntry& op, PyObject* self, PyObject* const* args, Py_ssize_t count,
                  PyObject* keywords) {
  PyObject* result = guarded(op.name, [&] {
    PyObject* arguments[kMaxArguments] = {self};
    const size_t first = self ? 1 : 0;
    Ref sizes;
    if (self && op.spreads_sizes && count > 1) {
      sizes = tuple_of({args, static_cast<size_t>(count)});
      arguments[1] = sizes.get();
    } else if (first + count > op.parameters.size()) {
      fail(ErrorKind::TypeError, "takes at most ", op.parameters.size(), " arguments, but got ",
           first + count);
    } else {
      std::copy_n(args, count, arguments + first);
    }
    if (keywords) bind_keywords(op, keywords, args + count, arguments);
    for (size_t i = 0; i < op.parameters.size(); ++i) {
      const Parameter& parameter = op.parameters[i];
      if (!parameter.required && arguments[i] == Py_None) arguments[i] = nullptr;
      if (parameter.required && !arguments[i]) {
        fail(ErrorKind::TypeError, "argument ", parameter.name, " is missing");
      }
    }
    return dispatch(op, arguments);
  });
  return result ? result : intercepted(op.name, self, args, count, keywords);
}

PyObject* call_operator(const OpEntry& op, PyObject* left, PyObject* right) {
  return guarded(op.name, [&] {
    const Ref first = operand_from(left), second = operand_from(right);
    if (!first || !second) return Py_NewRef(Py_NotImplemented);
    PyObject* const arguments[] = {first.get(), second.get()};
    return dispatch(op, arguments);
  });
}

}  // namespace proa
