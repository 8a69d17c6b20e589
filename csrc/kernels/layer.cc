#include "kernels/layer.h"

#include "kernels/convolution/forward.h"
#include "kernels/convolution/pointwise.h"
#include "kernels/convolution/weights.h"
#include "kernels/panels/packed_gemm.h"

namespace proa::kernels {
namespace {

using namespace convolution;

// Winograd's weights are four times the size, which past this is not worth keeping.
constexpr int64_t kMostTransformedBytes = 12 << 20;

template <class T>
class ProductLayer : public Layer {
 public:
  ProductLayer(const Dims& weight, bool transposed)
      : transposed_(transposed), k_(weight[transposed]), n_(weight[!transposed]) {}

  int64_t packed_size() const override { return packed_matrix_size(k_, n_, sizeof(T)); }
  Dims packed_layout() const override { return {}; }

  void pack(const Array& weight, void* packed) const override {
    pack_matrix<T>({weight.as<T>(), weight.strides[transposed_], weight.strides[!transposed_]}, k_,
                   n_, static_cast<T*>(packed));
  }

  void run(const Operands& o, const void* packed, Activation activation) const override {
    const Staged input = dense(o.input), bias = dense(o.bias), residual = dense(o.residual);
    const Gemm<T> product{.m = o.result.numel() / n_,
                          .n = n_,
                          .k = k_,
                          .a = {input.as<T>(), k_, 1},
                          .b = {},
                          .c = {o.result.as<T>(), n_, 1},
                          .addend = {bias.as<T>(), 0, 1}};
    packed_gemm<T>(product, static_cast<const T*>(packed), {nullptr, residual.as<T>(), activation});
  }

 private:
  bool transposed_;
  int64_t k_, n_;
};

template <class T>
class ConvolutionLayer : public Layer {
 public:
  explicit ConvolutionLayer(const Geometry& geometry)
      : geometry_(geometry), plan_(plan_for(Pass::PackedForward)) {
    if (packed_size() == 0) plan_ = plan_for(Pass::Forward);
  }

  int64_t packed_size() const override {
    if (is_pointwise(geometry_)) return 0;
    const int64_t size = plan_.panels * plan_.panel_size;
    return plan_.method == Method::Winograd && size * sizeof(T) > kMostTransformedBytes ? 0 : size;
  }

  Dims packed_layout() const override {
    Dims layout{static_cast<int64_t>(plan_.method)};
    for (const Axis& axis : plan_.geometry.axes) {
      for (const Axis::Tap& tap : axis.taps)
        layout.push_back(tap.phase < axis.phases ? tap.phase : -1);
    }
    return layout;
  }

  void pack(const Array& weight, void* packed) const override {
    pack_weight(plan_, dense(weight).as<T>(), {0, plan_.panels}, static_cast<T*>(packed));
  }

  void run(const Operands& o, const void* packed, Activation activation) const override {
    convolve<T>(geometry_, plan_,
                {.source = dense(o.input).as<T>(),
                 .weight = dense(o.weight).as<T>(),
                 .packed = static_cast<const T*>(packed),
                 .target = o.result.as<T>(),
                 .epilogue = {dense(o.bias).as<T>(), dense(o.residual).as<T>(), activation}});
  }

 private:
  Plan plan_for(Pass pass) const {
    return {geometry_, best_method(geometry_, pass, sizeof(T)), pass, sizeof(T)};
  }

  Geometry geometry_;
  Plan plan_;
};

template <template <class> class Kind, class... Arguments>
std::unique_ptr<Layer> make_layer(DType dtype, const Arguments&... arguments) {
  if (dtype == DType::Float64) return std::make_unique<Kind<double>>(arguments...);
  return std::make_unique<Kind<float>>(arguments...);
}

}  // namespace

std::unique_ptr<Layer> product_layer(const Array& weight, bool transposed) {
  return make_layer<ProductLayer>(weight.dtype, weight.shape, transposed);
}

std::unique_ptr<Layer> convolution_layer(const Array& input, const Array& weight,
                                         const Array& result, const Window& window,
                                         bool transposed) {
  const Geometry geometry(input.shape, weight.shape, result.shape, window, transposed);
  const bool has_rows = geometry.source.channel_step == 1 && geometry.target.channel_step == 1;
  if (has_rows && geometry.groups == 1 && keeps_pixels(geometry)) {
    return product_layer(weight, !transposed);
  }
  return make_layer<ConvolutionLayer>(weight.dtype, geometry);
}

}  // namespace proa::kernels
