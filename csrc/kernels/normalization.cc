// Softmax, log-softmax, layer norm and their gradients. Each is a few passes over a block of lines
// that stays in the cache; passes that span a block vectorise however short its lines are.
#include <algorithm>
#include <cmath>

#include "core/isa.h"
#include "core/pool.h"
#include "generated/scalar_maths.h"
#include "kernels/fold.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kBlockElements = 2048;
constexpr int64_t kElementsPerTask = 8192;

// The place of an element in the whole array, of its line in the block, and within that line.
struct Place {
  int64_t at, line, position;
};

template <class T>
class Block {
 public:
  Block(int64_t start, Extent extent, T* statistics)
      : start_(start), extent_(extent), statistics_(statistics) {}

  // Room for one number for each line.
  T* statistic(int slot) const { return statistics_ + slot * extent_.lines(); }

  T* reduce(Combine combine, const T* array, int slot) const {
    fold(combine, array + start_, extent_, statistic(slot));
    return statistic(slot);
  }

  T* mean(const T* array, int slot) const {
    T* total = reduce(Combine::Add, array, slot);
    for_each_line([total, size = static_cast<T>(extent_.size)](int64_t i) { total[i] /= size; });
    return total;
  }

  // Bodies capture by value, and what one call writes no other call reads.
  template <class Body>
  void for_each_line(const Body& body) const {
    for_range(0, extent_.lines(), body);
  }

  template <class Body>
  void for_each_index(const Body& body) const {
    parallel_for(extent_.numel(), kElementsPerTask, [&](int64_t begin, int64_t end) {
      for_range(start_ + begin, start_ + end, body);
    });
  }

  // For blocks whose lines are contiguous.
  template <class Body>
  void for_each_in_runs(const Body& body) const {
    vectorized([&] {
      const Body local = body;
      const int64_t lines = extent_.outer, size = extent_.size;
      for (int64_t line = 0, at = start_; line < lines; ++line, at += size) {
#pragma GCC ivdep
        for (int64_t i = 0; i < size; ++i) local(Place{at + i, line, i});
      }
    });
  }

  template <class Body>
  void for_each(const Body& body) const {
    if (extent_.inner == 1) return for_each_in_runs(body);
    vectorized([&] {
      const Body local = body;
      const auto [outer, size, inner] = extent_;
      for (int64_t o = 0, at = start_; o < outer; ++o) {
        for (int64_t i = 0; i < size; ++i, at += inner) {
#pragma GCC ivdep
          for (int64_t c = 0; c < inner; ++c) local(Place{at + c, o * inner + c, i});
        }
      }
    });
  }

 private:
  template <class Body>
  static void for_range(int64_t begin, int64_t end, const Body& body) {
    vectorized([&] {
      const Body local = body;
      const int64_t last = end;
#pragma GCC ivdep
      for (int64_t i = begin; i < last; ++i) local(i);
    });
  }

  int64_t start_;
  Extent extent_;
  T* statistics_;
};

template <class T, class Body>
void for_each_block(Extent extent, int slots, const Body& body) {
  const int64_t slab = extent.size * extent.inner;
  const int64_t step = std::min(ceil_div(kBlockElements, slab), extent.outer);
  parallel_for(extent.outer, ceil_div(kElementsPerTask, slab), [&](int64_t begin, int64_t end) {
    const Scratch statistics(slots * step * extent.inner * sizeof(T));
    for (int64_t o = begin; o < end; o += step) {
      const Extent part{std::min(step, end - o), extent.size, extent.inner};
      body(Block<T>(o * slab, part, statistics.as<T>()));
    }
  });
}

template <class T>
void softmax_lines(const T* x, Extent extent, T beta, bool logarithm, T* out) {
  for_each_block<T>(extent, 2, [=](const Block<T>& block) {
    const T* peak = block.reduce(beta < 0 ? Combine::Minimum : Combine::Maximum, x, 0);
    const auto shifted = [=](Place p) { return (x[p.at] - peak[p.line]) * beta; };
    block.for_each([=](Place p) { out[p.at] = shifted(p); });
    block.for_each_index([=](int64_t i) { out[i] = maths::exp(out[i]); });
    T* total = block.reduce(Combine::Add, out, 1);
    if (logarithm) {
      block.for_each_line([=](int64_t i) { total[i] = maths::log(total[i]); });
      block.for_each([=](Place p) { out[p.at] = shifted(p) - total[p.line]; });
    } else {
      block.for_each([=](Place p) { out[p.at] /= total[p.line]; });
    }
  });
}

void softmax_lines(const Array& input, int64_t dim, double beta, bool logarithm,
                   const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    softmax_lines(dense(input).as<T>(), extent_around(input.shape, dim), static_cast<T>(beta),
                  logarithm, out);
  });
}

// A line's mean is `center + residue`. Rounding it to one number would spoil the deviations of
// values that lie close together far from zero.
template <class T>
struct Moments {
  static constexpr int kSlots = 3;

