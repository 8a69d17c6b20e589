// Tensors that are made from nothing but their arguments.
#include <cmath>
#include <limits>
#include <numeric>
#include <variant>

#include "core/error.h"
#include "core/half.h"
#include "core/pool.h"
#include "kernels/copy.h"

namespace proa::kernels {
namespace {

constexpr int64_t kElementsPerTask = 32768;

// Rounding is fine, and so is dropping a fraction; wrapping around or becoming infinite is not.
template <class T, class Value>
bool can_hold(Value value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::same_as<T, bool> || std::same_as<Value, bool>) {
    return true;
  } else if constexpr (!std::integral<T>) {
    return !std::isfinite(value) || std::isfinite(convert<double>(convert<T>(value)));
  } else if constexpr (std::integral<Value>) {
    return value >= Limits::min() && value <= Limits::max();
  } else {
    return std::trunc(value) >= Limits::min() && value < std::ldexp(1.0, Limits::digits);
  }
}

}  // namespace

void full(const Dims&, const Scalar& fill_value, DType dtype, const Array& result) {
  visit_dtype(dtype, [&]<class T>() {
    T element = std::visit(
        [&](auto value) {
          if (!can_hold<T>(value)) fail(ErrorKind::ValueError, dtype, " cannot hold ", value);
          return convert<T>(value);
        },
        fill_value);
    copy(Array{&element, {}, {}, dtype}, result);
  });
}

void iota(int64_t size, const Array& result) {
  int64_t* out = result.as<int64_t>();
  parallel_for(size, kElementsPerTask,
               [=](int64_t begin, int64_t end) { std::iota(out + begin, out + end, begin); });
}

}  // namespace proa::kernels
