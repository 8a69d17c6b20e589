// What the norms share: a stable mean and variance, and the coefficients of their gradient.
#pragma once

#include <array>
#include <cmath>

#include "kernels/lanes.h"
#include "kernels/staging.h"

namespace proa::kernels {

inline constexpr int64_t kNormElementsPerTask = 16384;

// From the sums of some numbers' distances from `center`, and of their squares. The mean is
// `center + residue`: rounded to one number, it would spoil the deviations of values that lie close
// together far from zero.
template <class T>
struct Moments {
  Moments() = default;
  Moments(T center, double sum, double squares, double share)
      : center(center), residue(sum * share), variance(squares * share - residue * residue) {
    if (variance < 0) variance = 0;
  }

  // Whether the center was near enough to the mean for little of the variance to cancel.
  bool is_accurate() const { return residue * residue <= 2 * variance && variance < HUGE_VAL; }
  double mean() const { return center + residue; }
  double inverse_deviation(double eps) const {
    return 1 / std::sqrt(static_cast<T>(variance + eps));
  }

  T center = 0;
  double residue = 0, variance = 0;
};

// `measure(center)` gives those two sums first. Most data lies around zero and takes one pass; the
// rest is measured again from its mean. `share` is one over the count.
template <class T, class Measure>
Moments<T> find_moments(double share, const Measure& measure) {
  T center = 0;
  for (bool again = false;; again = true) {
    const auto sums = measure(center);
    const Moments<T> moments(center, sums[0], sums[1], share);
    if (again || moments.is_accurate()) return moments;
    center = moments.mean();
  }
}

// The terms to add up for a norm's value, and for its gradient.
template <class V>
std::array<V, 2> value_terms(const V& distance) {
  return {distance, distance * distance};
}

template <class V>
std::array<V, 4> gradient_terms(const V& distance, const V& upstream) {
  return {distance, distance * distance, upstream, upstream * distance};
}

// The sum of `upstream * normal`, from the sums of `gradient_terms`.
template <class T>
double projection(const Moments<T>& moments, double scale, const std::array<double, 4>& sums) {
  return (sums[3] - moments.residue * sums[2]) * scale;
}

// The input's gradient is `upstream * scale + distance * slope + offset`.
template <class T>
struct InputGradient {
  // From the means of `upstream` and of `upstream * normal`.
  InputGradient(const Moments<T>& moments, double scale, double level, double alignment)
      : slope(-alignment * scale * scale),
        offset((moments.residue * alignment * scale - level) * scale) {}

  T slope, offset;
};

// An absent weight or bias as a line of the number that changes nothing.
template <class T>
class Affine {
 public:
  static Affine weight(const Array* given, int64_t size) { return {given, size, 1}; }
  static Affine bias(const Array* given, int64_t size) { return {given, size, -T{0}}; }

  const T* data() const { return given_.get() ? given_.as<T>() : filled_.as<T>(); }

 private:
  Affine(const Array* given, int64_t size, T neutral)
      : given_(dense(given)), filled_(given ? 0 : size * sizeof(T)) {
    if (!given) std::fill_n(filled_.as<T>(), size, neutral);
  }

  Staged given_;
  Scratch filled_;
};

}  // namespace proa::kernels
