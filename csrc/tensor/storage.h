// The memory behind a tensor and its views, and their shared count of in-place writes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/ref.h"

namespace proa {

namespace lazy {
struct Cell;
}

class Storage {
 public:
  struct alignas(16) Block {
    uint32_t references = 1;
    uint32_t version = 0;
    void* data = nullptr;
    size_t bytes = 0;
    Block* parent = nullptr;
    Ref owner;
    uint32_t exposures = 0;  // ways for other libraries to reach the memory; a child may be one
    lazy::Cell* cell = nullptr;
  };

  Storage() = default;
  Storage(const Storage& other) : block_(other.block_) {
    if (block_) ++block_->references;
  }
  Storage(Storage&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  ~Storage() {
    if (block_ && --block_->references == 0) destroy(block_);
  }
  Storage& operator=(Storage other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }

  static Storage allocate(size_t bytes);
  // Addresses without memory, for elements that are on a device.
  static Storage reserve(size_t bytes);
  // Memory that stays valid while `owner` lives.
  static Storage borrow(Ref owner);
  static Storage share(Block* block) {
    ++block->references;
    return Storage(block);
  }
  // Notes that nothing but tensors can reach this borrowed memory.
  void adopt(void* data, size_t bytes) const;
  // The same memory, with a count of writes of its own that starts at `version`.
  Storage separately_counted(uint32_t version) const;
  // The same memory, which counts as exposed while the result lives.
  Storage exposed() const;

  // Null for borrowed memory.
  void* data() const { return block_->data; }
  uint32_t version() const { return block_ ? block_->version : 0; }
  void bump_version() const { ++block_->version; }
  // Whether no other tensor or library can see this memory.
  bool is_exclusive() const { return block_ && block_->references == 1 && block_->data; }
  // Whether another library may read or write this memory at any time.
  bool is_exposed() const { return root()->exposures != 0; }
  // The block that all storages of this memory lead to.
  Block* root() const { return block_->parent ? block_->parent : block_; }

  explicit operator bool() const { return block_ != nullptr; }
  friend bool operator==(const Storage&, const Storage&) = default;

 private:
  explicit Storage(Block* block) : block_(block) {}
  static Block* new_block(size_t inline_bytes);
  static void destroy(Block* block);

  Block* block_ = nullptr;
};

namespace lazy {
// Called when a block with a cell has lost its last storage. Waiting kernels may keep it alive.
bool takes_over(Storage::Block& block);
}  // namespace lazy

}  // namespace proa
