// The one thread pool: kernels, BLAS tiles and generated code all run on it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace proa {

// Defaults to the CPUs that affinity and the cgroup quota allow, or to PROA_NUM_THREADS.
int num_threads();
void set_num_threads(int count);
// The same, unless the user has chosen a count, by set_num_threads or PROA_NUM_THREADS.
void suggest_num_threads(int count);

// Calls task(context, i) for every i below `count` and rethrows the first task's exception. Where
// the pool is taken (a nested call, another thread) the caller runs the same tasks by itself, so
// results depend on `count` alone.
void run_tasks(int count, void (*task)(void* context, int index), void* context);

template <class Task>
void run_tasks(int count, const Task& task) {
  run_tasks(
      count, [](void* context, int index) { (*static_cast<const Task*>(context))(index); },
      const_cast<Task*>(&task));
}

// How many tasks `items` are worth when a task should have at least `grain` of them.
inline int task_count(int64_t items, int64_t grain) {
  if (items < 2 * grain) return 1;
  return static_cast<int>(std::min<int64_t>(num_threads(), items / std::max<int64_t>(grain, 1)));
}

// Splits [0, items) statically and calls body(begin, end) on each part.
template <class Body>
void parallel_for(int64_t items, int64_t grain, const Body& body) {
  const int count = task_count(items, grain);
  if (count <= 1) return body(int64_t{0}, items);
  run_tasks(count, [&](int i) { body(items * i / count, items * (i + 1) / count); });
}

}  // namespace proa
