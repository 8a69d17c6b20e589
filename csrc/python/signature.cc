#include "python/signature.h"

#include <algorithm>
#include <array>

#include "autograd/observers.h"
#include "core/error.h"
#include "python/convert.h"

namespace proa {
namespace {

enum Flag : char { kWritten = 1, kHooksMatter = 2 };

using Words = SmallVector<int64_t, 256>;

struct Span {
  uintptr_t start, end;
  int64_t index;
};

// Appends (first, second, bytes apart) for each meeting pair that `matters`, in a fixed order.
template <class Matters>
void append_meetings(SmallVector<Span, 32>& spans, const Matters& matters, Words& words) {
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return a.start < b.start; });
  std::vector<std::array<int64_t, 3>> meetings;
  for (const Span* a = spans.begin(); a != spans.end(); ++a) {
    for (const Span* b = a + 1; b != spans.end() && b->start < a->end; ++b) {
      if (!matters(a->index, b->index)) continue;
      const auto apart = static_cast<int64_t>(b->start - a->start);
      meetings.push_back(a->index < b->index ? std::array{a->index, b->index, apart}
                                             : std::array{b->index, a->index, -apart});
    }
  }
  std::sort(meetings.begin(), meetings.end());
  words.push_back(static_cast<int64_t>(meetings.size()));
  for (const auto& meeting : meetings) words.append(meeting.begin(), meeting.end());
}

}  // namespace

Ref signature(PyObject* tensors, PyObject* written) {
  const Ref items = Ref::take(PySequence_Fast(tensors, "expected a list of tensors"));
  const int64_t count = PySequence_Fast_GET_SIZE(items.get());
  const bool has_flags = written != Py_None;
  if (has_flags && !(PyBytes_Check(written) && PyBytes_GET_SIZE(written) == count)) {
    fail(ErrorKind::ValueError, "expected one flag for each tensor");
  }
  Words words;
  SmallVector<Span, 32> objects, memory;
  for (int64_t i = 0; i < count; ++i) {
    PyObject* item = PySequence_Fast_GET_ITEM(items.get(), i);
    const Tensor tensor = as_optional_tensor(item, "an argument");
    if (!tensor) {
      words.push_back(-1);
      continue;
    }
    const int64_t tracking = !requires_grad(tensor) ? 0 : tensor->history.target ? 1 : 2;
    const int64_t kind = tensor->device << 8 | static_cast<int>(tensor->dtype);
    words.push_back(tensor->ndim() << 24 | kind << 8 | tracking);
    words.append(tensor->shape.begin(), tensor->shape.end());
    words.append(tensor->strides.begin(), tensor->strides.end());
    if (has_flags && PyBytes_AS_STRING(written)[i] & kHooksMatter) {
      words.push_back(hooks_serial(tensor) << 1 | tensor->retains_grad);
    }
    const auto object = reinterpret_cast<uintptr_t>(item);
    objects.push_back({object, object + 1, i});
    const auto data = reinterpret_cast<uintptr_t>(tensor->data);
    const int64_t bytes = has_flags ? extent(*tensor) * itemsize(tensor->dtype) : 0;
    if (bytes > 0) memory.push_back({data, data + bytes, i});
  }
  append_meetings(objects, [](int64_t, int64_t) { return true; }, words);
  const char* flags = has_flags ? PyBytes_AS_STRING(written) : nullptr;
  append_meetings(
      memory, [&](int64_t a, int64_t b) { return (flags[a] | flags[b]) & kWritten; }, words);
  return Ref::take(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(words.data()),
                                             words.size() * sizeof(int64_t)));
}

}  // namespace proa
