// Hands steps to proa/lazy/_programs.py: as a key each time, and in full when it is to compile.
#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "generated/ops.h"
#include "lazy/run.h"
#include "python/convert.h"

namespace proa::lazy {
namespace {

constexpr size_t kFewestSteps = 3;  // that a program can improve on

// By a pass's likeness: its compiled runs, less a penalty each time that skipping it has forced a
// compilation. A wrong entry costs only time.
constexpr int64_t kTrusted = 2, kPenalty = 200;
constexpr size_t kMostLikenesses = 1024;
auto& trust = *new std::unordered_map<uint64_t, int64_t>;

// Where an operand comes from, as proa/lazy/_lowering.py has it.
enum From : int64_t { kNothing, kNumber, kInput, kStep };

// The structure of some steps, without their numbers and lines.
class KeyWriter {
 public:
  void open() { words_.push_back(INT64_MIN); }
  void close() { words_.push_back(INT64_MIN + 1); }
  void integer(int64_t value) { words_.push_back(value); }
  void dtype(DType value) { integer(static_cast<int64_t>(value)); }
  void dims(const Dims& dims) {
    integer(dims.size());
    words_.insert(words_.end(), dims.begin(), dims.end());
  }
  void op(const Step& step, int64_t scalar) {
    integer(reinterpret_cast<intptr_t>(step.op));
    dtype(step.promoted);
    integer(step.parameters.size());
    for (int64_t i = 0; i < step.parameters.size(); ++i) {
      integer(i == scalar ? 0 : step.parameters[i]);
    }
  }

  Ref result() const {
    return Ref::take(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(words_.data()),
                                               words_.size() * sizeof(int64_t)));
  }

 private:
  std::vector<int64_t> words_;
};

class ListWriter {
 public:
  ListWriter() { open(); }

  void open() { lists_.push_back(Ref::take(PyList_New(0))); }
  void close() {
    const Ref list = std::move(lists_.back());
    lists_.pop_back();
    append(list);
  }
  void integer(int64_t value) { append(Ref::take(PyLong_FromLongLong(value))); }
  void dtype(DType value) { append(Ref::take(to_python(value))); }
  void dims(const Dims& dims) { append(Ref::take(to_python(dims))); }
  void op(const Step& step, int64_t) {
    append(Ref::take(PyUnicode_FromString(step.op)));
    append(parameter_tuple(step.parameters));
    append(line_object(step.line));
  }

  Ref result() const { return lists_[0]; }

 private:
  void append(const Ref& item) {
    if (PyList_Append(lists_.back().get(), item.get()) < 0) throw PythonError();
  }

  std::vector<Ref> lists_;
};

// A part of a computed content. Its offset is not in the key, so each batch of a data set is alike.
struct Input {
  const Content* content;  // which a step keeps alive
  int64_t offset;
  Dims shape, strides;
  DType dtype;
};

// Leaves transposing and broadcasting to the program. `strides` places the operand in the input.
Input input_for(const Operand& operand, Dims& strides) {
  Input input{operand.content, operand.offset, operand.shape(), {}, operand.dtype};
  if (Array{nullptr, operand.shape(), operand.strides()}.is_contiguous()) {
    input.strides = strides = contiguous_strides(operand.shape());
    return input;
  }
  Dims order;
  for (int64_t d = 0; d < operand.shape().size(); ++d) {
    if (operand.shape()[d] != 1 && operand.strides()[d] != 0) order.push_back(d);
  }
  std::ranges::sort(order, {}, [&](int64_t d) { return std::pair(-operand.strides()[d], d); });
  input.shape.clear();
  for (int64_t d : order) {
    input.shape.push_back(operand.shape()[d]);
    input.strides.push_back(operand.strides()[d]);
  }
  const Dims dense = contiguous_strides(input.shape);
  strides = Dims(operand.shape().size());
  for (int64_t i = 0; i < order.size(); ++i) strides[order[i]] = dense[i];
  return input;
}

// Writes [steps, outputs, inputs], and gathers what a run takes on the way.
template <class Writer>
class Encoder {
 public:
  explicit Encoder(const Contents& wanted) : steps(steps_for(wanted, Route::Shortcuts)) {
    for (const Step* step : steps) positions_.emplace(step, positions_.size());
    list(steps, [&](const Step* step) { write(*step); });
    list(wanted, [&](const Content* content) {
      write(source_for(*content));
      updated.push_back(input_updated_by(*content));
      writer.integer(updated.back());
    });
    list(inputs, [&](const Input& input) {
      writer.dims(input.shape);
      writer.dtype(input.dtype);
    });
  }

