#include "kernels/panels/packed_gemm.h"

#include <algorithm>

#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/panels/interleave.h"
#include "kernels/panels/product.h"
#include "kernels/panels/tables.h"
#include "kernels/panels/vector_units.h"
#include "kernels/simd.h"

namespace proa::kernels {
namespace {

// A block of a stays in the second-level cache while the panels of a slab of b pass by.
constexpr int64_t kBlockTerms = 320, kBlockBytes = 224 * 1024, kSlabColumns = 768;
constexpr int64_t kRowUnit = 24;      // whole register tiles on every vector unit
constexpr int64_t kRunColumns = 128;  // that are packed, or finished, in one go

template <class T>
void fill_panel(Matrix<const T> matrix, int64_t columns, std::span<const int64_t> places,
                T* panel) {
  const int64_t width = panel_width(sizeof(T));
  if (columns < width) std::fill_n(panel, places.size() * width, T{0});
  interleave(matrix.transposed(), std::min(columns, width), panel, places);
}

// Where b lies in rows, several panels are filled together so that it is read in order.
template <class T>
void fill_panels(Matrix<const T> matrix, int64_t columns, std::span<const int64_t> places,
                 T* panels, int64_t panel_size) {
  const int64_t width = panel_width(sizeof(T));
  const int64_t whole = matrix.column_step == 1 ? columns / width : 0;
  on_vector_unit([=]<class Unit>(Unit) {
    constexpr int kLanes = Unit::kBytes / sizeof(T);
    for (size_t p = 0; whole > 0 && p < places.size(); ++p) {
      for (int64_t i = 0; i < whole; ++i) {
        const T* from = matrix.data + p * matrix.row_step + i * 2 * kLanes;
        __builtin_prefetch(from + 4 * matrix.row_step);
        for (int v = 0; v < 2; ++v) {
          Vector<T, kLanes> items;
          load(items, from + v * kLanes);
          store(panels + i * panel_size + (2 * p + v) * kLanes, items);
        }
      }
    }
  });
  for (int64_t i = whole; i * width < columns; ++i) {
    fill_panel(matrix.from(0, i * width), columns - i * width, places, panels + i * panel_size);
  }
}

// A block of a, which is copied if its terms lie too far apart to be read in place.
template <class T>
class LeftBlock {
 public:
  explicit LeftBlock(const Gemm<T>& g)
      : term_blocks(ceil_div(g.k, kBlockTerms)),
        most_terms(ceil_div(g.k, term_blocks)),
        most_rows(rows_per_block(g.m, most_terms)),
        is_copied_(g.a.column_step > 1 && g.n > 2 * panel_width(sizeof(T))),
        copy_step_(staggered(most_terms, sizeof(T))),
        copy_(is_copied_ ? most_rows * copy_step_ * sizeof(T) : 0),
        rows_(evenly_spaced(most_rows, is_copied_ ? copy_step_ : g.a.row_step)),
        terms_(evenly_spaced(most_terms, is_copied_ ? 1 : g.a.column_step)) {}

  void move_to(const Gemm<T>& block) {
    data_ = is_copied_ ? copy_.as<T>() : block.a.data;
    if (!is_copied_) return;
    interleave(block.a.transposed(), block.k, copy_.as<T>(), std::span(rows_).first(block.m));
  }

  void multiply(const Gemm<T>& block, int64_t column, const T* panel, const T* upcoming) const {
    multiply_panel<T>({.a = data_,
                       .rows = std::span(rows_).first(block.m),
                       .terms = std::span(terms_).first(block.k),
                       .panel = panel,
                       .columns = std::min(panel_width(sizeof(T)), block.n - column),
                       .c = block.c.data + column,
                       .c_step = block.c.row_step,
                       .addend = block.addend.from(0, column).data,
                       .addend_step = block.addend.row_step,
                       .upcoming = upcoming,
                       .reading = is_copied_ || block.a.column_step == 1 ? Reading::Adjacent
                                                                         : Reading::Scattered});
  }

  // The part of the product for one block of terms, which adds to those before it.
  Gemm<T> terms_of(const Gemm<T>& g, int64_t number) const {
    Gemm<T> part = g.terms(number * most_terms, std::min(most_terms, g.k - number * most_terms));
    if (number > 0) part.addend = g.c;
    return part;
  }

  const int64_t term_blocks, most_terms, most_rows;

 private:
  static int64_t rows_per_block(int64_t m, int64_t terms) {
    const int64_t blocks = ceil_div(m, std::min<int64_t>(kBlockBytes / sizeof(T) / terms, 192));
    return std::min(m, round_up(ceil_div(m, blocks), kRowUnit));
  }

