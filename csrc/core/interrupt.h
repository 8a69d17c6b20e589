// Lets Ctrl-C stop a kernel whose work far exceeds the size of its operands.
#pragma once

namespace proa {

// Unwinds to the entry point, which raises KeyboardInterrupt.
struct Interrupted {};

// Throws Interrupted if the main thread's work is to stop, there and on the threads that help it.
// It costs a look at the clock. Call it only while nothing but fresh results has been written.
void check_interrupt();

// From now on, `thread` is the main one, and asks `take_interrupt` a few times a second.
void watch_for_interrupts(unsigned long thread, bool (*take_interrupt)());

// The pool's part: while one lives, this thread stops as soon as another with one does.
class SharedInterrupts {
 public:
  SharedInterrupts();
  SharedInterrupts(const SharedInterrupts&) = delete;
  ~SharedInterrupts();

  // Whether the threads were stopped. Ask once they are all idle.
  static bool take();
};

}  // namespace proa
