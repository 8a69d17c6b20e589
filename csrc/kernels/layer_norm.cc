// Layer norm and RMS norm. A line is read from memory once, and written while it is in the cache.
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/moments.h"

namespace proa::kernels {
namespace {

// Lines are measured in groups before any is written, so that their square roots overlap.
constexpr int64_t kGroupLines = 8;
constexpr int64_t kGroupElements = 2048;
constexpr int64_t kStretchLines = 64;  // the most that a weight's gradient adds up in T

enum class Center { Mean, Zero };

struct Lines {
  Lines(const Array& input, const Dims& normalized_shape, Center center, double eps)
      : size(product(normalized_shape)),
        count(size ? input.numel() / size : 0),
        group(std::clamp<int64_t>(kGroupElements / (size + 1), 1, kGroupLines)),
        grain(ceil_div(kNormElementsPerTask, size + 1)),
        share(1.0 / size),
        eps(eps),
        centered(center == Center::Mean) {}

  // As `find_moments`. An RMS norm is a layer norm that takes the mean to be zero.
  template <class T, class Measure>
  Moments<T> moments(const Measure& measure) const {
    return find_moments<T>(share, [&](T center) {
      auto sums = measure(center);
      if (!centered) sums[0] = 0;
      return sums;
    });
  }

  int64_t size, count, group, grain;
  double share, eps;
  bool centered;
};

template <class T>
void normalize_group(const Lines& lines, int64_t count, const T* x, const T* w, const T* b,
                     T* out) {
  const int64_t size = lines.size;
  struct {
    T center, scale, shift;
  } found[kGroupLines];
  for (int64_t i = 0; i < count; ++i) {
    const Moments<T> moments = lines.moments<T>([=, line = x + i * size](T center) {
      return add_up<T, 2>({size}, [=](auto at) { return value_terms(at(line) - center); });
    });
    found[i] = {moments.center, T(moments.inverse_deviation(lines.eps)), T(moments.residue)};
  }
  for (int64_t i = 0; i < count; ++i, x += size, out += size) {
    fill_with(out, size, [=, line = found[i]](auto at) {
      return (at(x) - line.center - line.shift) * line.scale * at(w) + at(b);
    });
  }
}

void normalize(const Lines& lines, const Array& input, const Array* weight, const Array* bias,
               const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Staged x = dense(input);
    const auto w = Affine<T>::weight(weight, lines.size), b = Affine<T>::bias(bias, lines.size);
    parallel_for(lines.count, lines.grain, [&](int64_t begin, int64_t end) {
      vectorized([&] {
        for (int64_t i = begin; i < end; i += lines.group) {
          normalize_group(lines, std::min(lines.group, end - i), x.as<T>() + i * lines.size,
                          w.data(), b.data(), out + i * lines.size);
        }
      });
    });
  });
}

// Writes `dx` and adds to `dw` and `db`, each unless it is null.
template <class T>
void differentiate_group(const Lines& lines, int64_t count, const T* g, const T* x, const T* w,
                         T* dx, T* dw, T* db) {
  const int64_t size = lines.size;
  struct {
    T center, residue, scale, slope, offset;
  } found[kGroupLines];
  for (int64_t i = 0; i < count; ++i) {
    std::array<double, 4> sums;
    const Moments<T> moments = lines.moments<T>([&, x = x + i * size, g = g + i * size](T center) {
      return sums = add_up<T, 4>(
                 {size}, [=](auto at) { return gradient_terms(at(x) - center, at(g) * at(w)); });
    });
    const double scale = moments.inverse_deviation(lines.eps);
    const InputGradient<T> line(moments, scale, lines.centered ? sums[2] * lines.share : 0,
                                projection(moments, scale, sums) * lines.share);
    found[i] = {moments.center, T(moments.residue), T(scale), line.slope, line.offset};
  }
  for (int64_t i = 0; i < count; ++i, x += size, g += size) {
    T* out = dx ? dx + i * size : nullptr;
    for_each_place<T>(size, [=, line = found[i]](auto at) {
      const auto upstream = at(g), distance = at(x) - line.center;
      if (out) {
        store(out + at.index,
              upstream * at(w) * line.scale + (distance * line.slope + line.offset));
      }
      if (dw) store(dw + at.index, at(dw) + upstream * ((distance - line.residue) * line.scale));
      if (db) store(db + at.index, at(db) + upstream);
    });
  }
}

template <class T>
void differentiate(const Lines& lines, const Array& grad, const Array& input, const Array* weight,
                   T* dx, T* dw, T* db) {
  const int64_t size = lines.size;
  if (size == 0) return;
  const Staged g = dense(grad), x = dense(input);
  const auto w = Affine<T>::weight(weight, size);
  const int tasks = task_count(lines.count, lines.grain);
  const int64_t width = dw || db ? 2 * size : 0;  // the two gradients lie end to end
  const Scratch memory(tasks * width * sizeof(double));
  double* totals = memory.as<double>();
  run_tasks(tasks, [&](int task) {
    const Scratch partial(width * sizeof(T));
    T* sums = partial.as<T>();
    double* own = totals + task * width;
    const int64_t end = lines.count * (task + 1) / tasks;
    vectorized([&] {
      std::fill_n(own, width, 0.0);
      for (int64_t first = lines.count * task / tasks; first < end; first += kStretchLines) {
        std::fill_n(sums, width, T{0});
        const int64_t last = std::min(first + kStretchLines, end);
        for (int64_t i = first; i < last; i += lines.group) {
          differentiate_group(lines, std::min(lines.group, last - i), g.as<T>() + i * size,
                              x.as<T>() + i * size, w.data(), dx ? dx + i * size : nullptr,
                              dw ? sums : nullptr, db ? sums + size : nullptr);
        }
        for (int64_t i = 0; i < width; ++i) own[i] += sums[i];
      }
    });
  });
  for (int task = 1; task < tasks; ++task) {
    for (int64_t i = 0; i < width; ++i) totals[i] += totals[task * width + i];
  }
  if (dw) std::copy_n(totals, size, dw);
  if (db) std::copy_n(totals + size, size, db);
}

}  // namespace

void layer_norm(const Array& input, const Dims& normalized_shape, const Array* weight,
                const Array* bias, double eps, const Array& result) {
  normalize({input, normalized_shape, Center::Mean, eps}, input, weight, bias, result);
}

void rms_norm(const Array& input, const Dims& normalized_shape, const Array* weight, double eps,
              const Array& result) {
  normalize({input, normalized_shape, Center::Zero, eps}, input, weight, nullptr, result);
}

void layer_norm_grad(const Array& grad, const Array& input, const Dims& normalized_shape,
                     const Array* weight, const Array*, double eps, bool, bool, bool,
                     const Array& input_grad, const Array& weight_grad, const Array& bias_grad) {
  const Lines lines(input, normalized_shape, Center::Mean, eps);
  const auto body = [&]<class T>(T* dx, T* dw, T* db) {
    differentiate(lines, grad, input, weight, dx, dw, db);
  };
  compute_together(input.dtype, body, input_grad, weight_grad, bias_grad);
}

void rms_norm_grad(const Array& grad, const Array& input, const Dims& normalized_shape,
                   const Array* weight, double eps, bool, bool, const Array& input_grad,
                   const Array& weight_grad) {
  const Lines lines(input, normalized_shape, Center::Zero, eps);
  const auto body = [&]<class T>(T* dx, T* dw) {
    differentiate<T>(lines, grad, input, weight, dx, dw, nullptr);
  };
  compute_together(input.dtype, body, input_grad, weight_grad);
}

}  // namespace proa::kernels
