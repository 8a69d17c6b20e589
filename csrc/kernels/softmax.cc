// Softmax, log-softmax and their gradients. A long contiguous line is done by itself, and the next
// is fetched meanwhile. Other lines are done in blocks.
#include <cmath>

#include "core/error.h"
#include "generated/scalar_maths.h"
#include "kernels/lanes.h"
#include "kernels/line_blocks.h"

namespace proa::kernels {
namespace {

using namespace line_blocks;

constexpr int64_t kLongLine = 256;
constexpr int64_t kChunk = 256;

bool has_long_lines(Extent extent) { return extent.inner == 1 && extent.size >= kLongLine; }

// Calls body(line) for each contiguous line.
template <class Body>
void for_each_line(Extent extent, const Body& body) {
  parallel_for(extent.outer, ceil_div(kElementsPerTask, extent.size),
               [&](int64_t begin, int64_t end) {
                 vectorized([&] {
                   for (int64_t line = begin; line < end; ++line) body(line);
                 });
               });
}

// Has the memory work while the processor is busy with a chunk's exponentials.
template <class T>
void prefetch(const T* chunk) {
  for (int64_t i = 0; i < kChunk; i += 64 / sizeof(T)) __builtin_prefetch(chunk + i, 0, 2);
}

// The element whose product with `beta` is largest. A NaN is passed over: it spoils the sum anyway.
template <class T>
T peak_of(const T* x, int64_t size, T beta) {
  constexpr int kWidth = kLaneCount<T>;
  const T sign = beta < 0 ? -1 : 1;
  const auto raise = [=](auto& peak, auto at) { peak = at(x) * sign > peak ? at(x) * sign : peak; };
  T peak = -HUGE_VAL;
  Lanes<T> even = Lanes<T>{} + peak, odd = even;
  int64_t i = 0;
  for (; i + 2 * kWidth <= size; i += 2 * kWidth) {
    raise(even, At<Lanes<T>>{i});
    raise(odd, At<Lanes<T>>{i + kWidth});
  }
  for (; i < size; ++i) raise(peak, At<T>{i});
  even = odd > even ? odd : even;
  for (int lane = 0; lane < kWidth; ++lane) peak = std::max(peak, even[lane]);
  return peak * sign;
}

// The logarithm of a sum in which the peak's term is 1, and the smaller ones add up to `rest`.
// Taken from the sum alone, a log-probability close to 0 would have no correct digit.
template <class T>
T level_of(T total, T rest) {
  return maths::log1p(total >= 1 && total < 2 ? rest : total - 1);
}

// Of the terms `exp((x - peak) * beta)`: their sum if they are kept in `out`, or else its
// logarithm.
template <bool kKept, class T>
double add_exponentials(const T* x, int64_t size, T peak, T beta, T* out) {
  T passing[kChunk];
  double total = 0, rest = 0;
  for (int64_t first = 0; first < size; first += kChunk, x += kChunk) {
    prefetch(x + size);
    if (out) prefetch(out + first + (kKept ? 2 * kChunk : 0));
    const int count = std::min(kChunk, size - first);
    T* __restrict terms = kKept ? out + first : passing;
    for (int i = 0; i < count; ++i) terms[i] = maths::exp((x[i] - peak) * beta);
    const auto sums = add_up<T, 2 - kKept>({count}, [=](auto at) {
      const auto term = at(terms);
      if constexpr (kKept)
        return std::array{term};
      else
        return std::array{term, term >= 1 ? decltype(term){} : term};
    });
    total += sums[0];
    rest += sums.back();
  }
  return kKept ? total : level_of<T>(total, rest);
}

// out = factor * softmax(beta * x)
template <class T>
void softmax_line(const T* x, int64_t size, T beta, T factor, T* out) {
  const T scale = factor / add_exponentials<true>(x, size, peak_of(x, size, beta), beta, out);
  fill_with(out, size, [=](auto at) { return at(out) * scale; });
}

template <class T>
void log_softmax_line(const T* x, int64_t size, T beta, T* out) {
  const T peak = peak_of(x, size, beta);
  const T level = add_exponentials<false>(x, size, peak, beta, out);
  fill_with(out, size, [=](auto at) { return (at(x) - peak) * beta - level; });
}

template <class T>
void softmax_block(const Block<T>& block, const T* x, T beta, bool logarithm, T* out) {
  const T* peak = block.reduce(beta < 0 ? Combine::Minimum : Combine::Maximum, x, 0);
  const auto shifted = [=](Place p) { return (x[p.at] - peak[p.line]) * beta; };
  block.for_each([=](Place p) { out[p.at] = shifted(p); });
  block.for_each_index([=](int64_t i) { out[i] = maths::exp(out[i]); });
  T* total = block.reduce(Combine::Add, out, 1);
  if (logarithm) {
    block.for_each_index([=](int64_t i) { out[i] = out[i] >= 1 ? 0 : out[i]; });
    const T* rest = block.reduce(Combine::Add, out, 2);
    block.for_each_line([=](int64_t i) { total[i] = level_of(total[i], rest[i]); });
    block.for_each([=](Place p) { out[p.at] = shifted(p) - total[p.line]; });
  } else {
    block.for_each([=](Place p) { out[p.at] /= total[p.line]; });
  }
}

void softmax_lines(const Array& input, int64_t dim, double beta, bool logarithm,
                   const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Extent extent = extent_around(input.shape, dim);
    const Staged values = dense(input);
    const T* x = values.as<T>();
    if (!has_long_lines(extent)) {
      return for_each_block<T>(extent, 3, [=](const Block<T>& block) {
        softmax_block<T>(block, x, beta, logarithm, out);
      });
    }
    for_each_line(extent, [=, size = extent.size](int64_t line) {
      if (logarithm) return log_softmax_line<T>(x + line * size, size, beta, out + line * size);
      softmax_line<T>(x + line * size, size, beta, 1, out + line * size);
    });
  });
}

