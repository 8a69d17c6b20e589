// A recurrent layer and its gradient. The sequences of a batch are independent, so each task takes
// some of them through all the steps, and no task waits for another.
#include <algorithm>
#include <optional>
#include <string>

#include "core/interrupt.h"
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/fold.h"
#include "kernels/gemm.h"
#include "kernels/recurrent_cells.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kProductsPerTask = 150'000;

// The right side of the product at every step. Where there are several, it is cut once into panels
// that stay in the cache while the rows pass by; BLAS would do that again at each step.
template <class T>
class StepWeight {
 public:
  StepWeight(Matrix<const T> matrix, int64_t k, int64_t n, int64_t steps)
      : matrix_(matrix), k_(k), n_(n), panels_(steps > 1 ? k * (n + kWidth) * sizeof(T) : 0) {
    if (steps <= 1) return;
    parallel_for(ceil_div(n, kWidth), ceil_div(16384, k * kWidth), [&](int64_t begin, int64_t end) {
      for (int64_t left = begin * kWidth; left < end * kWidth; left += kWidth) {
        T* panel = panels_.as<T>() + left * k;
        const int64_t width = std::min(kWidth, n - left);
        for (int64_t p = 0; p < k; ++p) {
          for (int64_t j = 0; j < width; ++j) panel[p * kWidth + j] = matrix(p, left + j);
        }
      }
    });
  }

  // All rows are contiguous.
  void multiply(int64_t rows, const T* input, Matrix<const T> addend, T* out) const {
    const Gemm<T> whole{rows, n_, k_, {input, k_, 1}, matrix_, {out, n_, 1}, addend};
    if (!panels_.as<T>()) return parallel_gemm(whole);
    for (int64_t left = 0; left < n_; left += kWidth) {
      Gemm<T> part = whole.columns(left, std::min(kWidth, n_ - left));
      part.b = {panels_.as<T>() + left * k_, kWidth, 1};
      gemm(part);
    }
  }

 private:
  static constexpr int64_t kWidth = 96 / sizeof(T);  // three vectors, as a register tile has

  Matrix<const T> matrix_;
  int64_t k_, n_;
  Scratch panels_;
};

// An input of (steps, batch, width) with contiguous rows. One that repeats a single number, as the
// gradient of an unused output does, is one row.
template <class T>
class StepRows {
 public:
  explicit StepRows(const Array& array) : array_(array) {
    if (array_.strides[0] == 0) array_.shape[0] = 1;
    if (array_.strides[1] == 0) array_.shape[1] = 1;
    staged_.emplace(&array_, array_.strides[2] == 1 ? Staged::Layout::Any : Staged::Layout::Dense);
    for (int d : {0, 1}) steps_[d] = array_.shape[d] == 1 ? 0 : (*staged_)->strides[d];
  }

  const T* at(int64_t step, int64_t row) const {
    return staged_->as<T>() + step * steps_[0] + row * steps_[1];
  }

 private:
  Array array_;
  std::optional<Staged> staged_;
  int64_t steps_[2];
};

struct Layer {
  Layer(const Array& input, const Array& hidden, const Array& cell, const Array& weight,
        const Array& gates, const Array* lengths, const std::string& mode, bool reverse)
      : kind(mode == "LSTM"       ? Cell::Lstm
             : mode == "GRU"      ? Cell::Gru
             : mode == "RNN_TANH" ? Cell::Tanh
                                  : Cell::Relu),
        steps(input.shape[0]),
        batch(input.shape[1]),
        width(input.shape[2]),
        size(hidden.shape[1]),
        cell_size(cell.shape[1]),
        gates_size(gates.shape[2]),
        reverse(reverse),
        hidden(dense(hidden)),
        cell(dense(cell)),
        weight(widened(weight)),
        lengths(dense(lengths)) {}

  // The place in the sequence of the i-th step to be taken.
  int64_t time(int64_t i) const { return reverse ? steps - 1 - i : i; }
  int64_t row(int64_t i, int64_t b) const { return time(i) * batch + b; }
  bool has_ended(int64_t i, int64_t b) const {
    return lengths.get() && time(i) >= lengths.as<int64_t>()[b];
  }

