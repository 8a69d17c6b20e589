// Batch norm in training. A block of channels is measured, and then written while it is cached.
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/moments.h"

namespace proa::kernels {
namespace {

constexpr int64_t kLongRun = 32;
constexpr int64_t kFetchedRun = 128;  // a channel of shorter runs is likely to be cached already
constexpr int64_t kPanelColumns = 128;

// The numbers that a channel's elements share. A term reads them as `own(kCenter)`.
enum Slot { kCenter, kScale, kSlope, kOffset, kSlots };

// One channel, for images large enough that vectors run within each.
template <class T>
class Channel {
 public:
  static constexpr int64_t kMostChannels = 1;

  Channel(Extent extent, int64_t) : runs_{extent.inner, extent.outer, extent.size * extent.inner} {}

  void set(Slot slot, int64_t, T value) { numbers_[slot] = value; }

  template <size_t kCount, class Terms>
  void add_up(const Terms terms, std::array<double, kCount>* sums) const {
    *sums = kernels::add_up<T, kCount>(
        runs_, [=, own = own(), step = lead()](auto at) { return terms(ahead(at, step), own); });
  }

  template <class Term>
  void fill(T* out, const Term term) const {
    for (int64_t run = 0, start = 0; run < runs_.count; ++run, start += runs_.step) {
      fill_with(out + start, runs_.size, [=, own = own(), step = lead()](auto at) {
        __builtin_prefetch(out + start + at.index + step, 1);
        return term(ahead(at + start, step), own);
      });
    }
  }

 private:
  // Also fetches the same place in the next run: a run ends before the processor would learn to.
  template <class V>
  static auto ahead(At<V> at, int64_t step) {
    return [=](const T* array) {
      __builtin_prefetch(array + at.index + step);
      return at(array);
    };
  }

  int64_t lead() const { return runs_.size < kFetchedRun ? 0 : runs_.step; }

  auto own() const {
    return [numbers = numbers_](Slot slot) { return numbers[slot]; };
  }

  Runs runs_;
  std::array<T, kSlots> numbers_{};
};

// Neighbouring channels of small images, as the columns of a matrix with a row for each example.
template <class T>
class Panel {
 public:
  static constexpr int64_t kMostChannels = kPanelColumns;

  Panel(Extent extent, int64_t channels)
      : rows_{channels * extent.inner, extent.outer, extent.size * extent.inner},
        pixels_(extent.inner) {}

  void set(Slot slot, int64_t channel, T value) {
    std::fill_n(numbers_[slot] + channel * pixels_, pixels_, value);
  }

  template <size_t kCount, class Terms>
  void add_up(const Terms terms, std::array<double, kCount>* sums) const {
    constexpr int64_t kStretch = 32;
    T partial[kCount][kPanelColumns];
    double totals[kCount][kPanelColumns] = {};
    for (int64_t first = 0; first < rows_.count; first += kStretch) {
      const int64_t end = std::min(first + kStretch, rows_.count), step = rows_.step;
      for_each_place<T>(rows_.size, [&]<class V>(At<V> at) {
        std::array<V, kCount> column{};
        for (int64_t row = first; row < end; ++row) {
          const auto items = terms(at + row * step, own(at));
#pragma GCC unroll 4
          for (size_t k = 0; k < kCount; ++k) column[k] += items[k];
        }
#pragma GCC unroll 4
        for (size_t k = 0; k < kCount; ++k) store(partial[k] + at.index, column[k]);
      });
      for (size_t k = 0; k < kCount; ++k) {
        for (int64_t i = 0; i < rows_.size; ++i) totals[k][i] += partial[k][i];
      }
    }
    for (int64_t i = 0; i < rows_.size; ++sums) {
      std::array<double, kCount> channel{};
      for (const int64_t end = i + pixels_; i < end; ++i) {
        for (size_t k = 0; k < kCount; ++k) channel[k] += totals[k][i];
      }
      *sums = channel;
    }
  }

  template <class Term>
  void fill(T* out, const Term term) const {
    for (int64_t row = 0, start = 0; row < rows_.count; ++row, start += rows_.step) {
      fill_with(out + start, rows_.size, [=, this](auto at) { return term(at + start, own(at)); });
    }
  }

 private:
  template <class V>
  auto own(At<V> at) const {
    return [this, at](Slot slot) { return at(numbers_[slot]); };
  }

  Runs rows_;
  int64_t pixels_;
  T numbers_[kSlots][kPanelColumns];
};

// Calls body(block, first, count) on blocks that cover the channels of a non-empty input.
template <class T, class Body>
void for_each_block(Extent extent, const Body& body) {
  const bool is_long = extent.inner >= kLongRun;
  const int64_t step = is_long ? 1 : kPanelColumns / extent.inner;
  const int64_t grain = ceil_div(kNormElementsPerTask, step * extent.outer * extent.inner);
  parallel_for(ceil_div(extent.size, step), grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * step; first < end * step; first += step) {
      const int64_t count = std::min(step, extent.size - first);
      if (is_long) {
        vectorized([&] { body(Channel<T>(extent, count), first, count); });
      } else {
        vectorized([&] { body(Panel<T>(extent, count), first, count); });
      }
    }
  });
}