  bool is_copied_;
  int64_t copy_step_;
  Scratch copy_;
  Offsets rows_, terms_;
  const T* data_ = nullptr;
};

template <class T>
void multiply_packed(const Gemm<T>& g, const T* packed, const Epilogue<T>& epilogue) {
  const int64_t width = panel_width(sizeof(T));
  LeftBlock<T> left(g);
  for (int64_t top = 0; top < g.m; top += left.most_rows) {
    for (int64_t number = 0; number < left.term_blocks; ++number) {
      check_interrupt();
      const Gemm<T> block = left.terms_of(g.rows(top, std::min(left.most_rows, g.m - top)), number);
      const T* panels = packed + number * left.most_terms * width;
      const bool is_last = number + 1 == left.term_blocks;
      left.move_to(block);
      for (int64_t first = 0; first < g.n; first += kRunColumns) {
        const int64_t end = std::min(first + kRunColumns, g.n);
        for (int64_t j = first; j < end; j += width) {
          const T* next = j + width < g.n ? panels + (j + width) * g.k
                          : is_last       ? packed
                                          : panels + block.k * width;
          left.multiply(block, j, panels + j * g.k, next);
        }
        // Short rows that lie end to end are finished as one.
        const int64_t together = end - first == g.c.row_step && !epilogue.bias ? block.m : 1;
        for (int64_t i = 0; is_last && i < block.m; i += together) {
          T* row = &block.c(i, first);
          finish_row(row, row, together * (end - first), epilogue.from(first, row - g.c.data));
        }
      }
    }
  }
}

}  // namespace

template <class T>
void panel_gemm(const Gemm<T>& g) {
  const int64_t width = panel_width(sizeof(T));
  LeftBlock<T> left(g);
  // Panels that serve a single block of rows need not be kept.
  const int64_t panel_step = left.most_rows < g.m ? left.most_terms : 0;
  const int64_t slab_columns = round_up(ceil_div(g.n, ceil_div(g.n, kSlabColumns)), width);
  const int64_t run = g.b.column_step == 1 ? kRunColumns : width;
  const Scratch memory(std::max(slab_columns * panel_step, run * left.most_terms) * sizeof(T));
  const Offsets places = evenly_spaced(left.most_terms, width);
  for (int64_t number = 0; number < left.term_blocks; ++number) {
    for (int64_t first = 0; first < g.n; first += slab_columns) {
      const Gemm<T> slab =
          left.terms_of(g, number).columns(first, std::min(slab_columns, g.n - first));
      for (int64_t top = 0; top < g.m; top += left.most_rows) {
        const Gemm<T> block = slab.rows(top, std::min(left.most_rows, g.m - top));
        left.move_to(block);
        for (int64_t j = 0; j < slab.n; j += width) {
          T* panel = memory.as<T>() + (panel_step ? j * panel_step : j % run * left.most_terms);
          if (top == 0 && j % run == 0) {
            fill_panels(slab.b.from(0, j), std::min(run, slab.n - j),
                        std::span(places).first(slab.k), panel, left.most_terms * width);
          }
          left.multiply(block, j, panel, top > 0 ? panel + width * panel_step : nullptr);
        }
      }
    }
  }
}

int64_t packed_matrix_size(int64_t k, int64_t n, int64_t element_bytes) {
  return k * round_up(n, panel_width(element_bytes));
}

template <class T>
void pack_matrix(Matrix<const T> matrix, int64_t k, int64_t n, T* packed) {
  const int64_t width = panel_width(sizeof(T));
  const Offsets places = evenly_spaced(k, width);
  parallel_for(ceil_div(n, width), ceil_div(1024, k), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin * width; j < end * width; j += width) {
      fill_panel<T>(matrix.from(0, j), n - j, places, packed + j * k);
    }
  });
}

template <class T>
void packed_gemm(const Gemm<T>& g, const T* packed, const Epilogue<T>& epilogue) {
  // Tasks that share out the rows each fetch all of b, which takes many rows to pay for.
  const bool by_rows = g.m >= std::min<int64_t>(g.n, 4 * kRowUnit * num_threads());
  const int64_t unit = by_rows ? 2 : panel_width(sizeof(T)), side = by_rows ? g.m : g.n;
  const int tasks = gemm_task_count(g.cost(), ceil_div(side, unit));
  run_tasks(tasks, [&](int task) {
    const Interval units = Interval{0, ceil_div(side, unit)}.part(task, tasks);
    const int64_t first = units.begin * unit, count = std::min(units.end * unit, side) - first;
    by_rows ? multiply_packed(g.rows(first, count), packed, epilogue.from(0, first * g.c.row_step))
            : multiply_packed(g.columns(first, count), packed + first * g.k,
                              epilogue.from(first, first));
  });
}

template void panel_gemm(const Gemm<float>&);
template void panel_gemm(const Gemm<double>&);
template void pack_matrix(Matrix<const float>, int64_t, int64_t, float*);
template void pack_matrix(Matrix<const double>, int64_t, int64_t, double*);
template void packed_gemm(const Gemm<float>&, const float*, const Epilogue<float>&);
template void packed_gemm(const Gemm<double>&, const double*, const Epilogue<double>&);

}  // namespace proa::kernels