  const std::vector<Shared<Step>> steps;
  Writer writer;
  std::vector<Input> inputs;
  std::vector<std::pair<DType, int64_t>> numbers;
  std::vector<int64_t> updated;  // for each output, the input that it is written over, or -1
  bool has_failed_input = false;

 private:
  template <class Items, class Write>
  void list(const Items& items, const Write& write) {
    writer.open();
    for (const auto& item : items) {
      writer.open();
      write(item);
      writer.close();
    }
    writer.close();
  }

  void write(const Step& step) {
    const int64_t scalar = scalar_position(step.parameters);
    writer.op(step, scalar);
    writer.integer(step.kind == Step::Kind::Kernel);
    const Words& words = step.parameters;
    writer.integer(scalar < 0 ? -1 : number(static_cast<DType>(words[scalar - 1]), words[scalar]));
    list(step.operands, [&](const Operand& operand) { write(operand, step); });
    list(step.results, [&](const Operand& result) { write_result(result, step); });
    list(step.targets, [&](const Origin& origin) { write(origin); });
  }

  void write(const Source& source) {
    writer.integer(positions_.at(source.step));
    writer.integer(source.output);
  }

  void write(const Origin& origin) {
    const auto known = origins_.try_emplace(origin.number, origins_.size()).first;
    writer.integer(known->second);
    writer.integer(origin.output);
  }

  void write_source(const Operand& operand, const Step& reader, int64_t& offset, Dims& strides) {
    if (operand.content && operand.content->is_pending()) {
      writer.integer(kStep);
      return write(source_for(*operand.content, reader.serial));
    }
    if (operand.content) {
      writer.integer(kInput);
      writer.integer(input(input_for(operand, strides)));
    } else {
      const bool is_number = operand.kind == Operand::Kind::Number;
      writer.integer(is_number ? kNumber : kNothing);
      writer.integer(is_number ? number(operand.dtype, operand.offset) : 0);
    }
    writer.integer(offset = 0);
  }

  void write_layout(const Operand& operand, int64_t offset, const Dims& strides) {
    writer.integer(offset);
    writer.dims(operand.shape());
    writer.dims(strides);
    writer.dtype(operand.dtype);
    write(operand.origin);
    writer.integer(operand.rewritten);
  }

  void write(const Operand& operand, const Step& reader) {
    int64_t offset = operand.offset;
    Dims strides = operand.strides();
    write_source(operand, reader, offset, strides);
    write_layout(operand, offset, strides);
  }

  // Its source is the whole of the content that it changes a part of.
  void write_result(const Operand& result, const Step& step) {
    Operand whole{.dtype = result.dtype, .content = result.content};
    if (result.content) {
      const auto count = static_cast<int64_t>(result.content->bytes / itemsize(result.dtype));
      whole.layout = shared_layout({count}, {1});
    }
    Dims strides;
    write_source(whole, step, whole.offset, strides);
    write_layout(result, result.offset, result.strides());
  }

  int64_t input_updated_by(const Content& content) const {
    if (!content.is_shown()) return -1;
    int64_t position = -1;
    const auto [first, last] = inputs_of_.equal_range(content.home->resident);
    for (auto at = first; at != last; ++at) {
      const Input& input = inputs[at->second];
      const Array array{nullptr, input.shape, input.strides, input.dtype};
      const size_t bytes = array.numel() * itemsize(array.dtype);
      if (bytes == content.bytes && array.is_contiguous())
        position = std::max(position, at->second);
    }
    return position;
  }

  int64_t number(DType dtype, int64_t bits) {
    numbers.emplace_back(dtype, bits);
    return numbers.size() - 1;
  }

