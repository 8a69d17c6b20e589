// A caching allocator: a training step asks for the same sizes again and again.
#pragma once

#include <cstddef>
#include <cstdint>

namespace proa {

inline constexpr size_t kAlignment = 64;

// Safe from any thread and across fork. Throws a MemoryError where the system refuses.
void* allocate(size_t bytes);
void deallocate(void* block, size_t bytes) noexcept;

// Returns every cached block to the system.
void empty_cache();

struct MemoryStats {
  int64_t in_use;
  int64_t cached;
};
MemoryStats memory_stats();

// Uninitialised memory that lives as long as this object.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : bytes_(bytes), data_(bytes ? allocate(bytes) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_) deallocate(data_, bytes_);
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  size_t bytes_;
  void* data_;
};

}  // namespace proa
