// The work that waits: steps, and the contents that they read and give.
//
// Each write gives a storage a new Content, so this is a graph without mutation. It is kept by
// reference counts: what no tensor can show any more is dropped unrun. The GIL guards it all.
#pragma once

#include <vector>

#include "core/error.h"
#include "core/sanitizer.h"
#include "lazy/lazy.h"

namespace proa::lazy {

struct Content;
struct Layout;

void destroy(Cell* cell);
void destroy(Content* content);
void destroy(Layout* layout);
void destroy(Step* step);

template <class T>
class Shared {
 public:
  Shared(T* object = nullptr) : object_(object) {
    if (object_) ++object_->references;
  }
  Shared(const Shared& other) : Shared(other.object_) {}
  Shared(Shared&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  ~Shared() {
    if (object_ && --object_->references == 0) destroy(object_);
  }
  Shared& operator=(Shared other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  T* operator->() const { return object_; }
  operator T*() const { return object_; }

 private:
  T* object_;
};

// Recording makes and frees thousands of these for each step of a loop, so they are reused.
template <class T>
class Pooled {
 public:
  static void* operator new(size_t bytes) {
    if (!spare_) return ::operator new(bytes);
    --spare_count_;
    return std::exchange(spare_, *static_cast<void**>(spare_));
  }
  static void operator delete(void* memory) {
    if (spare_count_ == kMostSpare) return ::operator delete(memory);
    ++spare_count_;
    *static_cast<void**>(memory) = std::exchange(spare_, memory);
  }

 private:
  static constexpr int kMostSpare = kSanitized ? 0 : 8192;
  static inline void* spare_ = nullptr;
  static inline int spare_count_ = 0;
};

using Contents = std::vector<Shared<Content>>;
using Words = SmallVector<int64_t, 6>;

// Never 0.
uint64_t this_thread();

// Contents and steps are numbered as they are made, which is an order to run them in.
uint64_t next_serial();

inline uint64_t mixed(uint64_t hash, int64_t word) {
  return (hash ^ word) * 0x9e3779b97f4a7c15 + (hash >> 29);
}

// What is known here of one storage.
struct Cell : Pooled<Cell> {
  static constexpr size_t kUnlisted = SIZE_MAX;

  uint32_t references = 0;
  Storage::Block* block = nullptr;  // null once no tensor is left
  Shared<Content> current;          // what its tensors show; null if that is just the memory
  Content* resident = nullptr;      // what its memory holds, if anything still needs that
  Contents copies;                  // of parts of memory that another library may write to
  size_t position = kUnlisted;      // in the list of cells that wait
};

// One output of one step.
struct Source {
  Shared<Step> step;
  int32_t output = 0;
};

// All the elements of a storage at one time.
struct Content : Pooled<Content> {
  bool is_pending() const { return !data && !handle && !error; }
  bool is_shown() const { return home && home->current == this; }

  uint32_t references = 0;
  uint32_t saves = 0;  // by nodes, for a backward pass
  uint64_t serial = next_serial();
  size_t bytes = 0;
  char* data = nullptr;  // in the home's memory, or else in `own`
  Storage own;
  Shared<Cell> home;
  const char* copied_from = nullptr;
  std::shared_ptr<const Error> error;
  Source kernel;             // until it is computed
  Source shortcut;           // another way to it, for a program: an op with a gradient, or a pass
  uint64_t wanted_at = 0;    // the site of a flush that needed it while a node had it saved
  bool passed_over = false;  // a program has computed it on its way, and not kept it

  // On a device, the elements are behind `handle`, which no other content has. They are in `own`
  // only where the host's kernels have had to look for an error.
  Device device = kHost;
  DType dtype = DType::Float32;
  Dims shape;
  Ref handle;
  uint64_t thread = 0;  // whose flushes compute it unasked; 0 for none
};

// Where a gradient goes, by a number that outlives the node or leaf. 0 is nowhere.
struct Origin {
  uint64_t number = 0;
  uint32_t output = 0;
  friend bool operator==(const Origin&, const Origin&) = default;
};

// Where a tensor's elements are, which tells whether it has changed.
struct Identity {
  uint64_t serial = 0;
  const void* data = nullptr;
  friend bool operator==(const Identity&, const Identity&) = default;
};

// Operands share these. Recording is bound by cache misses, so a step is kept small.
struct Layout {
  uint32_t references = 0;
  int64_t count = 1;
  Dims shape, strides;
};
Layout* shared_layout(const Dims& shape, const Dims& strides);

struct Operand {
  enum class Kind : uint8_t { Absent, Number, Memory };

  int64_t count() const { return layout ? layout->count : 1; }
  const Dims& shape() const { return layout ? layout->shape : kNoDims; }
  const Dims& strides() const { return layout ? layout->strides : kNoDims; }

  static inline const Dims kNoDims;

  Kind kind = Kind::Absent;
  DType dtype = DType::Float32;
  bool rewritten = false;  // since the node that is its origin made it
  Shared<Content> content;
  int64_t offset = 0;  // in elements; or a number's bits
  Shared<Layout> layout;
  Origin origin;
};

struct Line {
  Ref code;
  int instruction = 0;
};

inline bool is_in_place(Launch launch) {
  return launch == Launch::InPlace || launch == Launch::Overwriting;
}

struct Step : Pooled<Step> {
  enum class Kind : uint8_t {
    Kernel,
    Op,   // an op with a node, as the user called it
    Pass  // its operands are the roots and then their seeds; its results say by what
  };

  explicit Step(Kind kind, const char* op) : kind(kind), op(op) {}
  bool overwrites() const { return is_in_place(launch); }

  uint32_t references = 0;
  const Kind kind;
  const char* const op;
  const uint64_t serial = next_serial();
  DType promoted = DType::Float32;
  bool tracked = false;  // takes part in autograd
  Launch launch = Launch::Kernel;
  Device device = kHost;       // of a pass
  bool ran_kernels = false;    // of a pass: some did not wait, and a program would repeat them
  bool follows_flush = false;  // of a pass: a part of its forward pass has run
  bool is_complete = false;    // of a pass: it has ended, and one `grad` op gives its results
  bool keeps_graph = false;    // of a pass
  bool is_nested = false;      // of a pass: it runs nodes that another made
  Words parameters;
  SmallVector<Operand, 2> operands;
  SmallVector<Operand, 1> results;  // with a content where the rest of that stays as it is
  SmallVector<Content*, 1> made;    // by a kernel or skipped pass; null once gone or computed
  std::vector<Shared<Step>> uses;   // of a pass: the steps whose nodes it ran
  std::vector<Origin> targets;      // of a pass
  uint64_t likeness = 0;            // of a pass: a hash of its nodes
  Ref programs;                     // of a pass that was skipped, and so has no kernels
  Line line;
  uint64_t visit = 0;  // scratch for one walk at a time, as is `index`
  int32_t index = 0;
};

struct Recipe : Pooled<Recipe> {
  struct Saved {
    Shared<Content> content;
    const void* data;
    uint32_t version;
    bool required_grad;
  };

  Shared<Step> step;
  Ref programs;  // null on a device
  SmallVector<Saved, 2> saved;
  SmallVector<Identity, 1> outputs;
};

inline Cell* cell_of(const Tensor& tensor) {
  return tensor && tensor->storage ? tensor->storage.root()->cell : nullptr;
}

// What the tensor's storage holds now. For memory that another library may write to, it is a copy
// of the tensor's part.
Content* content_of(const Tensor& tensor);
Operand operand_of(const Tensor& tensor);
Operand layout_of(const Tensor& tensor);
// Gives the tensor's storage a new content. The second lists it as one that is to be computed.
Content* new_content(const Tensor& tensor);
Content* begin_content(const Tensor& tensor);
// Whether the operand has each element of `bytes` exactly once.
bool covers(const Operand& operand, size_t bytes);
// Whether the tensor has each element of its storage, in order.
bool is_whole(const Tensor& tensor);

// Moves what the cell's memory holds elsewhere, for those who still need it.
void evict(Cell& cell);
// Makes the storage plain memory again. Its content must have been computed.
void forget(Cell& cell);
// Cuts a content off from the steps that would compute it.
void drop_sources(Content& content);

// The pending contents that tensors show, but for those that nodes keep for a backward pass.
Contents waiting_contents(Device device);
void note_waiting(Content& content);

// The memory that nothing but waiting steps have kept alive since this was last set to 0.
extern size_t bytes_kept;
// The sum of all contents' `saves`.
extern int64_t live_saves;

// Parameters as words, and back as the tuple of a descriptor's values.
void append_parameter(Words& words, const Argument& argument);
Ref parameter_tuple(const Words& words);
// The position of the word that holds a Scalar parameter's bits, after its dtype; or -1.
int64_t scalar_position(const Words& words);
Ref number_object(DType dtype, int64_t bits);

}  // namespace proa::lazy
