#include "runtime/plan.h"

#include "core/allocator.h"
#include "core/pool.h"
#include "kernels/copy.h"

namespace proa::runtime {
namespace {

// Steps are made for contiguous inputs, so any other is copied first.
struct Gather {
  Array strided;
  Array dense;
};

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
  for (PyObject* argument : arguments) {
    const Array& input = impl_of(argument);
    if (input.is_contiguous()) {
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
    run_steps(steps, bases.data(), memory.as<char>() + arena_bytes);
    for (size_t i = 0; i < write_backs.size(); ++i) {
      kernels::copy(write_backs[i].source.resolve(bases.data()), targets[i]);
    }
  }
  for (const WriteBack& write : write_backs) storages[write.input].bump_version();

  Ref list = Ref::take(PyList_New(outputs.size()));
  for (int64_t i = 0; i < outputs.size(); ++i) PyList_SET_ITEM(list.get(), i, outputs[i].release());
  return list;
}

}  // namespace proa::runtime
