// Notes when kernels run, for the profiler. While it is off, a span costs one load.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace proa::trace {

struct Event {
  const char* op;     // of an eager kernel
  const void* owner;  // or else the plan, whose `step` this is
  int64_t step;
  uint64_t thread;
  int64_t begin;  // in nanoseconds
  int64_t end;
};

inline std::atomic<bool> enabled{false};

int64_t now();
void note(Event event) noexcept;
std::vector<Event> take_events();

class Span {
 public:
  explicit Span(const char* op, const void* owner = nullptr, int64_t step = 0)
      : op_(op),
        owner_(owner),
        step_(step),
        begin_(enabled.load(std::memory_order_relaxed) ? now() : -1) {}
  Span(const Span&) = delete;
  ~Span() {
    if (begin_ >= 0) [[unlikely]]
      note({op_, owner_, step_, 0, begin_, now()});
  }

 private:
  const char* op_;
  const void* owner_;
  int64_t step_;
  int64_t begin_;
};

}  // namespace proa::trace
