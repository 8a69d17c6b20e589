// The tiles that attention is computed in. A tile has a row for each key and a column for each
// query, so that all that is done for a query's softmax runs down a lane.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/interrupt.h"
#include "core/isa.h"
#include "core/pool.h"
#include "generated/scalar_maths.h"
#include "kernels/gemm.h"
#include "kernels/lanes.h"
#include "kernels/narrow_gemm.h"
#include "kernels/staging.h"

namespace proa::kernels::attention_tiles {

// Multiples of the register tiles of a product.
inline constexpr int64_t kMostQueries = 48;
inline constexpr int64_t kMostKeys = 96;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

struct Range {
  int64_t first, count;
};

// One head's matrix in an array, whose leading dimensions broadcast to those of `shape`.
template <class T>
Matrix<T> head_of(const Array& array, const Dims& shape, int64_t head) {
  const auto step = [&](int64_t d) { return array.shape[d] == 1 ? 0 : array.strides[d]; };
  const int64_t rows = shape.size() - 2;
  T* data = array.as<T>();
  for (int64_t d = rows - 1; d >= 0; head /= shape[d--]) data += head % shape[d] * step(d);
  return {data, step(rows), step(rows + 1)};
}

// The operands of the op in their working dtype, and how its work is shared out.
struct Problem {
  Problem(const Array& query, const Array& key, const Array& value, const Array* mask,
          const Array* keep, bool causal, double scale, double keep_scale)
      : query(widened(query)),
        key(widened(key)),
        value(widened(value)),
        bias(widened(mask && mask->dtype != DType::Bool ? mask : nullptr)),
        allowed(bias.get() ? nullptr : mask),
        keep(keep),
        causal(causal),
        scale(scale),
        keep_scale(keep_scale),
        heads(product(Dims(query.shape.begin(), query.shape.end() - 2))),
        queries(query.shape[query.ndim() - 2]),
        keys(key.shape[key.ndim() - 2]),
        depth(key.shape[key.ndim() - 1]),
        value_depth(value.shape[value.ndim() - 1]),
        // Narrow tiles follow the diagonal more closely.
        block(causal && queries <= 4 * kMostQueries ? kMostQueries / 2 : kMostQueries) {
    const int64_t blocks = ceil_div(queries, block);
    const double cost = 1.0 * heads * (queries + 4) * (keys + 4) * (depth + value_depth + 16);
    tasks = gemm_task_count(cost, heads * blocks);
    if (heads < 4 * tasks) parts = std::min(tasks / std::gcd<int64_t>(heads, tasks), blocks);
  }

  // Has a Worker(task), made in each task, do `begin(head, part)` and then that part's blocks of
  // queries. Blocks are dealt out in turn, which evens out a causal mask.
  template <class MakeWorker>
  void run(const MakeWorker& make_worker) const {
    const int64_t units = heads * parts;
    run_tasks(tasks, [&](int task) {
      auto worker = make_worker(task);
      for (int64_t unit = units * task / tasks; unit < units * (task + 1) / tasks; ++unit) {
        vectorized([&] {
          worker.begin(unit / parts, unit % parts);
          for (int64_t first = unit % parts * block; first < queries; first += parts * block) {
            if (keys > kMostKeys) check_interrupt();
            worker.attend({first, std::min(block, queries - first)});
          }
        });
      }
    });
  }

  // The keys that some of these queries see are those before this one.
  int64_t visible_keys(Range some) const {
    return causal ? std::min(keys, some.first + some.count) : keys;
  }

  const Staged query, key, value, bias;
  const Array *allowed, *keep;
  const bool causal;
  const double scale, keep_scale;
  const int64_t heads, queries, keys, depth, value_depth, block;
  int tasks;
  int64_t parts = 1;  // of each head, where there are too few heads to go round
};

// Scratch memory for `count` elements.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : memory_(count * sizeof(T)) {}
  operator T*() const { return memory_.as<T>(); }

 private:
  Scratch memory_;
};

// out[i][j] = convert(from(i, j)), with contiguous rows.
template <class T, class From, class Convert>
void pack(Matrix<const From> from, int64_t rows, int64_t columns, T* __restrict out,
          const Convert convert) {
  for (int64_t i = 0; i < rows; ++i, out += columns) {
    const From* row = from.data + i * from.row_step;
    if (from.column_step != 1) {
      for (int64_t j = 0; j < columns; ++j) out[j] = convert(row[j * from.column_step]);
    } else if constexpr (std::is_same_v<From, T>) {
      fill_with(out, columns, [=](auto at) { return convert(at(row)); });
    } else {
      for (int64_t j = 0; j < columns; ++j) out[j] = convert(row[j]);
    }
  }
}

// A tile is too small for BLAS to be worth its copies.
template <class T>
void multiply(const Gemm<T>& product) {
  product.n > 0 && product.k > 0 ? narrow_gemm(product) : gemm(product);
}

// Makes the tiles of scores of one head.
template <class T>
class Scores {
 public:
  explicit Scores(const Problem& problem)
      : p_(problem),
        tile(kMostKeys * kMostQueries),
        factors(problem.keep || problem.allowed || problem.bias.get() ? kMostKeys * kMostQueries
                                                                      : 0),
        query_rows(kMostQueries * problem.depth),
        query_columns_(kMostQueries * problem.depth),
        mask_rows_(factors ? kMostKeys * kLaneCount<T> : 0),
        // Rows that lie far apart compete for a few cache sets, which matters if they are reused.
        packs_(problem.queries > 2 * kMostQueries),
        packed_(packs_ ? problem.keys * (problem.depth + problem.value_depth) : 0) {}

