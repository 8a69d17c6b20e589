// Attention and its gradient, a tile of scores at a time, so that memory is linear in the length.
#include "kernels/attention_tiles.h"
#include "kernels/fold.h"

namespace proa::kernels {
namespace {

using namespace attention_tiles;

template <class T>
void scale_row(T* row, int64_t size, T factor) {
  fill_with(row, size, [=](auto at) { return at(row) * factor; });
}

// Each query's softmax is kept relative to the largest score so far, and rescaled when that grows.
template <class T>
class Forward {
 public:
  Forward(const Problem& problem, T* output, T* shift, T* total)
      : p_(problem), scores_(problem), output_(output), shift_(shift), total_(total) {}

  void begin(int64_t head, int64_t) {
    scores_.begin_head(head);
    first_row_ = head * p_.queries;
  }

  void attend(Range queries) {
    const int64_t row = first_row_ + queries.first, size = p_.value_depth;
    const Matrix<T> out{output_ + row * size, size, 1};
    scores_.begin_queries(queries);
    std::fill_n(peaks_, kMostQueries, -kInfinity<T>);
    std::fill_n(shifts_, kMostQueries, T{0});
    std::fill_n(totals_, kMostQueries, T{0});
    const int64_t end = p_.visible_keys(queries);
    if (end == 0) std::fill_n(out.data, queries.count * size, T{0});
    for (int64_t first = 0; first < end; first += kMostKeys) {
      const Range keys{first, std::min(kMostKeys, end - first)};
      weigh(keys);
      for (int64_t i = 0; first > 0 && i < queries.count; ++i) {
        if (decays_[i] != 1) scale_row(out.data + i * size, size, decays_[i]);
      }
      multiply<T>({queries.count,
                   size,
                   keys.count,
                   {scores_.tile, 1, scores_.width},
                   scores_.values.from(first, 0),
                   out,
                   first > 0 ? out : Matrix<T>{}});
    }
    for (int64_t i = 0; i < queries.count; ++i) {
      shift_[row + i] = shifts_[i];
      total_[row + i] = totals_[i] == 0 ? 1 : totals_[i];
      scale_row(out.data + i * size, size, 1 / total_[row + i]);
    }
  }

 private:
  // Leaves the keys' weights in the tile, and in `decays_` what the earlier ones have shrunk by.
  void weigh(Range keys) {
    scores_.compute(keys);
    T* tile = scores_.tile;
    const int64_t width = scores_.width, size = keys.count * width;
    scores_.for_each_column([=, this](auto at) {
      const auto larger = [](const auto& a, const auto& b) { return a > b ? a : b; };
      auto peak = at(peaks_), other = at(tile + size - width);
      for (int64_t i = 0; i + width < size; i += 2 * width) {
        peak = larger(at(tile + i), peak);
        other = larger(at(tile + i + width), other);
      }
      peak = larger(other, peak);
      const auto shift = peak == -kInfinity<T> ? 0 : peak;
      store(decays_ + at.index, at(peaks_) - shift);
      store(peaks_ + at.index, peak);
      store(shifts_ + at.index, shift);
    });
    for (int64_t i = 0; i < width; ++i) decays_[i] = maths::exp(decays_[i]);
    scores_.exponentiate(keys.count, shifts_);
    scores_.for_each_column([=, this]<class V>(At<V> at) {
      V even{}, odd = keys.count % 2 ? at(tile + size - width) : V{};
      for (int64_t i = 0; i + width < size; i += 2 * width) {
        even += at(tile + i);
        odd += at(tile + i + width);
      }
      store(totals_ + at.index, at(totals_) * at(decays_) + (even + odd));
    });
    if (!p_.keep) return;
    scores_.load_dropout(keys);
    fill_with(tile, size, [=, kept = +scores_.factors](auto at) { return at(tile) * at(kept); });
  }

  const Problem& p_;
  Scores<T> scores_;
  T *output_, *shift_, *total_;
  int64_t first_row_ = 0;
  T peaks_[kMostQueries], shifts_[kMostQueries], totals_[kMostQueries], decays_[kMostQueries];
};

// A gradient that several tasks or parts add to, each in a copy of its own.
template <class T>
class Shares {
 public:
  Shares(T* result, int64_t size, int64_t copies)
      : result_(result),
        size_(size),
        copies_(result ? copies : 1),
        memory_(copies_ > 1 ? copies * size : 0) {}

