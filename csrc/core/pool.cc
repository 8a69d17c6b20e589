#include "core/pool.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/cpus.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/spin.h"

namespace proa {
namespace {

constexpr int kMaxThreads = 1024;

// Eager ops come back to back, and waking a sleeping thread costs more than many of them take.
constexpr std::chrono::microseconds kSpinTime{200};

// Lets one thread wait for a condition on atomics: it spins for a while, then sleeps.
class Waiter {
 public:
  template <class Condition>
  void wait_until(const Condition& ready) {
    Backoff backoff;
    for (; !backoff.is_yielding(); backoff.pause()) {
      if (ready()) return;
    }
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (; std::chrono::steady_clock::now() < deadline; backoff.pause()) {
      if (ready()) return;
    }
    std::unique_lock lock(mutex_);
    asleep_ = true;
    wakeup_.wait(lock, ready);
    asleep_ = false;
  }

  // Call after making the condition true.
  void notify() {
    if (!asleep_) return;
    // Once the lock is free, the sleeper is either waiting or has seen the condition.
    mutex_.lock();
    mutex_.unlock();
    wakeup_.notify_one();
  }

 private:
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// The tasks that one thread runs: first, first + step, and so on.
struct Share {
  void (*task)(void*, int) = nullptr;
  void* context = nullptr;
  int first = 0, step = 1, count = 0;
  int failed_at = 0;
  std::exception_ptr error = nullptr;

  void run() noexcept {
    for (int index = first; index < count && !error; index += step) {
      try {
        task(context, index);
      } catch (...) {
        failed_at = index;
        error = std::current_exception();
      }
    }
  }
};

class alignas(128) Worker {
 public:
  // The thread is detached and the worker never freed, so that exit waits for nothing.
  static Worker* start(Waiter& caller) {
    auto worker = std::make_unique<Worker>();
    std::thread(&Worker::serve, worker.get(), std::ref(caller)).detach();
    return worker.release();
  }

  void post(const Share& share) {
    share_ = share;
    state_ = State::Posted;
    waiter_.notify();
  }

  // Whoever claims the share first runs it: the worker, or a caller that has nothing left to do.
  bool run_if_unclaimed() {
    State expected = State::Posted;
    if (state_ != expected || !state_.compare_exchange_strong(expected, State::Running)) {
      return false;
    }
    share_.run();
    state_ = State::Idle;
    return true;
  }

  bool is_idle() const { return state_ == State::Idle; }
  Share take_back() { return std::move(share_); }

 private:
  enum class State { Idle, Posted, Running };

  void serve(Waiter& caller) {
    // Signals from outside belong to the interpreter's threads; faults must still be reported.
    sigset_t blocked;
    sigfillset(&blocked);
    for (int kept : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, kept);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    const SharedInterrupts shared;
    while (true) {
      waiter_.wait_until([this] { return state_ == State::Posted; });
      if (run_if_unclaimed()) caller.notify();
    }
  }

  std::atomic<State> state_ = State::Idle;
  Share share_;
  Waiter waiter_;
};

class Pool {
 public:
  void run(int threads, int count, void (*task)(void*, int), void* context) {
    const int helpers = threads - 1;
    hire(helpers);
    const SharedInterrupts shared;
    for (int i = 0; i < helpers; ++i) workers_[i]->post({task, context, i + 1, threads, count});
    Share own{task, context, 0, threads, count};
    own.run();
    // A worker that has not even begun by now is asleep or has lost its CPU.
    for (int i = 0; i < helpers; ++i) workers_[i]->run_if_unclaimed();
    for (int i = 0; i < helpers; ++i) {
      caller_.wait_until([&] { return workers_[i]->is_idle(); });
      Share done = workers_[i]->take_back();
      if (done.error && (!own.error || done.failed_at < own.failed_at)) own = std::move(done);
    }
    if (SharedInterrupts::take()) throw Interrupted();
    if (own.error) std::rethrow_exception(own.error);
  }

 private:
  void hire(int wanted) {
    try {
      while (std::ssize(workers_) < wanted) workers_.push_back(Worker::start(caller_));
    } catch (const std::system_error& error) {
      fail(ErrorKind::RuntimeError, "cannot start ", wanted + 1, " threads (", error.what(),
           "); ask for fewer with set_num_threads or PROA_NUM_THREADS");
    }
  }

  std::vector<Worker*> workers_;
  Waiter caller_;
};

std::atomic<int> thread_count = 0;  // 0 until first needed
std::atomic<bool> is_count_chosen = false;
SpinLock pool_lock;
Pool* pool = nullptr;

// A child has none of the parent's threads, so it abandons their pool and starts its own.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_lock.unlock();
});

int default_thread_count() {
  const char* setting = std::getenv("PROA_NUM_THREADS");
  if (!setting || !*setting) return std::min(available_cpus(), kMaxThreads);
  const std::string_view text = setting;
  int count = 0;
  const char* end = std::from_chars(setting, setting + text.size(), count).ptr;
  if (*end || count < 1 || count > kMaxThreads) {
    fail(ErrorKind::ValueError, "PROA_NUM_THREADS must be a number from 1 to ", kMaxThreads,
         ", but is ", text);
  }
  is_count_chosen = true;
  return count;
}

}  // namespace

int num_threads() {
  if (int unset = 0; thread_count == unset) {
    thread_count.compare_exchange_strong(unset, default_thread_count());
  }
  return thread_count;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail(ErrorKind::ValueError, "the number of threads must be from 1 to ", kMaxThreads,
         ", but is ", count);
  }
  thread_count = count;
  is_count_chosen = true;
}

void suggest_num_threads(int count) {
  num_threads();  // which reads the variable
  if (!is_count_chosen) thread_count = std::clamp(count, 1, kMaxThreads);
}

void run_tasks(int count, void (*task)(void* context, int index), void* context) {
  const int threads = count > 1 ? std::min(count, num_threads()) : 1;
  std::unique_lock lock(pool_lock, std::defer_lock);
  if (threads > 1 && lock.try_lock()) {
    if (!pool) pool = new Pool;
    return pool->run(threads, count, task, context);
  }
  for (int index = 0; index < count; ++index) task(context, index);
}

}  // namespace proa
