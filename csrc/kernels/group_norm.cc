// Group norm, which with one channel in each group is instance norm.
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/moments.h"

namespace proa::kernels {
namespace {

// A non-empty input as (examples * groups, channels of a group, pixels).
Extent group_extent(const Array& input, int64_t groups) {
  const Extent whole = extent_around(input.shape, 1);
  return {whole.outer * groups, whole.size / groups, whole.inner};
}

// Calls body(set, channel) for each group of each example, with the group's first channel.
template <class Body>
void for_each_set(Extent sets, int64_t groups, const Body& body) {
  const int64_t grain = ceil_div(kNormElementsPerTask, sets.size * sets.inner);
  parallel_for(sets.outer, grain, [&](int64_t begin, int64_t end) {
    vectorized([&] {
      for (int64_t set = begin; set < end; ++set) body(set, set % groups * sets.size);
    });
  });
}

template <class T>
void normalize_set(Extent sets, const T* x, const T* w, const T* b, double eps, T* out) {
  const int64_t size = sets.size * sets.inner;
  const Moments<T> moments = find_moments<T>(1.0 / size, [=](T center) {
    return add_up<T, 2>({size}, [=](auto at) { return value_terms(at(x) - center); });
  });
  const T center = moments.center, residue = moments.residue;
  const T scale = moments.inverse_deviation(eps);
  for (int64_t c = 0; c < sets.size; ++c, x += sets.inner, out += sets.inner) {
    fill_with(out, sets.inner, [=, factor = scale * w[c], shift = b[c]](auto at) {
      return (at(x) - center - residue) * factor + shift;
    });
  }
}

// Also gives this set's share of the gradients of its channels' weights and biases.
template <class T>
void differentiate_set(Extent sets, const T* g, const T* x, const T* w, double eps, T* dx,
                       double* dw, double* db) {
  const int64_t pixels = sets.inner;
  const double share = 1.0 / (sets.size * pixels);
  const Moments<T> moments = find_moments<T>(share, [=](T center) {
    std::array<double, 2> totals{};
    for (int64_t c = 0; c < sets.size; ++c) {
      const auto sums = add_up<T, 4>({pixels}, [=, start = c * pixels](auto at) {
        return gradient_terms(at(x + start) - center, at(g + start));
      });
      totals = {totals[0] + sums[0], totals[1] + sums[1]};
      db[c] = sums[2];
      dw[c] = sums[3];
    }
    return totals;
  });
  const double scale = moments.inverse_deviation(eps);
  double level = 0, alignment = 0;
  for (int64_t c = 0; c < sets.size; ++c) {
    dw[c] = projection(moments, scale, {0, 0, db[c], dw[c]});
    level += db[c] * w[c];
    alignment += dw[c] * w[c];
  }
  if (!dx) return;
  const InputGradient<T> line(moments, scale, level * share, alignment * share);
  for (int64_t c = 0; c < sets.size; ++c, x += pixels, g += pixels, dx += pixels) {
    fill_with(dx, pixels, [=, factor = T(scale * w[c]), center = moments.center](auto at) {
      return at(g) * factor + ((at(x) - center) * line.slope + line.offset);
    });
  }
}

}  // namespace

void group_norm(const Array& input, int64_t num_groups, const Array* weight, const Array* bias,
                double eps, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Extent sets = group_extent(input, num_groups);
    const Staged x = dense(input);
    const auto w = Affine<T>::weight(weight, input.shape[1]);
    const auto b = Affine<T>::bias(bias, input.shape[1]);
    for_each_set(sets, num_groups, [&](int64_t set, int64_t channel) {
      const int64_t start = set * sets.size * sets.inner;
      normalize_set(sets, x.as<T>() + start, w.data() + channel, b.data() + channel, eps,
                    out + start);
    });
  });
}

void group_norm_grad(const Array& grad, const Array& input, int64_t num_groups, const Array* weight,
                     const Array*, double eps, bool, bool, bool, const Array& input_grad,
                     const Array& weight_grad, const Array& bias_grad) {
  const int64_t examples = input.shape[0], channels = input.shape[1];
  const auto body = [&]<class T>(T* dx, T* dw, T* db) {
    if (input.numel() == 0) {
      for (T* sums : {dw, db}) std::fill_n(sums, sums ? channels : 0, T{0});
      return;
    }
    const Extent sets = group_extent(input, num_groups);
    const Staged g = dense(grad), x = dense(input);
    const auto w = Affine<T>::weight(weight, channels);
    const Scratch memory(2 * (examples + 1) * channels * sizeof(double));
    double *totals = memory.as<double>(), *shares = totals + 2 * channels;
    for_each_set(sets, num_groups, [&](int64_t set, int64_t channel) {
      const int64_t start = set * sets.size * sets.inner;
      double* own = shares + set * sets.size;
      differentiate_set(sets, g.as<T>() + start, x.as<T>() + start, w.data() + channel, eps,
                        dx ? dx + start : nullptr, own, own + examples * channels);
    });
    fold<double>(Combine::Add, shares, {2, examples, channels}, totals);
    if (dw) std::copy_n(totals, channels, dw);
    if (db) std::copy_n(totals + channels, channels, db);
  };
  compute_together(input.dtype, body, input_grad, weight_grad, bias_grad);
}

}  // namespace proa::kernels
