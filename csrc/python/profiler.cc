#include "python/profiler.h"

#include <unordered_map>
#include <utility>

#include "core/trace.h"

namespace proa {
namespace {

// Guarded by the GIL, and never destroyed, since Python may be gone by then.
auto& owners = *new std::unordered_map<const void*, Ref>;

}  // namespace

bool start_trace() {
  if (trace::enabled) return false;
  trace::take_events();
  trace::enabled = true;
  return true;
}

void keep_for_trace(PyObject* owner) { owners.try_emplace(owner, Ref::borrow(owner)); }

Ref stop_trace() {
  trace::enabled = false;
  const auto kept = std::exchange(owners, {});
  Ref list = Ref::take(PyList_New(0));
  for (const trace::Event& event : trace::take_events()) {
    // Another thread may have been inside a plan when the trace began.
    if (!event.op && !kept.contains(event.owner)) continue;
    const Ref what =
        event.op ? Ref::take(PyUnicode_InternFromString(event.op)) : kept.at(event.owner);
    const Ref row = Ref::take(Py_BuildValue("OLKLL", what.get(), static_cast<long long>(event.step),
                                            static_cast<unsigned long long>(event.thread),
                                            static_cast<long long>(event.begin),
                                            static_cast<long long>(event.end)));
    if (PyList_Append(list.get(), row.get()) < 0) throw PythonError();
  }
  return list;
}

}  // namespace proa
