#include "core/allocator.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <string>

#include "core/error.h"
#include "core/sanitizer.h"
#include "core/spin.h"

namespace proa {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestRequest = size_t{1} << 47;
constexpr size_t kAlwaysKept = size_t{32} << 20, kKeptPerUsed = 3;

// Sizes go up in steps of kAlignment, and then in eight steps to a doubling, so that at most an
// eighth of a larger block is wasted.
constexpr int kStepBits = 3;

constexpr int class_of(size_t bytes) {
  const size_t units = bytes ? (bytes - 1) / kAlignment : 0;
  const int shift = std::max(static_cast<int>(std::bit_width(units)) - kStepBits - 1, 0);
  return (shift << kStepBits) + static_cast<int>(units >> shift);
}

constexpr size_t size_of_class(int index) {
  const int shift = std::max((index >> kStepBits) - 1, 0);
  return (static_cast<size_t>(index - (shift << kStepBits) + 1) << shift) * kAlignment;
}

constexpr int kClassCount = class_of(kLargestRequest) + 1;

size_t cache_limit() {
  if (kSanitized) return 0;  // A cached block would hide a use after free.
  const size_t memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return std::min(memory / 8, size_t{1} << 30);
}

struct FreeBlock {
  FreeBlock* next;
};

struct Bin {
  FreeBlock* first = nullptr;
  uint64_t last_filled = 0;
};

// All trivially destructible: tensors are still freed while the process exits.
SpinLock lock;
Bin bins[kClassCount];
uint64_t fills = 0;
size_t in_use = 0;
size_t most_in_use = 0;
size_t cached = 0;
const size_t limit = cache_limit();

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });

FreeBlock* pop(int index) {
  FreeBlock* block = bins[index].first;
  bins[index].first = block->next;
  cached -= size_of_class(index);
  return block;
}

int stalest_class() {
  const Bin* stalest = std::min_element(bins, bins + kClassCount, [](const Bin& a, const Bin& b) {
    return a.first && (!b.first || a.last_filled < b.last_filled);
  });
  return static_cast<int>(stalest - bins);
}

[[gnu::noinline]] void shrink_cache(size_t target) {
  FreeBlock* evicted = nullptr;
  for (std::lock_guard guard(lock); cached > target;) {
    for (const int index = stalest_class(); bins[index].first && cached > target;) {
      FreeBlock* block = pop(index);
      block->next = evicted;
      evicted = block;
    }
  }
  while (evicted) std::free(std::exchange(evicted, evicted->next));
}

void* ask_system(size_t size) {
  const bool huge = size >= 2 * kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePage : kAlignment, size) != 0) return nullptr;
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(block, size, MADV_HUGEPAGE);
#endif
  return block;
}

[[noreturn]] void refuse(size_t bytes) {
  fail(ErrorKind::MemoryError, "cannot allocate ", std::to_string(bytes), " bytes");
}

[[gnu::noinline]] void* allocate_uncached(size_t bytes, size_t size) {
  const size_t asked = kSanitized ? bytes : size;  // Padding would hide an overrun.
  void* block = ask_system(asked);
  if (!block) {
    empty_cache();
    block = ask_system(asked);
  }
  if (!block) refuse(bytes);
  std::unique_lock guard(lock);
  in_use += size;
  most_in_use = std::max(most_in_use, in_use);
  // Sizes that keep changing would fill every bin. A loop of the same sizes does not come here.
  const size_t worth_keeping = kAlwaysKept + kKeptPerUsed * most_in_use;
  if (cached > worth_keeping) {
    guard.unlock();
    shrink_cache(worth_keeping);
  }
  return block;
}

}  // namespace

void* allocate(size_t bytes) {
  if (bytes > kLargestRequest) refuse(bytes);
  const int index = class_of(bytes);
  const size_t size = size_of_class(index);
  if (std::lock_guard guard(lock); bins[index].first) {
    in_use += size;
    return pop(index);
  }
  return allocate_uncached(bytes, size);
}

void deallocate(void* block, size_t bytes) noexcept {
  if (!block) return;
  const int index = class_of(bytes);
  const size_t size = size_of_class(index);
  std::unique_lock guard(lock);
  in_use -= size;
  if (size > limit) {
    guard.unlock();
    return std::free(block);
  }
  bins[index] = {new (block) FreeBlock{bins[index].first}, ++fills};
  cached += size;
  if (cached > limit) {
    guard.unlock();
    shrink_cache(limit);
  }
}

void empty_cache() { shrink_cache(0); }

MemoryStats memory_stats() {
  std::lock_guard guard(lock);
  return {static_cast<int64_t>(in_use), static_cast<int64_t>(cached)};
}

}  // namespace proa