  int64_t input(Input input) {
    has_failed_input |= !input.content->data;
    const auto [first, last] = inputs_of_.equal_range(input.content);
    for (auto at = first; at != last; ++at) {
      const Input& known = inputs[at->second];
      const bool same_layout = known.shape == input.shape && known.strides == input.strides;
      if (same_layout && known.offset == input.offset) return at->second;
    }
    inputs_of_.emplace(input.content, inputs.size());
    inputs.push_back(std::move(input));
    return inputs.size() - 1;
  }

  std::pmr::monotonic_buffer_resource memory_{16 << 10};
  std::pmr::unordered_map<const Step*, int64_t> positions_{steps.size(), &memory_};
  std::pmr::unordered_map<uint64_t, int64_t> origins_{{{0, 0}}, 2 * steps.size(), &memory_};
  std::pmr::unordered_multimap<const Content*, int64_t> inputs_of_{steps.size(), &memory_};
};

// It borrows the memory under a storage of its own: the real one may show a later content.
Tensor tensor_for(const Input& input) {
  Tensor tensor = new_tensor();
  tensor->storage = Storage::borrow(Ref());
  char* data = input.content->data + input.offset * itemsize(input.dtype);
  static_cast<Array&>(*tensor) = {data, input.shape, input.strides, input.dtype};
  return tensor;
}

Ref number_tuple(const std::vector<std::pair<DType, int64_t>>& numbers) {
  Ref tuple = Ref::take(PyTuple_New(numbers.size()));
  for (size_t i = 0; i < numbers.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, number_object(numbers[i].first, numbers[i].second).release());
  }
  return tuple;
}

template <class... Objects>
Ref call(PyObject* object, const char* method, const Objects&... arguments) {
  const Ref name = Ref::take(PyUnicode_InternFromString(method));
  return Ref::take(PyObject_CallMethodObjArgs(object, name.get(), arguments.get()..., nullptr));
}

// Counts the references that would go if `wanted` were computed, without dropping any.
class Release {
 public:
  Release(const Contents& wanted, const std::vector<Shared<Step>>& listed) {
    for (const Step* step : listed) ++dropped_[step];
    for (const Content* content : wanted) drop_sources_of(*content);
    while (!dead_.empty()) {
      const Step& step = *dead_.back();
      dead_.pop_back();
      for (const Step* used : step.uses) drop(used);
      for_each_read(step, [&](const Content& read) {
        if (++dropped_[&read] == read.references) drop_sources_of(read);
      });
    }
  }

  uint32_t references_left(const Content& content) {
    return content.references - dropped_[&content];
  }

 private:
  void drop(const Step* step) {
    if (step && ++dropped_[step] == step->references) dead_.push_back(step);
  }
  void drop_sources_of(const Content& content) {
    drop(content.kernel.step);
    drop(content.shortcut.step);
  }

  std::pmr::monotonic_buffer_resource memory_{16 << 10};
  std::pmr::unordered_map<const void*, uint32_t> dropped_{&memory_};
  std::vector<const Step*> dead_;
};

using Key = Encoder<KeyWriter>;

// Gives the memory that the program writes over, for each output. What that holds is copied first
// if anything but the program's own steps needs it.
std::vector<Storage> clear_targets(const Key& key, const Contents& wanted) {
  std::vector<Storage> targets(wanted.size());
  if (std::ranges::max(key.updated) < 0) return targets;
  Release release(wanted, key.steps);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (key.updated[i] < 0) continue;
    Cell& home = *wanted[i]->home;
    targets[i] = Storage::share(home.block);
    if (release.references_left(*home.resident) > 0) evict(home);
  }
  return targets;
}

// Null if a kernel failed: the eager kernels can tell which. No Python runs after the plan, where
// an interrupt would lose the results of a program that has already written to its inputs.
Ref execute(const Ref& network, const Ref& inputs, std::string& failure) {
  try {
    const Ref results = call(network.get(), "_run", inputs);
    return results.get() == Py_None ? call(network.get(), "execute", inputs) : results;
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const Ref error[] = {Ref::take(type), value ? Ref::take(value) : Ref(),
                         traceback ? Ref::take(traceback) : Ref()};
    failure = as_string(Ref::take(PyObject_Repr(value)).get(), "an error");
    return {};
  }
}

