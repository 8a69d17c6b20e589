#include "tensor/storage.h"

#include <new>

#include "core/allocator.h"

namespace proa {
namespace {

// Up to here the elements follow the block itself, which saves small ops an allocation.
constexpr size_t kInlineBytes = 256;

}  // namespace

Storage::Block* Storage::new_block(size_t inline_bytes) {
  void* memory = PyMem_Malloc(sizeof(Block) + inline_bytes);
  if (!memory) throw std::bad_alloc();
  return new (memory) Block();
}

Storage Storage::allocate(size_t bytes) {
  const bool is_inline = bytes <= kInlineBytes;
  Storage storage(new_block(is_inline ? bytes : 0));
  storage.block_->data = is_inline ? storage.block_ + 1 : proa::allocate(bytes);
  storage.block_->allocated = is_inline ? 0 : bytes;
  return storage;
}

Storage Storage::borrow(Ref owner) {
  Storage storage(new_block(0));
  storage.block_->owner = std::move(owner);
  return storage;
}

Storage Storage::separately_counted(uint32_t version) const {
  Storage storage(new_block(0));
  storage.block_->version = version;
  storage.block_->parent = block_->parent ? block_->parent : block_;
  ++storage.block_->parent->references;
  return storage;
}

void Storage::destroy(Block* block) {
  const Storage parent(block->parent);
  if (block->allocated) deallocate(block->data, block->allocated);
  block->~Block();
  PyMem_Free(block);
}

}  // namespace proa
