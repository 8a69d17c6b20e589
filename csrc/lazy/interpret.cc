// Runs waiting steps through the eager kernels, and puts results where tensors look for them.
#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "core/trace.h"
#include "kernels/copy.h"
#include "lazy/run.h"
#include "ops/kernel_call.h"
#include "python/convert.h"

namespace proa::lazy {
namespace {

constexpr size_t kMostKernels = 4096;
constexpr int64_t kLongKernel = 16384;  // elements, beyond which the GIL is let go

struct HashWords {
  size_t operator()(const Words& words) const {
    size_t hash = 0;
    for (int64_t word : words) hash = mixed(hash, word);
    return hash;
  }
};

const KernelCall& kernel_of(const Step& step) {
  static auto& bound = *new std::unordered_map<Words, KernelCall, HashWords>;
  Words key = step.parameters;
  key.push_back(reinterpret_cast<intptr_t>(step.op));
  key.push_back(static_cast<int64_t>(step.promoted));
  if (const auto found = bound.find(key); found != bound.end()) return found->second;
  KernelCall call = [](Arrays inputs, Arrays results) { kernels::copy(*inputs[0], *results[0]); };
  if (std::strcmp(step.op, "copy_") != 0) {
    call = bind_kernel(step.op, parameter_tuple(step.parameters).get(), step.promoted);
  }
  if (bound.size() == kMostKernels) bound.clear();
  return bound.emplace(std::move(key), std::move(call)).first->second;
}

Array array_in(char* memory, const Operand& layout) {
  return {memory + layout.offset * itemsize(layout.dtype), layout.shape(), layout.strides(),
          layout.dtype};
}

void copy_bytes(const void* from, void* to, size_t bytes) {
  const Dims shape{static_cast<int64_t>(bytes)};
  kernels::copy({const_cast<void*>(from), shape, {1}, DType::UInt8},
                {to, shape, {1}, DType::UInt8});
}

// An earlier content may pass through its storage's memory on the way to the current one.
bool goes_home(const Content& content) {
  const Cell* home = content.home;
  if (content.device != kHost) return false;
  if (!home || !home->block || !home->current || home->current->data) return false;
  return !home->resident || home->resident->serial < content.serial;
}

// Whether nothing but this step needs the content, and its kernel can write over what it reads.
bool is_last_use(const Step& step, const Content& content) {
  uint32_t uses = 0;
  for_each_read(step, [&](const Content& read) { uses += &read == &content; });
  return step.overwrites() && uses == content.references;
}

// The memory for a result. It holds the elements of `kept`, if that is given.
Storage memory_for(const Step& step, Content* content, const Content* kept, size_t bytes) {
  Storage memory;
  if (content && goes_home(*content)) {
    Cell& home = *content->home;
    memory = Storage::share(home.block);
    const bool is_there = kept && kept == home.resident;
    if (home.resident && !is_last_use(step, *home.resident)) evict(home);
    home.resident = nullptr;
    if (is_there) return memory;
  } else if (kept && kept->own.is_exclusive() && is_last_use(step, *kept)) {
    return kept->own;
  } else {
    memory = Storage::allocate(bytes);
  }
  if (kept) copy_bytes(kept->data, memory.data(), bytes);
  return memory;
}

using Made = SmallVector<Shared<Content>, 1>;

void launch(const Step& step, const Made& made) {
  const KernelCall& kernel = kernel_of(step);
  SmallVector<Storage, 1> memory;
  SmallVector<Array, 4> arrays;
  SmallVector<const Array*, 4> pointers;
  arrays.reserve(step.operands.size() + made.size());
  for (int64_t i = 0; i < made.size(); ++i) {
    const Operand& result = step.results[i];
    const size_t bytes = made[i] ? made[i]->bytes : result.count() * itemsize(result.dtype);
    memory.push_back(memory_for(step, made[i], result.content, bytes));
  }
  int64_t elements = 0;
  const auto add = [&](Array array) {
    elements += array.numel();
    arrays.push_back(std::move(array));
    pointers.push_back(&arrays.back());
  };
  for (const Operand& operand : step.operands) {
    if (operand.content) {
      add(array_in(operand.content->data, operand));
    } else if (operand.kind == Operand::Kind::Number) {
      add({const_cast<int64_t*>(&operand.offset), {}, {}, operand.dtype});
    } else {
      pointers.push_back(nullptr);
    }
  }
  for (int64_t i = 0; i < made.size(); ++i) {
    add(array_in(static_cast<char*>(memory[i].data()), step.results[i]));
  }
  {
    const GilRelease unlocked(elements > kLongKernel);
    const trace::Span span(step.op ? step.op : "copy_");
    const Arrays all(pointers.begin(), pointers.end());
    kernel(all.first(step.operands.size()), all.last(made.size()));
  }
  for (int64_t i = 0; i < made.size(); ++i) {
    if (made[i]) hold(*made[i], std::move(memory[i]));
  }
}

void run_skipped_pass(const Step& step, const Made& made) {
  Contents wanted(made.begin(), made.end());
  while (true) {
    std::erase_if(wanted, [](const Content* x) { return !x || !x->is_pending(); });
    if (wanted.empty()) return;
    const std::string cause = run_program(step.programs.get(), wanted).failure;
    if (!cause.empty()) fail(ErrorKind::RuntimeError, "its program failed: ", cause);
  }
}

// Eager mode would have raised before this step, so a tensor that it updates stays as it was.
void skip(const Step& step, const Made& made, const std::shared_ptr<const Error>& error) {
  for (Content* content : made) {
    if (!content || !content->is_pending()) continue;
    const Content* before = nullptr;
    for_each_read(step, [&](const Content& read) {
      if (read.home == content->home && read.data) before = &read;
    });
    if (before) {
      hold(*content, memory_for(step, content, before, content->bytes));
    } else {
      content->error = error;
      drop_sources(*content);
    }
  }
}

std::shared_ptr<const Error> blamed(const Step& step, const Error& error) {
  std::string message = std::string(step.op) + ": " + error.message;
  if (const Ref line = line_object(step.line); line.get() != Py_None) {
    PyObject* const* parts = PySequence_Fast_ITEMS(line.get());
    const Ref text = Ref::take(PyUnicode_FromFormat("%S:%S, in %S", parts[0], parts[1], parts[2]));
    message += "\n  at " + as_string(text.get(), "a line");
  }
  return std::make_shared<Error>(error.kind, std::move(message));
}

}  // namespace

std::shared_ptr<const Error> interpret(const Contents& targets) {
  std::shared_ptr<const Error> first;
  for (Shared<Step>& listed : steps_for(targets, Route::Kernels)) {
    if (PyErr_CheckSignals() < 0) throw PythonError();
    const Shared<Step> step = std::move(listed);  // so that its operands are freed on time
    if (std::ranges::none_of(step->made, std::identity())) continue;
    const Made made(step->made.begin(), step->made.end());
    std::shared_ptr<const Error> error;
    for_each_read(*step, [&](Content& read) {
      fetch(read);
      if (read.error) error = read.error;
    });
    try {
      if (!error) step->programs ? run_skipped_pass(*step, made) : launch(*step, made);
    } catch (const Error& failure) {
      error = blamed(*step, failure);
    }
    if (!error) continue;
    skip(*step, made, error);
    if (!first) first = error;
  }
  return first;
}

void hold(Content& content, Storage memory) {
  content.data = static_cast<char*>(memory.data());
  if (content.home && content.home->block == memory.root()) {
    content.home->resident = &content;
  } else {
    content.own = std::move(memory);
  }
  drop_sources(content);
}

void send_home(Content& content) {
  if (!content.is_shown() || !content.own) return;
  const Storage memory = Storage::share(content.home->block);
  evict(*content.home);
  copy_bytes(content.data, memory.data(), content.bytes);
  hold(content, memory);
  content.own = Storage();
}

}  // namespace proa::lazy