  Moments(const Block<T>& block, const T* x, T eps, T* work) : x(x) {
    const T* first = center = block.mean(x, 0);
    block.for_each_in_runs([=](Place p) { work[p.at] = x[p.at] - first[p.line]; });
    const T* second = residue = block.mean(work, 1);
    block.for_each_in_runs([=](Place p) {
      const T deviation = work[p.at] - second[p.line];
      work[p.at] = deviation * deviation;
    });
    T* spread = block.mean(work, 2);
    block.for_each_line([=](int64_t i) { spread[i] = 1 / std::sqrt(spread[i] + eps); });
    scale = spread;
  }

  T normal(Place p) const { return (x[p.at] - center[p.line] - residue[p.line]) * scale[p.line]; }

  const T *x, *center, *residue, *scale;
};

Extent trailing_extent(const Array& input, const Dims& normalized_shape) {
  return extent_around(input.shape, input.ndim() - normalized_shape.size(), input.ndim());
}

// An absent weight or bias as a line of the number that changes nothing.
template <class T>
class Affine {
 public:
  Affine(const Array* given, int64_t size, T neutral)
      : given_(dense(given)), filled_(given ? 0 : size * sizeof(T)) {
    if (!given) std::fill_n(filled_.as<T>(), size, neutral);
  }
  const T* data() const { return given_.get() ? given_.as<T>() : filled_.as<T>(); }

 private:
  Staged given_;
  Scratch filled_;
};

}  // namespace

void softmax(const Array& input, int64_t dim, double beta, const Array& result) {
  softmax_lines(input, dim, beta, false, result);
}

void log_softmax(const Array& input, int64_t dim, double beta, const Array& result) {
  softmax_lines(input, dim, beta, true, result);
}

void softmax_grad(const Array& grad, int64_t dim, double beta, const Array& out,
                  const Array& result) {
  compute_floats(result, [&]<class T>(T* dx) {
    const Staged upstream = dense(grad), forward = dense(out);
    const T *g = upstream.as<T>(), *y = forward.as<T>(), factor = static_cast<T>(beta);
    for_each_block<T>(extent_around(out.shape, dim), 1, [=](const Block<T>& block) {
      block.for_each_index([=](int64_t i) { dx[i] = g[i] * y[i]; });
      const T* total = block.reduce(Combine::Add, dx, 0);
      block.for_each([=](Place p) { dx[p.at] = y[p.at] * (g[p.at] - total[p.line]) * factor; });
    });
  });
}

void log_softmax_grad(const Array& grad, int64_t dim, double beta, const Array& out,
                      const Array& result) {
  compute_floats(result, [&]<class T>(T* dx) {
    const Staged upstream = dense(grad), forward = dense(out);
    const T *g = upstream.as<T>(), *y = forward.as<T>(), factor = static_cast<T>(beta);
    for_each_block<T>(extent_around(out.shape, dim), 1, [=](const Block<T>& block) {
      block.for_each_index([=](int64_t i) { dx[i] = maths::exp(y[i]); });
      const T* total = block.reduce(Combine::Add, g, 0);
      block.for_each([=](Place p) { dx[p.at] = (g[p.at] - dx[p.at] * total[p.line]) * factor; });
    });
  });
}

void layer_norm(const Array& input, const Dims& normalized_shape, const Array* weight,
                const Array* bias, double eps, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Extent extent = trailing_extent(input, normalized_shape);
    const Staged values = dense(input);
    const Affine<T> scale(weight, extent.size, 1), shift(bias, extent.size, -T{0});
    const T *x = values.as<T>(), *w = scale.data(), *b = shift.data();
    for_each_block<T>(extent, Moments<T>::kSlots, [=](const Block<T>& block) {
      const Moments<T> moments(block, x, static_cast<T>(eps), out);
      block.for_each_in_runs(
          [=](Place p) { out[p.at] = moments.normal(p) * w[p.position] + b[p.position]; });
    });
  });
}

void layer_norm_grad(const Array& grad, const Array& input, const Dims& normalized_shape,
                     const Array* weight, double eps, const Array& result) {
  compute_floats(result, [&]<class T>(T* dx) {
    const Extent extent = trailing_extent(input, normalized_shape);
    const Staged values = dense(input), incoming = dense(grad);
    const Affine<T> scale(weight, extent.size, 1);
    const T *x = values.as<T>(), *g = incoming.as<T>(), *w = scale.data();
    const auto upstream = [=](Place p) { return g[p.at] * w[p.position]; };
    for_each_block<T>(extent, Moments<T>::kSlots + 2, [=](const Block<T>& block) {
      const Moments<T> moments(block, x, static_cast<T>(eps), dx);
      block.for_each_in_runs([=](Place p) { dx[p.at] = upstream(p); });
      const T* offset = block.mean(dx, Moments<T>::kSlots);
      block.for_each_in_runs([=](Place p) { dx[p.at] *= moments.normal(p); });
      const T* slope = block.mean(dx, Moments<T>::kSlots + 1);
      block.for_each_in_runs([=](Place p) {
        dx[p.at] = moments.scale[p.line] *
                   (upstream(p) - offset[p.line] - moments.normal(p) * slope[p.line]);
      });
    });
  });
}

}  // namespace proa::kernels