// As `find_moments`, for each channel of a block. It leaves their centers in the block.
template <class T, size_t kCount, class Block, class Terms>
void measure(Block& block, int64_t channels, double share, const Terms& terms,
             std::array<double, kCount>* sums, Moments<T>* moments) {
  for (bool again = false;; again = true) {
    for (int64_t c = 0; c < channels; ++c) block.set(kCenter, c, moments[c].center);
    block.add_up(terms, sums);
    bool is_accurate = true;
    for (int64_t c = 0; c < channels; ++c) {
      moments[c] = {moments[c].center, sums[c][0], sums[c][1], share};
      if (again || moments[c].is_accurate()) continue;
      moments[c].center = moments[c].mean();
      is_accurate = false;
    }
    if (is_accurate) return;
  }
}

template <class T>
void normalize(Extent extent, const T* input, const T* w, const T* b, double eps, T* out, T* means,
               T* variances) {
  const double count = extent.outer * extent.inner;
  for_each_block<T>(extent, [=]<class Block>(Block block, int64_t first, int64_t channels) {
    const T* x = input + first * extent.inner;
    std::array<double, 2> sums[Block::kMostChannels];
    Moments<T> moments[Block::kMostChannels];
    const auto terms = [=](auto at, auto own) { return value_terms(at(x) - own(kCenter)); };
    measure(block, channels, 1 / count, terms, sums, moments);
    for (int64_t c = 0; c < channels; ++c) {
      const double scale = moments[c].inverse_deviation(eps) * w[first + c];
      block.set(kScale, c, scale);
      block.set(kOffset, c, b[first + c] - moments[c].residue * scale);
      means[first + c] = moments[c].mean();
      variances[first + c] = moments[c].variance * (count / (count - 1));
    }
    block.fill(out + first * extent.inner, [=](auto at, auto own) {
      return (at(x) - own(kCenter)) * own(kScale) + own(kOffset);
    });
  });
}

template <class T>
void differentiate(Extent extent, const T* grad, const T* input, const T* w, double eps, T* dx,
                   T* dw, T* db) {
  const double share = 1.0 / (extent.outer * extent.inner);
  for_each_block<T>(extent, [=]<class Block>(Block block, int64_t first, int64_t channels) {
    const T *x = input + first * extent.inner, *g = grad + first * extent.inner;
    std::array<double, 4> sums[Block::kMostChannels];
    Moments<T> moments[Block::kMostChannels];
    const auto terms = [=](auto at, auto own) {
      return gradient_terms(at(x) - own(kCenter), at(g));
    };
    measure(block, channels, share, terms, sums, moments);
    for (int64_t c = 0; c < channels; ++c) {
      const double scale = moments[c].inverse_deviation(eps), weight = w[first + c];
      const double along = projection(moments[c], scale, sums[c]);
      const InputGradient<T> line(moments[c], scale, sums[c][2] * weight * share,
                                  along * weight * share);
      block.set(kScale, c, scale * weight);
      block.set(kSlope, c, line.slope);
      block.set(kOffset, c, line.offset);
      if (dw) dw[first + c] = along;
      if (db) db[first + c] = sums[c][2];
    }
    if (!dx) return;
    block.fill(dx + first * extent.inner, [=](auto at, auto own) {
      return at(g) * own(kScale) + ((at(x) - own(kCenter)) * own(kSlope) + own(kOffset));
    });
  });
}

}  // namespace

void batch_norm(const Array& input, const Array* weight, const Array* bias, double eps,
                const Array& output, const Array& average, const Array& variance) {
  const Extent extent = extent_around(input.shape, 1);
  const auto body = [&]<class T>(T* out, T* means, T* variances) {
    if (!out) {
      for (T* statistics : {means, variances}) std::fill_n(statistics, extent.size, T{0});
      return;
    }
    const auto w = Affine<T>::weight(weight, extent.size), b = Affine<T>::bias(bias, extent.size);
    normalize(extent, dense(input).as<T>(), w.data(), b.data(), eps, out, means, variances);
  };
  compute_together(input.dtype, body, output, average, variance);
}

void batch_norm_grad(const Array& grad_output, const Array& input, const Array* weight,
                     const Array*, double eps, bool, bool, bool, const Array& input_grad,
                     const Array& weight_grad, const Array& bias_grad) {
  const Extent extent = extent_around(input.shape, 1);
  const auto body = [&]<class T>(T* dx, T* dw, T* db) {
    if (extent.numel() == 0) {
      for (T* sums : {dw, db}) std::fill_n(sums, sums ? extent.size : 0, T{0});
      return;
    }
    differentiate(extent, dense(grad_output).as<T>(), dense(input).as<T>(),
                  Affine<T>::weight(weight, extent.size).data(), eps, dx, dw, db);
  };
  compute_together(input.dtype, body, input_grad, weight_grad, bias_grad);
}

}  // namespace proa::kernels
