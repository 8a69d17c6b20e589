#include "lazy/graph.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace proa::lazy {

int64_t engaged = 0;
size_t bytes_kept = 0;
int64_t live_saves = 0;

namespace {

constexpr size_t kMostCopies = 8;

// Never destroyed, since tensors are still freed while the process exits.
auto& waiting = *new std::vector<Cell*>;
auto& dying = *new std::vector<Step*>;

void unlist(Cell& cell) {
  if (cell.position == Cell::kUnlisted) return;
  waiting.back()->position = cell.position;
  waiting[cell.position] = waiting.back();
  waiting.pop_back();
  cell.position = Cell::kUnlisted;
}

Cell& cell_for(const Tensor& tensor) {
  Storage::Block* block = tensor->storage.root();
  if (!block->cell) {
    block->cell = new Cell{.references = 1, .block = block};
    ++engaged;
  }
  return *block->cell;
}

Content* new_current(Cell& cell) {
  auto* content = new Content{.bytes = cell.block->bytes, .home = &cell};
  cell.current = content;
  return content;
}

void keep_copy(Content& content, const char* source) {
  content.own = Storage::allocate(content.bytes);
  content.data = static_cast<char*>(std::memcpy(content.own.data(), source, content.bytes));
  bytes_kept += content.bytes;
}

// An earlier copy serves for as long as the memory is the same.
Content* copy_of(Cell& cell, const Array& array) {
  const char* start = array.as<char>();
  const size_t bytes = extent(array) * itemsize(array.dtype);
  const auto same_span = [&](Content* x) { return x->copied_from == start && x->bytes == bytes; };
  const auto found = std::ranges::find_if(cell.copies, same_span);
  if (found != cell.copies.end()) {
    if (std::memcmp((*found)->data, start, bytes) == 0) return *found;
    cell.copies.erase(found);
  }
  if (cell.copies.size() == kMostCopies) cell.copies.erase(cell.copies.begin());
  const Shared copy(new Content{.bytes = bytes, .copied_from = start});
  keep_copy(*copy, start);
  return cell.copies.emplace_back(copy);
}

// Gives the block's reference to its cell.
Shared<Cell> part(Storage::Block& block) {
  const Shared cell(std::exchange(block.cell, nullptr));
  --cell->references;
  --engaged;
  unlist(*cell);
  cell->block = nullptr;
  cell->current = nullptr;
  cell->copies.clear();
  return cell;
}

}  // namespace

uint64_t next_serial() {
  static uint64_t last = 0;
  return ++last;
}

uint64_t this_thread() {
  static thread_local const uint64_t number = next_serial();
  return number;
}

void destroy(Cell* cell) { delete cell; }
void destroy(Layout* layout) { delete layout; }

void destroy(Content* content) {
  if (content->home && content->home->resident == content) content->home->resident = nullptr;
  drop_sources(*content);
  delete content;
}

// Freeing a step frees those before it. A queue keeps a long chain off the stack.
void destroy(Step* step) {
  static bool is_draining = false;
  dying.push_back(step);
  if (std::exchange(is_draining, true)) return;
  while (!dying.empty()) {
    Step* next = dying.back();
    dying.pop_back();
    delete next;
  }
  is_draining = false;
}

void RecipeDeleter::operator()(Recipe* recipe) const {
  for (const Recipe::Saved& saved : recipe->saved) {
    if (--saved.content->saves == 0) note_waiting(*saved.content);
  }
  live_saves -= recipe->saved.size();
  delete recipe;
}

bool takes_over(Storage::Block& block) {
  const Shared<Cell> cell = part(block);
  Content* resident = std::exchange(cell->resident, nullptr);
  if (!resident) return false;
  bytes_kept += resident->bytes;
  if (resident->device != kHost) return false;
  resident->own = Storage::share(&block);
  return true;
}

Content* content_of(const Tensor& tensor) {
  Cell& cell = cell_for(tensor);
  if (tensor->storage.is_exposed()) return copy_of(cell, *tensor);
  if (!cell.current) {
    if (tensor->device != kHost) fail(ErrorKind::RuntimeError, "the tensor was never computed");
    cell.resident = new_current(cell);
    cell.resident->data = static_cast<char*>(cell.block->data);
  }
  return cell.current;
}

Layout* shared_layout(const Dims& shape, const Dims& strides) {
  static auto& recent = *new std::array<Shared<Layout>, 1024>;
  uint64_t hash = 1;
  for (int64_t size : shape) hash = mixed(hash, size);
  for (int64_t stride : strides) hash = mixed(hash, stride);
  Shared<Layout>& layout = recent[(hash >> 32) % recent.size()];
  if (!layout || layout->shape != shape || layout->strides != strides) {
    layout = new Layout{.count = product(shape), .shape = shape, .strides = strides};
  }
  return layout;
}

Operand layout_of(const Tensor& tensor) {
  Operand layout{.kind = Operand::Kind::Memory,
                 .dtype = tensor->dtype,
                 .layout = shared_layout(tensor->shape, tensor->strides)};
  const auto* start = static_cast<char*>(tensor->storage.root()->data);
  if (!tensor->storage.is_exposed() && tensor->data != start) {
    layout.offset = (tensor->as<char>() - start) / itemsize(tensor->dtype);
  }
  return layout;
}

Operand operand_of(const Tensor& tensor) {
  if (!tensor) return {};
  if (tensor->weak) {
    Operand number{.kind = Operand::Kind::Number, .dtype = tensor->dtype};
    std::memcpy(&number.offset, tensor->data, itemsize(tensor->dtype));
    return number;
  }
  Operand operand = layout_of(tensor);
  operand.content = content_of(tensor);
  return operand;
}

Content* new_content(const Tensor& tensor) {
  Content* content = new_current(cell_for(tensor));
  if (tensor->device == kHost) return content;
  content->device = tensor->device;
  content->dtype = tensor->dtype;
  content->shape = {static_cast<int64_t>(content->bytes / itemsize(tensor->dtype))};
  content->thread = this_thread();
  return content;
}

Content* begin_content(const Tensor& tensor) {
  Content* content = new_content(tensor);
  note_waiting(*content);
  return content;
}

// A tensor that is written to never has an element twice.
bool covers(const Operand& operand, size_t bytes) {
  return static_cast<size_t>(operand.count() * itemsize(operand.dtype)) == bytes;
}

bool is_whole(const Tensor& tensor) {
  const size_t bytes = tensor->numel() * itemsize(tensor->dtype);
  return tensor->is_contiguous() && !tensor->storage.is_exposed() &&
         bytes == tensor->storage.root()->bytes;
}

void evict(Cell& cell) {
  if (!cell.resident) return;
  keep_copy(*cell.resident, cell.resident->data);
  cell.resident = nullptr;
}

void forget(Cell& cell) {
  cell.current = nullptr;
  evict(cell);
  part(*cell.block);
}

void drop_sources(Content& content) {
  if (content.kernel.step) content.kernel.step->made[content.kernel.output] = nullptr;
  content.kernel = content.shortcut = {};
}

void note_waiting(Content& content) {
  if (!content.is_pending() || !content.is_shown()) return;
  if (content.home->position != Cell::kUnlisted) return;
  content.home->position = waiting.size();
  waiting.push_back(content.home);
}

Contents waiting_contents(Device device) {
  Contents contents;
  for (size_t i = waiting.size(); i-- > 0;) {
    Content* content = waiting[i]->current;
    if (content && content->is_pending() && content->saves == 0) {
      if (content->device == device) contents.push_back(content);
    } else {
      unlist(*waiting[i]);
    }
  }
  return contents;
}

}  // namespace proa::lazy
