#include "runtime/plan.h"

#include <algorithm>

#include "core/allocator.h"
#include "core/pool.h"
#include "core/sanitizer.h"
#include "core/trace.h"
#include "kernels/copy.h"
#include "lazy/lazy.h"
#include "python/profiler.h"

namespace proa::runtime {
namespace {

// Steps are made for contiguous inputs, so any other is copied first. So is one that they update
// in place, if it shares memory with another.
struct Gather {
  Array strided;
  Array dense;
};

// For each argument, whether the range of addresses that it spans meets another's.
std::vector<bool> find_overlaps(std::span<PyObject* const> arguments) {
  struct Range {
    const char* begin;
    const char* end;
    size_t index;
  };
  std::vector<Range> ranges;
  ranges.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Array& array = impl_of(arguments[i]);
    if (array.numel() == 0) continue;
    const char* begin = array.as<char>();
    ranges.push_back({begin, begin + extent(array) * itemsize(array.dtype), i});
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<bool> overlaps(arguments.size());
  const Range* farthest = nullptr;
  for (const Range& range : ranges) {
    if (farthest && range.begin < farthest->end) {
      overlaps[range.index] = overlaps[farthest->index] = true;
    }
    if (!farthest || range.end > farthest->end) farthest = &range;
  }
  return overlaps;
}

// The arguments that cannot be updated in place on this run. Empty where the plan updates none.
std::vector<bool> entangled_targets(std::span<const WriteBack> write_backs,
                                    std::span<PyObject* const> arguments) {
  if (std::ranges::none_of(write_backs, &WriteBack::in_place)) return {};
  const std::vector<bool> overlaps = find_overlaps(arguments);
  std::vector<bool> entangled(arguments.size());
  for (const WriteBack& write : write_backs) {
    entangled[write.input] = write.in_place() && overlaps[write.input];
  }
  return entangled;
}

}  // namespace

bool Plan::accepts(std::span<PyObject* const> arguments) const {
  if (arguments.size() != inputs.size() || (threads && threads != num_threads())) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_tensor(arguments[i])) return false;
    const TensorImpl& input = impl_of(arguments[i]);
    if (input.symbol || input.dtype != inputs[i].dtype || input.shape != inputs[i].shape)
      return false;
  }
  return std::none_of(write_backs.begin(), write_backs.end(), [&](const WriteBack& write) {
    return overlaps_itself(impl_of(arguments[write.input]));
  });
}

Ref Plan::run(std::span<PyObject* const> arguments) const {
  if (lazy::engaged) {
    const auto argument = [&](size_t i) { return Tensor(Ref::borrow(arguments[i])); };
    for (size_t i = 0; i < arguments.size(); ++i) lazy::before_read(argument(i));
    for (const Tensor& tensor : fixed) lazy::before_read(tensor);
    for (const WriteBack& write : write_backs) lazy::before_write(argument(write.input));
  }
  if (trace::enabled) keep_for_trace(owner);
  const Scratch memory(arena_bytes + scratch_bytes);
  SmallVector<void*, 32> bases{memory.as<void>()};
  bases.reserve(base_count());

  // Once Python objects are made or the GIL is released, other code may rebind the arguments. So
  // their storages are held, and all that the steps need of them is copied out first.
  SmallVector<Storage, 32> storages;
  SmallVector<Array, 4> targets;
  std::vector<Gather> gathers;
  storages.reserve(arguments.size());
  targets.reserve(write_backs.size());
  for (PyObject* argument : arguments) storages.push_back(impl_of(argument).storage);
  for (const WriteBack& write : write_backs) targets.push_back(impl_of(arguments[write.input]));
  const std::vector<bool> entangled = entangled_targets(write_backs, arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Array& input = impl_of(arguments[i]);
    if (input.is_contiguous() && (entangled.empty() || !entangled[i])) {
      bases.push_back(input.data);
      continue;
    }
    storages.push_back(Storage::allocate(input.numel() * itemsize(input.dtype)));
    bases.push_back(storages.back().data());
    gathers.push_back(
        {input, {bases.back(), input.shape, contiguous_strides(input.shape), input.dtype}});
  }

  SmallVector<Tensor, 8> outputs;
  for (const TensorType& type : results) {
    outputs.push_back(empty(type));
    bases.push_back(outputs.back()->data);
  }
  for (const Tensor& tensor : fixed) bases.push_back(tensor->data);

  {
    const GilRelease release(!brief);
    for (const Gather& gather : gathers) kernels::copy(gather.strided, gather.dense);
    set_accessible(bases[0], arena_bytes, false);
    run_steps(steps, stoppable, bases.data(), memory.as<char>() + arena_bytes, owner);
    set_accessible(bases[0], arena_bytes, true);
    for (size_t i = 0; i < write_backs.size(); ++i) {
      const Array source = write_backs[i].source.resolve(bases.data());
      if (source.data != targets[i].data) kernels::copy(source, targets[i]);
    }
  }
  for (const WriteBack& write : write_backs) storages[write.input].bump_version();

  Ref list = Ref::take(PyList_New(outputs.size()));
  for (int64_t i = 0; i < outputs.size(); ++i) PyList_SET_ITEM(list.get(), i, outputs[i].release());
  return list;
}

}  // namespace proa::runtime