  template <class T>
  const T* hidden_before(const T* hiddens, int64_t i, int64_t b) const {
    return i == 0 ? hidden.as<T>() + b * size : hiddens + row(i - 1, b) * size;
  }
  template <class T>
  const T* cell_before(const T* cells, int64_t i, int64_t b) const {
    return i == 0 ? cell.as<T>() + b * cell_size : cells + row(i - 1, b) * cell_size;
  }
  template <class T>
  Matrix<const T> matrix() const {
    return {weight.as<T>(), weight->strides[0], weight->strides[1]};
  }

  // A single step shares out its product instead.
  template <class Body>
  void for_each_share(const Body& body) const {
    parallel_for(batch, steps > 1 ? ceil_div(kProductsPerTask, steps * width * size) : batch, body);
  }

  Cell kind;
  int64_t steps, batch, width, size, cell_size, gates_size;
  bool reverse;
  Staged hidden, cell, weight, lengths;
};

template <class T>
void run(const Layer& layer, const StepRows<T>& input, const T* bias, T* hiddens, T* cells,
         T* gates) {
  const StepWeight<T> weight(layer.matrix<T>().transposed(), layer.size, layer.width, layer.steps);
  layer.for_each_share([&](int64_t begin, int64_t end) {
    const Scratch mixed((end - begin) * layer.width * sizeof(T));
    for (int64_t i = 0; i < layer.steps; ++i) {
      check_interrupt();
      weight.multiply(end - begin, layer.hidden_before(hiddens, i, begin), {bias, 0, 1},
                      mixed.as<T>());
      for (int64_t b = begin; b < end; ++b) {
        const int64_t row = layer.row(i, b);
        const CellStep<T> step{
            input.at(layer.time(i), b),         mixed.as<T>() + (b - begin) * layer.width,
            layer.hidden_before(hiddens, i, b), layer.cell_before(cells, i, b),
            hiddens + row * layer.size,         cells + row * layer.cell_size,
            gates + row * layer.gates_size};
        if (layer.has_ended(i, b)) {
          std::copy_n(step.hidden_before, layer.size, step.hidden);
          std::copy_n(step.cell_before, layer.cell_size, step.cell);
          std::fill_n(step.gates, layer.gates_size, T{0});
        } else {
          vectorized([&] { cell_step(layer.kind, layer.size, step); });
        }
      }
    }
  });
}

template <class T>
struct Outputs {
  const T *hiddens, *cells, *gates;
  StepRows<T> d_hiddens, d_cells, d_gates;
};

// `d_hidden` and `d_cell` start as zeros.
template <class T>
void run_back(const Layer& layer, const Outputs<T>& out, T* d_fed, T* d_mixed, T* d_hidden,
              T* d_cell) {
  const StepWeight<T> weight(layer.matrix<T>(), layer.width, layer.size, layer.steps);
  layer.for_each_share([&](int64_t begin, int64_t end) {
    for (int64_t i = layer.steps - 1; i >= 0; --i) {
      check_interrupt();
      for (int64_t b = begin; b < end; ++b) {
        const int64_t row = layer.row(i, b), t = layer.time(i);
        const CellStepBack<T> step{layer.hidden_before(out.hiddens, i, b),
                                   layer.cell_before(out.cells, i, b),
                                   out.hiddens + row * layer.size,
                                   out.cells + row * layer.cell_size,
                                   out.gates + row * layer.gates_size,
                                   out.d_gates.at(t, b),
                                   d_hidden + b * layer.size,
                                   d_cell + b * layer.cell_size,
                                   d_fed + row * layer.width,
                                   d_mixed + row * layer.width};
        vectorized([&] {
          const T *dh = out.d_hiddens.at(t, b), *dc = out.d_cells.at(t, b);
          for_each_unit(layer.size, [=](int64_t j) { step.d_hidden[j] += dh[j]; });
          for_each_unit(layer.cell_size, [=](int64_t j) { step.d_cell[j] += dc[j]; });
          if (!layer.has_ended(i, b)) return cell_step_back(layer.kind, layer.size, step);
          for (T* d : {step.d_fed, step.d_mixed}) std::fill_n(d, layer.width, T{0});
        });
      }
      T* const carried = d_hidden + begin * layer.size;
      weight.multiply(end - begin, d_mixed + layer.row(i, begin) * layer.width,
                      {carried, layer.size, 1}, carried);
    }
  });
}