  // Null if the gradient is not wanted.
  T* copy(int64_t index, int64_t offset) const {
    return copies_ > 1 ? memory_ + index * size_ + offset : result_ ? result_ + offset : nullptr;
  }

  void add_up() const {
    if (copies_ > 1) fold<T>(Combine::Add, memory_, {1, copies_, size_}, result_);
  }

 private:
  T* result_;
  int64_t size_, copies_;
  Buffer<T> memory_;
};

// What the gradient reads beside the op's operands, and where it goes.
template <class T>
struct Gradients {
  const Array& upstream;
  const T *upstream_total, *output, *shift, *total;
  T* query;
  Shares<T> key, value, mask;
  Array mask_layout;
};

// The weights are computed again from each query's shift and total.
template <class T>
class Backward {
 public:
  Backward(const Problem& problem, const Gradients<T>& gradients, int task)
      : p_(problem),
        g_(gradients),
        scores_(problem),
        slopes_(kMostKeys * kMostQueries),
        upstream_rows_(kMostQueries * problem.value_depth),
        upstream_columns_(kMostQueries * problem.value_depth),
        mask_(gradients.mask_layout) {
    mask_.data = g_.mask.copy(task, 0);
    if (mask_.data) std::fill_n(mask_.as<T>(), mask_.numel(), T{0});
  }

  void begin(int64_t head, int64_t part) {
    scores_.begin_head(head);
    first_row_ = head * p_.queries;
    const auto cleared = [&](const Shares<T>& shares, int64_t size) {
      T* rows = shares.copy(part, head * p_.keys * size);
      if (rows) std::fill_n(rows, p_.keys * size, T{0});
      return Matrix<T>{rows, size, 1};
    };
    dk_ = cleared(g_.key, p_.depth);
    dv_ = cleared(g_.value, p_.value_depth);
    if (mask_.data) dm_ = head_of<T>(mask_, p_.query->shape, head);
  }

  void attend(Range queries) {
    begin_queries(queries);
    const int64_t width = scores_.width, end = p_.visible_keys(queries);
    const Matrix<T> dq = Matrix<T>{g_.query, p_.depth, 1}.from(first_row_ + queries.first, 0);
    if (end == 0 && dq.data) std::fill_n(dq.data, queries.count * p_.depth, T{0});
    for (int64_t first = 0; first < end; first += kMostKeys) {
      const Range keys{first, std::min(kMostKeys, end - first)};
      find_slopes(keys);
      const Matrix<const T> weights{scores_.tile, width, 1}, slopes{slopes_, width, 1};
      if (const Matrix<T> dv = dv_.from(first, 0); dv.data) {
        multiply<T>({keys.count,
                     p_.value_depth,
                     queries.count,
                     weights,
                     {upstream_rows_, p_.value_depth, 1},
                     dv,
                     dv});
      }
      if (const Matrix<T> dk = dk_.from(first, 0); dk.data) {
        multiply<T>({keys.count,
                     p_.depth,
                     queries.count,
                     slopes,
                     {scores_.query_rows, p_.depth, 1},
                     dk,
                     dk});
      }
      if (dq.data) {
        multiply<T>({queries.count, p_.depth, keys.count, slopes.transposed(),
                     scores_.keys.from(first, 0), dq, first > 0 ? dq : Matrix<T>{}});
      }
      for (int64_t i = 0; dm_.data && i < queries.count; ++i) {
        for (int64_t j = 0; j < keys.count; ++j) dm_(queries.first + i, first + j) += slopes(j, i);
      }
    }
    if (dq.data) scale_row<T>(dq.data, queries.count * p_.depth, p_.scale);
  }

