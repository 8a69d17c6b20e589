// The logarithm of the gamma function and its derivatives, each computed in a wider type.
#include <cmath>
#include <iterator>
#include <limits>
#include <numbers>
#include <type_traits>

#include "core/pool.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kElementsPerTask = 512;

// The asymptotic series start to serve here.
constexpr int kFar = 10;

// The Bernoulli numbers B(2), B(4), ...
constexpr long double kBernoulli[] = {1.0L / 6,  -1.0L / 30,     1.0L / 42, -1.0L / 30,
                                      5.0L / 66, -691.0L / 2730, 7.0L / 6,  -3617.0L / 510};
constexpr int kTerms = std::size(kBernoulli);

// Where digamma is 0, as a sum of two doubles.
constexpr double kRoot = 1.4616321449683622, kRootRest = 9.549995429965697e-17;

// Far out, digamma(y) = log(y) - 1 / (2 y) - P(1 / y^2). Gives (P(a) - P(b)) / (a - b).
template <class W>
W series_slope(W a, W b) {
  W slope = 0, at_b = 0;
#pragma GCC unroll 8
  for (int k = kTerms; k > 0; --k) {
    at_b = at_b * b + W(kBernoulli[k - 1] / (2 * k));
    slope = slope * a + at_b;
  }
  return slope;
}

template <class W>
W positive_digamma(W x) {
  if (!(x < kFar)) {
    const W u = 1 / x;
    return std::log(x) - u * (W(0.5) + u * series_slope<W>(u * u, 0));
  }
  // The difference from the value at the root, as a sum of terms of one sign: nothing cancels.
  const W root = W(kRoot) + kRootRest, distance = (x - kRoot) - kRootRest;
  W above = 0, below = 1;  // a sum of reciprocals, as one fraction
  for (int k = 1; k < kFar; ++k) {
    const W term = (x + k) * (root + k);
    above = above * term + below;
    below *= term;
  }
  const W u = 1 / (x + kFar), v = 1 / (root + kFar);
  const W far = u * v * (W(0.5) + (u + v) * series_slope(u * u, v * v));
  return std::log1p(distance * v) + distance * (1 / (x * root) + above / below + far);
}

template <class W>
W digamma(W x) {
  if (x == 0) return -1 / x;
  if (!(x < 0)) return positive_digamma(x);
  const W part = x - std::round(x), pi = std::numbers::pi_v<W>;
  if (!(std::abs(part) > 0)) return std::numeric_limits<W>::quiet_NaN();
  return positive_digamma(1 - x) - (std::abs(part) == 0.5 ? 0 : pi / std::tan(pi * part));
}

template <class W>
W power(W base, int64_t exponent) {
  W result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

// The sum of (x + k)^-s over k = 0, 1, ..., for s > 1.
template <class W>
W zeta(int64_t s, W x) {
  if (x <= 0) {
    if (x == std::floor(x)) return std::numeric_limits<W>::infinity();
    const W negatives = zeta(s, std::ceil(x) - x) - zeta(s, 1 - x);
    return zeta(s, x - std::floor(x)) + (s % 2 ? -negatives : negatives);
  }
  W near = 0;
  for (; x < kFar + 2 * W(s); x += 1) {
    const W term = power(1 / x, s);
    if (near + term == near) return near;
    near += term;
  }
  // Euler and Maclaurin's formula gives the rest.
  const W u = 1 / x;
  W rest = 1 / W(s - 1) + u / 2, factor = s * u * u / 2;
  for (int k = 1; k <= kTerms; ++k) {
    rest += W(kBernoulli[k - 1]) * factor;
    factor *= u * u * (W(s) + 2 * k - 1) * (W(s) + 2 * k) / ((2 * k + 1) * (2 * k + 2));
  }
  return near + rest * power(u, s - 1);
}

template <class T, class Function>
void map_elements(const T* x, T* out, int64_t count, const Function& function) {
  parallel_for(count, kElementsPerTask, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) out[i] = T(function(x[i]));
  });
}

}  // namespace

void log_gamma(const Array& input, int64_t order, const Array& result) {
  const Staged x = dense(input);
  compute_floats(result, [&]<class T>(T* out) {
    const auto map = [&](auto function) { map_elements(x.as<T>(), out, result.numel(), function); };
    using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;
    if (order == 0) {
      return map([](double element) {
        int sign;
        return lgamma_r(element, &sign);
      });
    }
    if (order == 1) return map([](Wide element) { return digamma(element); });
    const long double scale = (order % 2 ? -1 : 1) * std::tgamma((long double)order);
    if (order > 16) return map([=](long double element) { return scale * zeta(order, element); });
    map([order, scale = Wide(scale)](Wide element) { return scale * zeta(order, element); });
  });
}

}  // namespace proa::kernels
