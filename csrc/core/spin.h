// Busy waiting that gives way when the thread it waits for has no CPU.
#pragma once

#include <atomic>
#include <thread>

namespace proa {

class Backoff {
 public:
  void pause() {
    if (is_yielding()) return std::this_thread::yield();
    ++pauses_;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  bool is_yielding() const { return pauses_ == kPausesBeforeYield; }

 private:
  static constexpr int kPausesBeforeYield = 256;
  int pauses_ = 0;
};

// For sections of a few instructions, where a mutex would be most of the cost.
class SpinLock {
 public:
  void lock() {
    for (Backoff backoff; !try_lock();) backoff.pause();
  }
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace proa
