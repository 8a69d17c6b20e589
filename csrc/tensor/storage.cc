#include "tensor/storage.h"

#include <new>

#include "core/allocator.h"
#include "core/sanitizer.h"
#include "tensor/device.h"

namespace proa {
namespace {

// Up to here the elements follow the block itself, which saves small ops an allocation.
constexpr size_t kInlineBytes = kSanitized ? 0 : 256;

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
  storage.block_->bytes = bytes;
  return storage;
}

Storage Storage::reserve(size_t bytes) {
  Storage storage(new_block(0));
  storage.block_->data = reserve_addresses(bytes);
  storage.block_->bytes = bytes;
  return storage;
}

Storage Storage::borrow(Ref owner) {
  Storage storage(new_block(0));
  storage.block_->owner = std::move(owner);
  storage.block_->exposures = 1;
  return storage;
}

void Storage::adopt(void* data, size_t bytes) const {
  if (!block_->owner) return;
  block_->data = data;
  block_->bytes = bytes;
  block_->exposures = 0;
}

Storage Storage::separately_counted(uint32_t version) const {
  Storage storage(new_block(0));
  storage.block_->version = version;
  storage.block_->parent = root();
  ++storage.block_->parent->references;
  return storage;
}

Storage Storage::exposed() const {
  Storage storage = separately_counted(0);
  storage.block_->exposures = 1;
  ++root()->exposures;
  return storage;
}

void Storage::destroy(Block* block) {
  if (block->cell && lazy::takes_over(*block)) return;
  const Storage parent(block->parent);
  if (parent) block->parent->exposures -= block->exposures;
  if (is_reserved(block->data)) {
    release_addresses(block->data);
  } else if (block->bytes > kInlineBytes && !block->owner) {
    deallocate(block->data, block->bytes);
  }
  block->~Block();
  PyMem_Free(block);
}

}  // namespace proa
