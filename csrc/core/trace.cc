#include "core/trace.h"

#include <pthread.h>

#include <chrono>
#include <mutex>
#include <utility>

namespace proa::trace {
namespace {

std::mutex mutex;
std::vector<Event> events;

// A child would inherit the lock as it was, and has no profiler to read its events.
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { enabled = false; });

}  // namespace

int64_t now() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
}

void note(Event event) noexcept {
  if (!enabled) return;
  event.thread = (uint64_t)pthread_self();  // what Python's `get_ident` gives
  const std::lock_guard lock(mutex);
  events.push_back(event);
}

std::vector<Event> take_events() {
  const std::lock_guard lock(mutex);
  return std::exchange(events, {});
}

}  // namespace proa::trace
