// The kernels that the rules name. Each serves images of two dimensions and of three.
#include "kernels/convolution/forward.h"
#include "kernels/convolution/weight_grad.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

using namespace convolution;

void run_forward(const Array& input, const Array& weight, const Array* bias, const Window& window,
                 bool transposed, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Geometry geometry(input.shape, weight.shape, result.shape, window, transposed);
    const Plan plan(geometry, best_method(geometry, Pass::Forward, sizeof(T)), Pass::Forward,
                    sizeof(T));
    convolve<T>(geometry, plan,
                {dense(input).as<T>(), dense(weight).as<T>(), nullptr, out, {dense(bias).as<T>()}});
  });
}

}  // namespace

void conv(const Array& input, const Array& weight, const Array* bias, const Dims& stride,
          const Dims& padding, const Dims& dilation, int64_t groups, const std::string& layout,
          const Array& result) {
  run_forward(input, weight, bias, {stride, padding, dilation, groups, layout}, false, result);
}

void conv_transpose(const Array& input, const Array& weight, const Array* bias, const Dims& stride,
                    const Dims& padding, const Dims& dilation, int64_t groups,
                    const std::string& layout, const Array& result) {
  run_forward(input, weight, bias, {stride, padding, dilation, groups, layout}, true, result);
}

void conv_weight_grad(const Array& input, const Array& grad_output, const Dims&, const Dims& stride,
                      const Dims& padding, const Dims& dilation, int64_t groups,
                      const std::string& layout, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Window window{stride, padding, dilation, groups, layout};
    correlate(Geometry(input.shape, result.shape, grad_output.shape, window, false),
              dense(input).as<T>(), dense(grad_output).as<T>(), out);
  });
}

}  // namespace proa::kernels
