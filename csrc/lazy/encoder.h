// Writes steps out for proa/lazy/_programs.py: as a key each time, and in full when it is to
// compile.
#pragma once

#include <algorithm>
#include <map>
#include <memory_resource>
#include <optional>
#include <unordered_map>

#include "lazy/run.h"
#include "python/convert.h"

namespace proa::lazy {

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
// On a device it is the whole content, and the offsets of its parts are among the numbers.
struct Input {
  Content* content;  // which a step keeps alive
  int64_t offset;
  Dims shape, strides;
  DType dtype;
};

// Leaves transposing and broadcasting to the program. `strides` places the operand in the input.
inline Input input_for(const Operand& operand, Dims& strides) {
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

// Writes [steps, outputs, inputs, offsets], and gathers what a run takes on the way.
template <class Writer>
class Encoder {
 public:
  // `known` is the `updated` of an earlier encoder of the same work.
  explicit Encoder(const Contents& wanted, const std::vector<int64_t>* known = nullptr)
      : steps(steps_for(wanted, Route::Shortcuts)), is_on_device_(wanted[0]->device != kHost) {
    for (const Step* step : steps) positions_.emplace(step, positions_.size());
    list(steps, [&](const Step* step) { write(*step); });
    list(wanted, [&](const Content* content) {
      write(source_for(*content));
      updated.push_back(known ? (*known)[updated.size()] : input_updated_by(*content, wanted));
      writer.integer(updated.back());
    });
    list(inputs, [&](const Input& input) {
      writer.dims(input.shape);
      writer.dtype(input.dtype);
    });
    writer.dims(offsets_);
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
      Content* content = operand.content;
      writer.integer(input(is_on_device_ ? Input{content, 0, content->shape, {}, content->dtype}
                                         : input_for(operand, strides)));
    } else {
      const bool is_number = operand.kind == Operand::Kind::Number;
      writer.integer(is_number ? kNumber : kNothing);
      writer.integer(is_number ? number(operand.dtype, operand.offset) : 0);
    }
    writer.integer(offset = 0);
  }

  void write_layout(const Operand& operand, int64_t offset, const Dims& strides) {
    writer.integer(is_on_device_ ? 0 : offset);
    writer.integer(is_on_device_ ? offset_position(operand) : -1);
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

  // Among the numbers; or -1 if the operand can lie nowhere else in its content.
  int64_t offset_position(const Operand& operand) {
    if (!operand.content || operand.count() == 0) return -1;
    const size_t reach = extent({nullptr, operand.shape(), operand.strides()});
    if (reach * itemsize(operand.dtype) == operand.content->bytes) return -1;
    const auto [known, is_new] = offset_positions_.try_emplace({operand.content, operand.offset});
    if (is_new) offsets_.push_back(known->second = number(DType::Int64, operand.offset));
    return known->second;
  }

  // A device's content is written over only if nothing will need it afterwards.
  int64_t handle_updated_by(const Content& content, const Contents& wanted) {
    const auto found = inputs_of_.find(content.home->resident);
    if (found == inputs_of_.end()) return -1;
    if (!release_) release_.emplace(wanted, steps);
    return release_->references_left(*found->first) == 0 ? found->second : -1;
  }

  int64_t input_updated_by(const Content& content, const Contents& wanted) {
    if (!content.is_shown()) return -1;
    if (is_on_device_) return handle_updated_by(content, wanted);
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
    has_failed_input |= static_cast<bool>(input.content->error);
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

  const bool is_on_device_;
  Dims offsets_;  // their positions among the numbers
  std::optional<Release> release_;
  std::pmr::monotonic_buffer_resource memory_{16 << 10};
  std::pmr::map<std::pair<const Content*, int64_t>, int64_t> offset_positions_{&memory_};
  std::pmr::unordered_map<const Step*, int64_t> positions_{steps.size(), &memory_};
  std::pmr::unordered_map<uint64_t, int64_t> origins_{{{0, 0}}, 2 * steps.size(), &memory_};
  std::pmr::unordered_multimap<const Content*, int64_t> inputs_of_{steps.size(), &memory_};
};

}  // namespace proa::lazy
