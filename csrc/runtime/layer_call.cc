#include "runtime/layer_call.h"

#include "kernels/layer.h"
#include "python/convert.h"

namespace proa::runtime {
namespace {

kernels::convolution::Window read_window(PyObject* object) {
  PyObject *stride, *padding, *dilation;
  long long groups;
  const char* layout;
  if (!PyArg_ParseTuple(object, "OOOLs", &stride, &padding, &dilation, &groups, &layout)) {
    throw PythonError();
  }
  return {as_dims(stride, "stride"), as_dims(padding, "padding"), as_dims(dilation, "dilation"),
          groups, layout};
}

const void* packed_once(const kernels::Layer& layer, const Array& weight, PyObject* cache) {
  if (layer.packed_size() == 0) return nullptr;
  const Ref key = Ref::take(to_python(layer.packed_layout()));
  if (PyObject* known = PyDict_GetItem(cache, key.get())) return as_tensor(known, "packed")->data;
  const Tensor packed = empty({layer.packed_size()}, weight.dtype);
  layer.pack(weight, packed->data);
  if (PyDict_SetItem(cache, key.get(), Ref::take(to_python(packed)).get()) < 0) throw PythonError();
  return packed->data;
}

}  // namespace

ArrayCall bind_layer(PyObject* details, std::span<const Operand> operands) {
  PyObject *window, *cache;
  int transposed, curve;
  unsigned long long address;
  double low, high;
  if (!PyArg_ParseTuple(details, "OpKO!ddi", &window, &transposed, &address, &PyDict_Type, &cache,
                        &low, &high, &curve)) {
    throw PythonError();
  }
  if (operands.size() != 5) fail(ErrorKind::TypeError, "a layer has 5 operands");
  Array weight = operands[1].layout;
  weight.data = reinterpret_cast<void*>(address);
  const std::shared_ptr<kernels::Layer> layer =
      window == Py_None ? kernels::product_layer(weight, transposed)
                        : kernels::convolution_layer(operands[0].layout, weight, operands[4].layout,
                                                     read_window(window), transposed);
  const void* packed = packed_once(*layer, weight, cache);
  const kernels::Activation activation{low, high, static_cast<kernels::Curve>(curve)};
  using Arrays = std::span<const Array* const>;
  return {[=](Arrays in, Arrays out) {
            layer->run({*in[0], *in[1], in[2], in[3], *out[0]}, packed, activation);
          },
          1};
}

}  // namespace proa::runtime
