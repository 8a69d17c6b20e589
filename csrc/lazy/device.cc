// The elements of a device's tensors: to the device, back, and through a compiled function.
#include <algorithm>

#include "autograd/mutation.h"
#include "autograd/node.h"
#include "generated/ops.h"
#include "kernels/copy.h"
#include "lazy/interrupts.h"
#include "lazy/run.h"
#include "python/convert.h"

namespace proa::lazy {
namespace {

// Beyond this, a small part of a storage is copied out on the device before it is fetched.
constexpr size_t kMostSpareBytes = 256 << 10;

Ref upload(const Tensor& tensor, Device device) {
  const Aside aside;
  const Tensor dense = tensor->is_contiguous() ? alias(tensor) : ad::clone(alias(tensor));
  return call(device_programs(device), "upload", dense.object());
}

Tensor download(const Content& content) {
  const Aside aside;
  const Ref answer = call(device_programs(content.device), "download", content.handle);
  Tensor tensor = as_tensor(answer.get(), "what a handle downloads");
  const size_t bytes = tensor->numel() * itemsize(tensor->dtype);
  if (tensor->device != kHost || tensor->dtype != content.dtype || bytes != content.bytes) {
    fail(ErrorKind::RuntimeError, device_name(content.device), " downloaded a ", tensor->dtype,
         " tensor of shape ", tensor->shape, " in place of ", content.dtype, " ", content.shape);
  }
  return tensor->is_contiguous() ? tensor : ad::clone(tensor);
}

Tensor clone_on_device(const Tensor& tensor) {
  const DeviceScope scope(tensor->device);
  return ad::clone(alias(tensor));
}

// The elements of the tensor's storage, once no kernel waits to give them.
Shared<Content> computed(const Tensor& tensor) {
  while (true) {
    wait_for_turn();
    const Shared content(content_of(tensor));
    if (content->error) throw Error(*content->error);
    if (!content->is_pending()) return content;
    compute(*content);
  }
}

Tensor tensor_on(Ref handle, Device device) {
  const Ref dtype = Ref::take(PyObject_GetAttrString(handle.get(), "dtype"));
  Tensor tensor = empty({shape_of_handle(handle), as_dtype(dtype.get(), "dtype"), device});
  hold(*new_content(tensor), std::move(handle), tensor->shape);
  return tensor;
}

// One input of a compiled function.
struct Passed {
  Tensor given, whole;  // null for what is passed as it is
  Shared<Content> content;
};

// Whether the function may write over the content: the tensor and this call alone refer to it.
bool is_alone(const Passed& input) { return input.content->references == 2; }

void gather_contents(std::vector<Passed>& inputs, const Dims& written) {
  for (Passed& input : inputs) {
    if (input.whole) input.content = computed(input.whole);
  }
  // Waiting work is usually all that still needs the old elements.
  const auto is_shared = [&](int64_t position) { return !is_alone(inputs[position]); };
  if (std::ranges::any_of(written, is_shared)) flush(inputs[written[0]].given->device);
  for (int64_t position : written) {
    Passed& input = inputs[position];
    if (!is_alone(input)) input.whole = clone_on_device(input.whole);
  }
  for (int64_t position : written) inputs[position].content = computed(inputs[position].whole);
}

// The content keeps it: reshaping may copy, and the next call is likely to be alike.
Ref shaped_handle(const Passed& input) {
  Content& content = *input.content;
  const Ref handle = handle_of(content);
  if (const Dims& shape = input.whole->shape; shape != content.shape) {
    content.handle = call(handle.get(), "reshaped", Ref::take(to_python(shape)));
    content.shape = shape;
  }
  return content.handle;
}

void note_written(const Passed& input, Ref handle) {
  hold(*new_content(input.whole), std::move(handle), input.whole->shape);
  if (input.whole.object().get() == input.given.object().get()) return bump_version(input.given);
  const GradMode untracked(false);
  const DeviceScope scope(input.given->device);
  copy_into(input.given, input.whole);
}

}  // namespace

Dims shape_of_handle(const Ref& handle) {
  static PyObject* const name = PyUnicode_InternFromString("shape");
  return as_dims(Ref::take(PyObject_GetAttr(handle.get(), name)).get(), "a handle's shape");
}

void hold(Content& content, Ref handle, Dims shape) {
  content.handle = std::move(handle);
  content.shape = std::move(shape);
  if (content.home && content.home->block) content.home->resident = &content;
  drop_sources(content);
}

const Ref& handle_of(Content& content) {
  if (!content.handle) {
    const Tensor host = new_tensor();
    host->storage = content.own;
    static_cast<Array&>(*host) = {content.data, content.shape, contiguous_strides(content.shape),
                                  content.dtype};
    content.handle = upload(host, content.device);
  }
  content.data = nullptr;
  content.own = Storage();
  return content.handle;
}

void fetch(Content& content) {
  if (content.data || !content.handle) return;
  const Tensor host = download(content);
  content.own = Storage::allocate(content.bytes);
  content.data = static_cast<char*>(content.own.data());
  kernels::copy(*host, {content.data, host->shape, host->strides, host->dtype});
}

Tensor uploaded(const Tensor& tensor, Device device) {
  before_read(tensor);
  return tensor_on(upload(tensor, device), device);
}

Tensor downloaded(const Tensor& tensor) {
  if (tensor->numel() == 0) return empty(tensor->shape, tensor->dtype);
  const size_t bytes = tensor->numel() * itemsize(tensor->dtype);
  if (tensor->storage.root()->bytes > 2 * bytes + kMostSpareBytes) {
    computed(tensor);
    return downloaded(clone_on_device(tensor));
  }
  const Operand part = layout_of(tensor);
  const Shared<Content> content = computed(tensor);
  const Tensor all = content->data ? Tensor() : download(*content);
  if (all && is_whole(tensor) && all->storage.is_exclusive() && !all->storage.is_exposed()) {
    return alias(all, tensor->shape, contiguous_strides(tensor->shape), 0);
  }
  char* start = (all ? all->as<char>() : content->data) + part.offset * itemsize(part.dtype);
  Tensor copy = empty(part.shape(), part.dtype);
  kernels::copy({start, part.shape(), part.strides(), part.dtype}, *copy);
  return copy;
}

Ref run_on_device(PyObject* execute, Device device, PyObject* arguments, const Dims& written) {
  const Ref handles = Ref::take(PySequence_List(arguments));
  std::vector<Passed> inputs(PyList_GET_SIZE(handles.get()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    PyObject* item = PyList_GET_ITEM(handles.get(), i);
    if (!is_tensor(item) || impl_of(item).device == kHost) continue;
    const Tensor& tensor = inputs[i].given = as_tensor(item, "an input");
    if (tensor->device != device) refuse_mixing(device, tensor->device);
    inputs[i].whole = is_whole(tensor) ? tensor : clone_on_device(tensor);
  }
  const auto is_given = [&](int64_t i) {
    return i >= 0 && i < std::ssize(inputs) && inputs[i].given;
  };
  if (!std::ranges::all_of(written, is_given)) {
    fail(ErrorKind::ValueError, "only tensors on ", device_name(device), " can be written to");
  }
  while (true) {
    gather_contents(inputs, written);
    const Turn turn;
    // While this one waited for its turn, another thread may have come to need the old elements.
    if (!std::ranges::all_of(written, [&](int64_t i) { return is_alone(inputs[i]); })) continue;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].content) PyList_SetItem(handles.get(), i, shaped_handle(inputs[i]).release());
    }
    const InterruptDelay delay;
    const Ref answer = Ref::take(PyObject_CallOneArg(execute, handles.get()));
    for (int64_t i : written)
      note_written(inputs[i], Ref::borrow(PyList_GET_ITEM(handles.get(), i)));
    const Ref results = Ref::take(PySequence_List(answer.get()));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(results.get()); ++i) {
      Tensor result = tensor_on(Ref::borrow(PyList_GET_ITEM(results.get(), i)), device);
      PyList_SetItem(results.get(), i, result.release());
    }
    return results;
  }
}

}  // namespace proa::lazy