// Gives the memory of each of `wanted`, or nothing.
std::vector<Storage> run(const Ref& network, const Ref& fed, const Key& key, const Contents& wanted,
                         std::string& failure) {
  Tensors inputs;
  for (const Input& input : key.inputs) inputs.push_back(tensor_for(input));
  for (const Tensor& number : as_tensors(fed.get(), "the numbers")) inputs.push_back(number);
  std::vector<Storage> memory = clear_targets(key, wanted);
  const Ref answer = execute(network, Ref::take(to_python(inputs)), failure);
  if (!answer) return {};
  Tensors results = as_tensors(answer.get(), "a program's results");
  auto next = results.begin();
  for (Storage& storage : memory) {
    if (storage) continue;
    const Tensor& result = *next++;
    const bool is_own = result->storage.is_exclusive() && result->data == result->storage.data();
    storage = (is_own && result->is_contiguous() ? result : ad::clone(result))->storage;
  }
  for (const Step* step : key.steps) {
    for_each_read(*step, [](Content& read) { read.passed_over = true; });
    if (step->kind != Step::Kind::Pass) continue;
    if (trust.size() == kMostLikenesses) trust.clear();
    int64_t& runs = trust[step->likeness];
    runs = std::min(runs + 1, kTrusted);
  }
  return memory;
}

// Leaves `results` empty unless a program has run.
Outcome try_program(PyObject* programs, const Contents& wanted, std::vector<Storage>& results) {
  const uint64_t turns = turns_taken;
  const Key key(wanted);
  const auto is_skipped = [](const Step* step) { return static_cast<bool>(step->programs); };
  const bool is_needed = std::ranges::any_of(key.steps, is_skipped);
  if (key.has_failed_input) return {{}, "it depends on an op that failed"};
  if (key.steps.size() < kFewestSteps && !is_needed) return {};
  const Ref numbers = number_tuple(key.numbers);
  const Ref tracked = Ref::take(PyBool_FromLong(std::ranges::any_of(key.steps, &Step::tracked)));
  const Ref structure = call(programs, "find", key.writer.result(), tracked);
  const Ref need = Ref::borrow(is_needed ? Py_True : Py_False);
  if (call(structure.get(), "wants_compiling", numbers, need).get() == Py_True) {
    for (const Step* step : key.steps) {
      if (is_skipped(step)) trust[step->likeness] = -kPenalty;
    }
    const Ref work = Encoder<ListWriter>(wanted).writer.result();
    if (turns == turns_taken) call(structure.get(), "compile", work, numbers);
  }
  const Ref network = Ref::take(PyObject_GetAttrString(structure.get(), "network"));
  if (network.get() == Py_None) return {structure, "it cannot be compiled"};
  const Ref fed = call(structure.get(), "begin_run", numbers);
  // A finalizer that read a value meanwhile has changed the work.
  if (turns != turns_taken) return {};
  Outcome outcome;
  results = run(network, fed, key, wanted, outcome.failure);
  return outcome;
}

}  // namespace

bool is_usually_compiled(const Step& pass) {
  const auto found = trust.find(pass.likeness);
  return found != trust.end() && found->second == kTrusted;
}

Outcome run_program(PyObject* programs, const Contents& wanted) {
  std::vector<Storage> results;
  Outcome outcome = try_program(programs, wanted, results);
  // All are computed before any goes home, so the steps let go of what is about to be overwritten.
  // Gradients and what nodes saved go only when they are read, since most are dropped unread.
  std::vector<Content*> going;
  for (size_t i = 0; i < results.size(); ++i) {
    Content& content = *wanted[i];
    if (!content.is_pending()) continue;
    const bool is_gradient = source_for(content).step->kind == Step::Kind::Pass;
    if (!is_gradient && content.saves == 0) going.push_back(&content);
    hold(content, std::move(results[i]));
  }
  for (Content* content : going) send_home(*content);
  return outcome;
}

}  // namespace proa::lazy