// One product for the first step, and one for all the others.
template <class T>
void weight_gradient(const Layer& layer, const T* hiddens, const T* d_mixed, T* out) {
  const int64_t width = layer.width, size = layer.size, batch = layer.batch;
  const Matrix<T> total{out, size, 1};
  const Matrix<const T> all{d_mixed, 1, width}, states{hiddens, size, 1};
  parallel_gemm<T>(
      {width, size, batch, all.from(0, layer.row(0, 0)), {layer.hidden.as<T>(), size, 1}, total});
  if (layer.steps == 1) return;
  parallel_gemm<T>({width, size, (layer.steps - 1) * batch, all.from(0, layer.reverse ? 0 : batch),
                    states.from(layer.reverse ? batch : 0, 0), total, total});
}

// A gradient that the kernel works out whether or not it is wanted.
class Needed {
 public:
  Needed(const Array& input, const Array& result, bool wanted)
      : spare_(wanted ? Dims{0} : input.shape, working_dtype(input.dtype)),
        staged_(wanted ? result : spare_.array) {}

  template <class T>
  T* as() const {
    return (*staged_).as<T>();
  }
  void write_back() const { staged_.write_back(); }

 private:
  Temporary spare_;
  StagedResult staged_;
};

}  // namespace

void recurrence(const Array& input, const Array& hidden, const Array& cell, const Array& weight,
                const Array& bias, const Array* lengths, const std::string& mode, bool reverse,
                const Array& hiddens, const Array& cells, const Array& gates) {
  compute_floats(hiddens, [&]<class T>(T* out) {
    const StagedResult kept(cells), opened(gates);
    run(Layer(input, hidden, cell, weight, gates, lengths, mode, reverse), StepRows<T>(input),
        dense(bias).as<T>(), out, (*kept).as<T>(), (*opened).as<T>());
    kept.write_back();
    opened.write_back();
  });
}

void recurrence_grad(const Array& grad_hiddens, const Array& grad_cells, const Array& grad_gates,
                     const Array& input, const Array& hidden, const Array& cell,
                     const Array& weight, const Array&, const Array* lengths,
                     const std::string& mode, bool reverse, const Array& hiddens,
                     const Array& cells, const Array& gates, bool wants_input, bool wants_hidden,
                     bool wants_cell, bool, bool, const Array& input_grad, const Array& hidden_grad,
                     const Array& cell_grad, const Array& weight_grad, const Array& bias_grad) {
  if (hiddens.numel() == 0) {
    for (const Array* result : {&hidden_grad, &cell_grad, &weight_grad, &bias_grad}) {
      std::fill_n(result->as<char>(), result->numel() * itemsize(result->dtype), 0);
    }
    return;
  }
  const Layer layer(input, hidden, cell, weight, gates, lengths, mode, reverse);
  const Staged states[] = {dense(hiddens), dense(cells), dense(gates)};
  const Needed d_fed(input, input_grad, wants_input), d_hidden(hidden, hidden_grad, wants_hidden),
      d_cell(cell, cell_grad, wants_cell);
  const auto differentiate = [&]<class T>(T zero) {
    const Scratch own(layer.kind == Cell::Gru ? input.numel() * sizeof(T) : 0);
    T* const d_mixed = layer.kind == Cell::Gru ? own.as<T>() : d_fed.as<T>();
    const Outputs<T> out{states[0].as<T>(),       states[1].as<T>(),
                         states[2].as<T>(),       StepRows<T>(grad_hiddens),
                         StepRows<T>(grad_cells), StepRows<T>(grad_gates)};
    std::fill_n(d_hidden.as<T>(), hidden.numel(), zero);
    std::fill_n(d_cell.as<T>(), cell.numel(), zero);
    run_back(layer, out, d_fed.as<T>(), d_mixed, d_hidden.as<T>(), d_cell.as<T>());
    const StagedResult d_weight(weight_grad), d_bias(bias_grad);
    if (weight_grad.numel()) weight_gradient(layer, out.hiddens, d_mixed, (*d_weight).as<T>());
    if (bias_grad.numel()) {
      fold<T>(Combine::Add, d_mixed, {1, layer.steps * layer.batch, layer.width},
              (*d_bias).as<T>());
    }
    d_weight.write_back();
    d_bias.write_back();
  };
  input.dtype == DType::Float64 ? differentiate(0.0) : differentiate(0.0f);
  for (const Needed* gradient : {&d_fed, &d_hidden, &d_cell}) gradient->write_back();
}

}  // namespace proa::kernels
