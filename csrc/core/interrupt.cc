#include "core/interrupt.h"

#include <pthread.h>

#include <atomic>
#include <chrono>

namespace proa {
namespace {

using Clock = std::chrono::steady_clock;

// Asking takes the GIL, which a busy thread gives up only after 5 ms.
constexpr std::chrono::milliseconds kInterval{100};

pthread_t main_thread;
bool (*ask)() = nullptr;
Clock::time_point last_asked;

thread_local bool is_sharing = false;
std::atomic<bool> stopping = false;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  main_thread = pthread_self();
  stopping = false;
});

}  // namespace

void check_interrupt() {
  if (stopping.load(std::memory_order_relaxed) && is_sharing) throw Interrupted();
  if (!ask || !pthread_equal(pthread_self(), main_thread)) return;
  const Clock::time_point now = Clock::now();
  if (now - last_asked < kInterval) return;
  last_asked = now;
  if (!ask()) return;
  if (is_sharing) stopping = true;
  throw Interrupted();
}

void watch_for_interrupts(unsigned long thread, bool (*take_interrupt)()) {
  main_thread = reinterpret_cast<pthread_t>(thread);
  ask = take_interrupt;
}

SharedInterrupts::SharedInterrupts() { is_sharing = true; }
SharedInterrupts::~SharedInterrupts() { is_sharing = false; }

bool SharedInterrupts::take() { return stopping && stopping.exchange(false); }

}  // namespace proa