// Runs `line(g, y, size, dx)` on long lines, and otherwise `block(block, g, y, dx)`.
template <class Line, class InBlock>
void softmax_slopes(const Array& grad, const Array& out, int64_t dim, const Array& result,
                    const Line& line, const InBlock& in_block) {
  compute_floats(result, [&]<class T>(T* dx) {
    const Extent extent = extent_around(out.shape, dim);
    const Staged upstream = dense(grad), forward = dense(out);
    const T *g = upstream.as<T>(), *y = forward.as<T>();
    if (has_long_lines(extent)) {
      return for_each_line(extent, [=, size = extent.size](int64_t i) {
        line(g + i * size, y + i * size, size, dx + i * size);
      });
    }
    for_each_block<T>(extent, 1, [&](const Block<T>& block) { in_block(block, g, y, dx); });
  });
}

void check_places(const Array& input, const int64_t* places, int64_t count) {
  const int64_t dim = input.ndim() - 1, size = input.shape[dim];
  for (const int64_t* place = places; place < places + count; ++place) {
    if (*place >= 0 && *place < size) continue;
    fail(ErrorKind::IndexError, "index ", *place, " is out of range for dim ", dim, " of size ",
         size);
  }
}

}  // namespace

void softmax(const Array& input, int64_t dim, double beta, const Array& result) {
  softmax_lines(input, dim, beta, false, result);
}

void log_softmax(const Array& input, int64_t dim, double beta, const Array& result) {
  softmax_lines(input, dim, beta, true, result);
}

void softmax_grad(const Array& grad, int64_t dim, double beta, const Array& out,
                  const Array& result) {
  const auto line = [=]<class T>(const T* g, const T* y, int64_t size, T* dx) {
    const T total = add_up<T, 1>({size}, [=](auto at) { return std::array{at(g) * at(y)}; })[0];
    fill_with(dx, size,
              [=, factor = T(beta)](auto at) { return at(y) * (at(g) - total) * factor; });
  };
  const auto in_block = [=]<class T>(const Block<T>& block, const T* g, const T* y, T* dx) {
    block.for_each_index([=](int64_t i) { dx[i] = g[i] * y[i]; });
    const T *total = block.reduce(Combine::Add, dx, 0), factor = beta;
    block.for_each([=](Place p) { dx[p.at] = y[p.at] * (g[p.at] - total[p.line]) * factor; });
  };
  softmax_slopes(grad, out, dim, result, line, in_block);
}

void log_softmax_grad(const Array& grad, int64_t dim, double beta, const Array& out,
                      const Array& result) {
  const auto line = [=]<class T>(const T* g, const T* y, int64_t size, T* __restrict dx) {
    const T total = add_up<T, 1>({size}, [=](auto at) { return std::array{at(g)}; })[0];
    const T factor = beta;
    for (int64_t first = 0; first < size; first += kChunk) {
      prefetch(g + size + first);
      const int64_t end = std::min(first + kChunk, size);
      for (int64_t i = first; i < end; ++i) dx[i] = (g[i] - maths::exp(y[i]) * total) * factor;
    }
  };
  const auto in_block = [=]<class T>(const Block<T>& block, const T* g, const T* y, T* dx) {
    block.for_each_index([=](int64_t i) { dx[i] = maths::exp(y[i]); });
    const T *total = block.reduce(Combine::Add, g, 0), factor = beta;
    block.for_each([=](Place p) { dx[p.at] = (g[p.at] - dx[p.at] * total[p.line]) * factor; });
  };
  softmax_slopes(grad, out, dim, result, line, in_block);
}

void log_softmax_at(const Array& input, const Array& index, const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Extent extent = extent_around(input.shape, input.ndim() - 1);
    const Staged values = dense(input), places = dense(index);
    check_places(input, places.as<int64_t>(), extent.outer);
    for_each_line(extent, [&](int64_t line) {
      const T *x = values.as<T>() + line * extent.size, peak = peak_of<T>(x, extent.size, 1);
      const T level = add_exponentials<false, T>(x, extent.size, peak, 1, nullptr);
      out[line] = x[places.as<int64_t>()[line]] - peak - level;
    });
  });
}

void log_softmax_at_grad(const Array& grad, const Array& input, const Array& index,
                         const Array& result) {
  compute_floats(result, [&]<class T>(T* out) {
    const Extent extent = extent_around(input.shape, input.ndim() - 1);
    const Staged upstream = dense(grad), values = dense(input), places = dense(index);
    check_places(input, places.as<int64_t>(), extent.outer);
    for_each_line(extent, [&](int64_t line) {
      const T g = upstream.as<T>()[line];
      T* dx = out + line * extent.size;
      softmax_line<T>(values.as<T>() + line * extent.size, extent.size, 1, -g, dx);
      dx[places.as<int64_t>()[line]] += g;
    });
  });
}

}  // namespace proa::kernels