 private:
  void begin_queries(Range queries) {
    const int64_t size = p_.value_depth;
    scores_.begin_queries(queries);
    pack<T>(scores_.template matrix<T>(g_.upstream).from(queries.first, 0), queries.count, size,
            upstream_rows_, [](const auto& x) { return x; });
    scores_.to_columns(upstream_rows_, size, upstream_columns_);
    for (int64_t i = 0; i < scores_.width; ++i) {
      const int64_t query = std::min(i, queries.count - 1),
                    row = first_row_ + queries.first + query;
      const T *upstream = upstream_rows_ + query * size, *output = g_.output + row * size;
      const auto [level] =
          add_up<T, 1>({size}, [=](auto at) { return std::array{at(upstream) * at(output)}; });
      levels_[i] = level - g_.upstream_total[row] * g_.total[row];
      shifts_[i] = g_.shift[row];
      shares_[i] = 1 / g_.total[row];
    }
  }

  // Leaves the keys' weights in the tile, and the gradient of their scores in `slopes_`.
  void find_slopes(Range keys) {
    scores_.compute(keys);
    scores_.exponentiate(keys.count, shifts_);
    const int64_t width = scores_.width, size = keys.count * width;
    T *tile = scores_.tile, *slopes = slopes_;
    multiply<T>({keys.count,
                 width,
                 p_.value_depth,
                 scores_.values.from(keys.first, 0),
                 {upstream_columns_, width, 1},
                 {slopes, width, 1}});
    if (p_.keep) scores_.load_dropout(keys);
    scores_.for_each_column([=, this, kept = p_.keep ? +scores_.factors : nullptr](auto column) {
      const auto share = column(shares_), level = column(levels_);
      for (int64_t i = 0; i < size; i += width) {
        const auto at = column + i;
        const auto weight = at(tile) * share;
        store(slopes + at.index, weight * ((kept ? at(slopes) * at(kept) : at(slopes)) - level));
        store(tile + at.index, kept ? weight * at(kept) : weight);
      }
    });
  }

  const Problem& p_;
  const Gradients<T>& g_;
  Scores<T> scores_;
  const Buffer<T> slopes_, upstream_rows_, upstream_columns_;
  Array mask_;
  int64_t first_row_ = 0;
  Matrix<T> dk_, dv_, dm_;
  T shifts_[kMostQueries], shares_[kMostQueries], levels_[kMostQueries];
};

}  // namespace

void attention(const Array& query, const Array& key, const Array& value, const Array* mask,
               const Array* keep, bool causal, double scale, double keep_scale, const Array& output,
               const Array& shift, const Array& total) {
  if (total.numel() == 0) return;
  const Problem problem(query, key, value, mask, keep, causal, scale, keep_scale);
  const auto body = [&]<class T>(T* out, T* shifts, T* totals) {
    problem.run([&](int) { return Forward<T>(problem, out, shifts, totals); });
  };
  compute_together(query.dtype, body, output, shift, total);
}

void attention_grad(const Array& grad_output, const Array& grad_total, const Array& query,
                    const Array& key, const Array& value, const Array* mask, const Array* keep,
                    bool causal, double scale, double keep_scale, const Array& output,
                    const Array& shift, const Array& total, bool, bool, bool, bool,
                    const Array& query_grad, const Array& key_grad, const Array& value_grad,
                    const Array& mask_grad) {
  const auto body = [&]<class T>(T* dq, T* dk, T* dv, T* dm) {
    if (total.numel() == 0) {
      std::fill_n(dk, key_grad.numel(), T{0});
      std::fill_n(dv, value_grad.numel(), T{0});
      std::fill_n(dm, mask_grad.numel(), T{0});
      return;
    }
    const Problem problem(query, key, value, mask, keep, causal, scale, keep_scale);
    const Staged upstream = widened(grad_output), upstream_total = dense(grad_total);
    const Staged outputs = dense(output), shifts = dense(shift), totals = dense(total);
    const Gradients<T> gradients{*upstream,
                                 upstream_total.as<T>(),
                                 outputs.as<T>(),
                                 shifts.as<T>(),
                                 totals.as<T>(),
                                 dq,
                                 {dk, key_grad.numel(), problem.parts},
                                 {dv, value_grad.numel(), problem.parts},
                                 {dm, mask_grad.numel(), problem.tasks},
                                 mask_grad};
    problem.run([&](int task) { return Backward<T>(problem, gradients, task); });
    for (const auto* shares : {&gradients.key, &gradients.value, &gradients.mask}) shares->add_up();
  };
  compute_together(query.dtype, body, query_grad, key_grad, value_grad, mask_grad);
}

}  // namespace proa::kernels
