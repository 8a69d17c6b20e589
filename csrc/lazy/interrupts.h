// A device's program is started by Python code, where Ctrl-C could strike between its writing to
// its inputs and the tensors' learning of that.
#pragma once

#include <signal.h>

namespace proa::lazy {

// Holds back one interrupt while it lives. A second gets through, so nothing can hang on this.
// Only the thread whose turn it is may make one.
class InterruptDelay {
 public:
  InterruptDelay() {
    if (depth_++ > 0) return;
    struct sigaction noting = {};
    noting.sa_flags = SA_RESTART;
    noting.sa_handler = [](int) {
      is_due_ = 1;
      sigaction(SIGINT, &before_, nullptr);
    };
    is_due_ = 0;
    sigaction(SIGINT, &noting, &before_);
  }
  InterruptDelay(const InterruptDelay&) = delete;
  ~InterruptDelay() {
    if (--depth_ > 0) return;
    sigaction(SIGINT, &before_, nullptr);
    if (is_due_) raise(SIGINT);
  }

 private:
  static inline int depth_ = 0;
  static inline struct sigaction before_;
  static inline volatile sig_atomic_t is_due_ = 0;
};

}  // namespace proa::lazy
