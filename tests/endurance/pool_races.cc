// Works the pool and the allocator from several threads, for `make sanitize` to run under TSan.
// The tasks use plain memory, so whatever ordering the pool fails to give is reported as a race.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "core/allocator.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/pool.h"

namespace proa {
namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", what);
  std::_Exit(1);
}

void results_reach_the_caller() {
  std::vector<int64_t> values(1000), doubled(1000);
  for (int round = 0; round < 300; ++round) {
    std::iota(values.begin(), values.end(), round);
    parallel_for(values.size(), 10, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) doubled[i] = 2 * values[i];
    });
    const int64_t total = std::reduce(doubled.begin(), doubled.end());
    require(total == 1000 * (2 * round + 999), "every item is done");
    // Long enough for the workers to fall asleep.
    if (round % 20 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void tasks_nest_and_allocate() {
  for (int round = 0; round < 100; ++round) {
    int counts[7][3] = {};
    run_tasks(7, [&](int outer) {
      const Scratch memory(64 << outer);
      std::fill_n(memory.as<int>(), 16, outer);
      run_tasks(3, [&](int inner) { counts[outer][inner] += memory.as<int>()[inner] == outer; });
    });
    for (const auto& row : counts) require(std::ranges::count(row, 1) == 3, "tasks run once");
    if (round % 10 == 0) empty_cache();
  }
}

void the_first_error_wins() {
  for (int round = 0; round < 100; ++round) {
    std::string message;
    try {
      run_tasks(8, [&](int task) {
        if (task >= round % 8) fail(ErrorKind::ValueError, task);
      });
    } catch (const Error& error) {
      message = error.message;
    }
    require(message == std::to_string(round % 8), "the first task's error is thrown");
  }
}

void an_interrupt_stops_every_task() {
  try {
    run_tasks(4, [](int) {
      for (;; std::this_thread::yield()) check_interrupt();
    });
  } catch (const Interrupted&) {
  }
}

void work() {
  results_reach_the_caller();
  tasks_nest_and_allocate();
  the_first_error_wins();
}

}  // namespace
}  // namespace proa

int main() {
  using namespace proa;
  watch_for_interrupts(reinterpret_cast<unsigned long>(pthread_self()), [] { return true; });
  for (int threads : {2, 4, 3}) {
    set_num_threads(threads);
    work();
    an_interrupt_stops_every_task();
    // These compete for the pool, and must not be stopped along with the main thread.
    std::jthread first(work), second(work);
    an_interrupt_stops_every_task();
    set_num_threads(threads + 1);
    work();
  }
  require(memory_stats().in_use == 0, "all memory is returned");
}
