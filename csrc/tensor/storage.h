// The memory behind a tensor and its views, and their shared count of in-place writes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/ref.h"

namespace proa {

class Storage {
 public:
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
  // Memory that stays valid while `owner` lives.
  static Storage borrow(Ref owner);
  // The same memory, with a count of writes of its own that starts at `version`.
  Storage separately_counted(uint32_t version) const;

  // Null for borrowed memory.
  void* data() const { return block_->data; }
  uint32_t version() const { return block_ ? block_->version : 0; }
  void bump_version() const { ++block_->version; }
  // Whether no other tensor or library can see this memory.
  bool is_exclusive() const { return block_ && block_->references == 1 && block_->data; }

  friend bool operator==(const Storage&, const Storage&) = default;

 private:
  struct Block;
  explicit Storage(Block* block) : block_(block) {}
  static Block* new_block(size_t inline_bytes);
  static void destroy(Block* block);

  struct alignas(16) Block {
    uint32_t references = 1;
    uint32_t version = 0;
    void* data = nullptr;
    size_t allocated = 0;  // bytes to hand back to the allocator
    Block* parent = nullptr;
    Ref owner;
  };

  Block* block_ = nullptr;
};

}  // namespace proa
