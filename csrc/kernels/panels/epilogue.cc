#include "kernels/panels/epilogue.h"

#include "core/isa.h"
#include "generated/loops.h"
#include "kernels/elementwise_loops.h"

namespace proa::kernels {

template <class T>
void finish_row(const T* sums, T* out, int64_t count, const Epilogue<T>& epilogue) {
  const T *bias = epilogue.bias, *residual = epilogue.residual;
  const T low = epilogue.activation.low, high = epilogue.activation.high;
  if (sums != out || bias || residual || epilogue.activation.clamps()) {
    vectorized([=] {
      PROA_INDEPENDENT
      for (int64_t j = 0; j < count; ++j) {
        T value = sums[j];
        if (bias) value += bias[j];
        if (residual) value += residual[j];
        value = value < low ? low : value;
        out[j] = value > high ? high : value;
      }
    });
  }
  if (const Curve curve = epilogue.activation.curve; curve != Curve::None) {
    constexpr DType dtype = sizeof(T) == 4 ? DType::Float32 : DType::Float64;
    const void* input = out;
    const ElementwiseLoops& op = curve == Curve::Gelu       ? loops::gelu
                                 : curve == Curve::GeluTanh ? loops::gelu_tanh
                                                            : loops::silu;
    op.by_dtype[static_cast<int>(dtype)].by_isa[static_cast<int>(active_isa())](&input, out, count);
  }
}

template void finish_row(const float*, float*, int64_t, const Epilogue<float>&);
template void finish_row(const double*, double*, int64_t, const Epilogue<double>&);

}  // namespace proa::kernels