  void begin_head(int64_t head) {
    head_ = head;
    query_ = matrix<T>(*p_.query);
    keys = near_together(matrix<T>(*p_.key), p_.depth, packed_);
    values = near_together(matrix<T>(*p_.value), p_.value_depth, packed_ + p_.keys * p_.depth);
  }

  void begin_queries(Range some) {
    queries_ = some;
    width = some.count == 1 ? 1 : ceil_div(some.count, kLaneCount<T>) * kLaneCount<T>;
    pack<T>(query_.from(some.first, 0), some.count, p_.depth, query_rows,
            [scale = static_cast<T>(p_.scale)](const auto& x) { return x * scale; });
    to_columns(query_rows, p_.depth, query_columns_);
  }

  // Fills `tile` with the masked scores of these keys.
  void compute(Range some) {
    T* scores = tile;
    multiply<T>({some.count,
                 width,
                 p_.depth,
                 keys.from(some.first, 0),
                 {query_columns_, width, 1},
                 {scores, width, 1}});
    if (p_.allowed) {
      load_factors<uint8_t>(*p_.allowed, some, [](uint8_t on) { return on ? 0 : -kInfinity<T>; });
    } else if (p_.bias.get()) {
      load_factors<T>(*p_.bias, some, [](const auto& x) { return x; });
    }
    if (p_.allowed || p_.bias.get()) {
      fill_with(scores, some.count * width,
                [=, mask = +factors](auto at) { return at(scores) + at(mask); });
    }
    if (p_.causal) hide_later_keys(some);
  }

  // tile = exp(tile - shifts), with one shift for each query.
  void exponentiate(int64_t rows, const T* shifts) {
    T* scores = tile;
    for_each_column([=, width = width](auto at) {
      const auto shift = at(shifts);
      for (int64_t i = 0; i < rows * width; i += width)
        store(scores + i + at.index, at(scores + i) - shift);
    });
    const int64_t size = rows * width;
    for (int64_t i = 0; i < size; ++i) scores[i] = maths::exp(scores[i]);
  }

  // Fills `factors` with what dropout multiplies each weight by.
  void load_dropout(Range some) {
    load_factors<uint8_t>(*p_.keep, some, [scale = static_cast<T>(p_.keep_scale)](uint8_t on) {
      return on ? scale : 0;
    });
  }

  template <class Body>
  void for_each_column(const Body body) const {
    for_each_place<T>(width, body);
  }

  // Turns a contiguous row for each query into a column for each.
  void to_columns(const T* rows, int64_t size, T* columns) const {
    if (width == 1) return void(std::copy_n(rows, size, columns));
    for (int64_t i = 0; i < queries_.count; i += kLaneCount<T>) {
      interleave(rows + i * size, {size, queries_.count - i, size}, columns + i, width);
    }
  }

  template <class Element>
  Matrix<const Element> matrix(const Array& array) const {
    return head_of<const Element>(array, p_.query->shape, head_);
  }

 private:
  const Problem& p_;

 public:
  const Buffer<T> tile, factors;
  const Buffer<T> query_rows;  // scaled
  Matrix<const T> keys, values;
  int64_t width = 0;  // of a tile: its queries, and copies of the last to fill a vector

 private:
  Matrix<const T> near_together(Matrix<const T> rows, int64_t size, T* room) const {
    if (!packs_ || (rows.row_step == size && rows.column_step == 1)) return rows;
    pack(rows, p_.keys, size, room, [](const auto& x) { return x; });
    return {room, size, 1};
  }

  template <class Element, class Convert>
  void load_factors(const Array& array, Range some, const Convert convert) {
    const Matrix<const Element> mask = matrix<Element>(array).from(queries_.first, some.first);
    if (width == 1) return pack<T>(mask, 1, some.count, factors, convert);
    for (int64_t i = 0; i < queries_.count; i += kLaneCount<T>) {
      const int64_t rows = std::min<int64_t>(mask.row_step ? kLaneCount<T> : 1, queries_.count - i);
      pack<T>(mask.from(i, 0), rows, some.count, mask_rows_, convert);
      interleave<T>(mask_rows_, {some.count, rows, some.count}, factors + i, width);
    }
  }

  void hide_later_keys(Range some) {
    static constexpr auto kColumns = [] {
      std::array<T, kMostQueries> numbers;
      std::iota(numbers.begin(), numbers.end(), 0);
      return numbers;
    }();
    for (int64_t row = std::max<int64_t>(queries_.first + 1 - some.first, 0); row < some.count;
         ++row) {
      T* scores = tile + row * width;
      fill_with(scores, width, [=, hidden = T(some.first + row - queries_.first)](auto at) {
        return at(kColumns.data()) < hidden ? -kInfinity<T> : at(scores);
      });
    }
  }

  const Buffer<T> query_columns_, mask_rows_;
  const bool packs_;
  const Buffer<T> packed_;
  int64_t head_ = 0;
  Matrix<const T> query_;
  Range queries_{};
};

}  // namespace proa::kernels::attention_tiles
