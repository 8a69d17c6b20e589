// Factorisations and triangular solves, one matrix at a time, by the vendored OpenBLAS.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <type_traits>
#include <vector>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/pool.h"
#include "kernels/blas.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kFlopsPerTask = 1 << 16;
constexpr int64_t kCallFlops = 512;  // what any call of the library costs, in the same unit
constexpr int kLargestSubstituted = 12;

// A LAPACK routine, by its name without the letter for T. Fortran takes everything by address.
template <class T>
class Lapack {
 public:
  explicit Lapack(const std::string& name)
      : address_(blas_routine((std::is_same_v<T, float> ? "s" : "d") + name + "_")) {}

  // Gives `info`, which every routine has last, before the hidden lengths of up to two letters.
  template <class... Arguments>
  int operator()(const Arguments&... arguments) const {
    check_interrupt();
    int info = 0;
    using Routine = void(decltype(pointer(arguments))..., int*, size_t, size_t);
    reinterpret_cast<Routine*>(address_)(pointer(arguments)..., &info, 1, 1);
    return info;
  }

 private:
  template <class Argument>
  static const void* pointer(const Argument& argument) {
    if constexpr (std::is_pointer_v<Argument>) {
      return argument;
    } else {
      return &argument;
    }
  }

  void* address_;
};

// The matrices in the last two dimensions of an array.
class Batch {
 public:
  explicit Batch(const Array& array)
      : rows(side(array, -2)),
        columns(side(array, -1)),
        steps{array.strides[array.ndim() - 1], array.strides[array.ndim() - 2]},
        array_(array) {}

  template <class T>
  T* at(int64_t number) const {
    int64_t offset = 0;
    for (int64_t d = array_.ndim() - 3; d >= 0; number /= array_.shape[d--]) {
      offset += number % array_.shape[d] * array_.strides[d];
    }
    return array_.as<T>() + offset;
  }

  // To and from LAPACK's layout: column after column, `leading` apart.
  template <class T>
  void load(int64_t number, T* packed) const {
    move(at<T>(number), steps, packed, {rows, 1});
  }
  template <class T>
  void store(int64_t number, const T* packed, int leading) const {
    move(packed, {leading, 1}, at<T>(number), steps);
  }

  // Calls `body`, written as [&]<class T>(T, int64_t first, int64_t last) {...}, on shares of the
  // matrices, each of which is worked against `width` vectors.
  template <class Body>
  void share_out(int64_t width, const Body& body) const {
    const int64_t count = product(Dims(array_.shape.begin(), array_.shape.end() - 2));
    if (count == 0) return;
    const double flops = kCallFlops + double(rows) * columns * width;
    parallel_for(count, std::ceil(kFlopsPerTask / flops), [&](int64_t first, int64_t last) {
      array_.dtype == DType::Float32 ? body(0.0f, first, last) : body(0.0, first, last);
    });
  }

  template <class... Pieces>
  [[noreturn]] void refuse(int64_t number, const Pieces&... cause) const {
    if (array_.ndim() == 2) fail(ErrorKind::LinAlgError, "the matrix ", cause...);
    fail(ErrorKind::LinAlgError, "matrix ", number, " of the batch ", cause...);
  }

  template <class T>
  void check_finite(int64_t number, const T* packed) const {
    if (!std::all_of(packed, packed + size(), [](T x) { return std::isfinite(x); })) {
      refuse(number, "has an element that is infinite or NaN");
    }
  }

  int64_t size() const { return int64_t{rows} * columns; }

  const int rows, columns;
  const Steps steps;

 private:
  static int side(const Array& array, int64_t back) {
    const int64_t size = array.shape[array.ndim() + back];
    if (size > INT32_MAX) {
      fail(ErrorKind::ShapeError, "the matrices of shape ", array.shape,
           " are too large for LAPACK");
    }
    return size;
  }

  // In strips, so that a transposition stays in the cache.
  template <class T>
  void move(const T* from, Steps from_steps, T* to, Steps to_steps) const {
    constexpr int64_t kStrip = 16;
    for (int64_t left = 0; left < columns; left += kStrip) {
      const int64_t right = std::min<int64_t>(left + kStrip, columns);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = left; c < right; ++c) {
          to[r * to_steps.row + c * to_steps.column] =
              from[r * from_steps.row + c * from_steps.column];
        }
      }
    }
  }

  const Array& array_;
};

// The length of a work array, which LAPACK reports as a float that may have been rounded down.
int work_length(double reported) {
  const double length = std::max(std::ceil(reported * (1 + 0x1p-22)), 1.0);
  if (length > INT32_MAX) fail(ErrorKind::ShapeError, "the matrices are too large for LAPACK");
  return length;
}

// Zeroes what lies above the diagonal of a packed matrix.
template <class T>
void clear_triangle(T* packed, int64_t rows, int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) std::fill_n(packed + c * rows, std::min(c, rows), 0);
}

// For matrices so small that calling the library would cost more than solving.
template <class T>
void substitute(const T* a, Steps steps, int64_t n, T* x, int64_t width, bool upper, bool unit) {
  for (int64_t done = 0; done < n; ++done) {
    const int64_t i = upper ? n - 1 - done : done;
    T* __restrict row = x + i * width;
    for (int64_t j = upper ? i + 1 : 0; j < (upper ? n : i); ++j) {
      const T factor = a[i * steps.row + j * steps.column];
      for (int64_t c = 0; c < width; ++c) row[c] -= factor * x[j * width + c];
    }
    const T pivot = a[i * (steps.row + steps.column)];
    for (int64_t c = 0; !unit && c < width; ++c) row[c] /= pivot;
  }
}

}  // namespace

void triangular_solve(const Array& input, const Array& other, bool upper, bool unit, bool strict,
                      const Array& result) {
  if (result.numel() == 0) return;
  copy(other, result);
  const Batch matrices(input), solutions(result);
  const int n = matrices.rows, width = solutions.columns;
  const Steps steps = matrices.steps;
  const bool by_rows = steps.column == 1 && steps.row == n;
  const bool in_place = by_rows || (steps.row == 1 && steps.column == n);
  matrices.share_out(width, [&]<class T>(T, int64_t first, int64_t last) {
    std::vector<T> packed(in_place || n <= kLargestSubstituted ? 0 : matrices.size());
    for (int64_t i = first; i < last; ++i) {
      const T* a = matrices.at<T>(i);
      T* x = result.as<T>() + i * solutions.size();
      for (int64_t d = 0; strict && !unit && d < n; ++d) {
        if (a[d * (steps.row + steps.column)] != 0) continue;
        matrices.refuse(i, "is singular: its pivot ", d, " is 0");
      }
      if (n <= kLargestSubstituted) {
        substitute(a, steps, n, x, width, upper, unit);
        continue;
      }
      if (!in_place) matrices.load(i, packed.data());
      // To Fortran, x is transposed, and so is a matrix that lies by rows.
      static void* const trsm = blas_routine(std::is_same_v<T, float> ? "strsm_" : "dtrsm_");
      using Letter = const char*;
      using Routine = void(Letter, Letter, Letter, Letter, const int*, const int*, const T*,
                           const T*, const int*, T*, const int*);
      const T one = 1;
      reinterpret_cast<Routine*>(trsm)("R", upper != by_rows ? "U" : "L", by_rows ? "N" : "T",
                                       unit ? "U" : "N", &width, &n, &one,
                                       in_place ? a : packed.data(), &n, x, &width);
    }
  });
}

void cholesky_factor(const Array& input, const Array& result) {
  if (result.numel() == 0) return;
  const Batch matrices(input), factors(result);
  const int n = matrices.rows;
  matrices.share_out(n, [&]<class T>(T, int64_t first, int64_t last) {
    static const Lapack<T> potrf("potrf");
    std::vector<T> a(matrices.size());
    for (int64_t i = first; i < last; ++i) {
      matrices.load(i, a.data());
      int order = potrf('L', n, a.data(), n);
      for (int64_t d = 0; order == 0 && d < n; ++d) {
        if (std::isnan(a[d * (n + 1)])) order = d + 1;
      }
      if (order != 0) {
        matrices.refuse(i, "is not positive-definite: its leading minor of order ", order,
                        " is not positive");
      }
      clear_triangle(a.data(), n, n);
      factors.store(i, a.data(), n);
    }
  });
}

void lu_factors(const Array& input, const Array& factors, const Array& rows, const Array& parity) {
  const Batch matrices(input), results(factors);
  const int n = matrices.rows;
  matrices.share_out(n, [&]<class T>(T, int64_t first, int64_t last) {
    static const Lapack<T> getrf("getrf");
    std::vector<T> a(matrices.size());
    std::vector<int> swaps(n);
    for (int64_t i = first; i < last; ++i) {
      matrices.load(i, a.data());
      if (n > 0)
        getrf(n, n, a.data(), n, swaps.data());  // A zero pivot is a result like any other.
      results.store(i, a.data(), n);
      int64_t* order = rows.as<int64_t>() + i * n;
      std::iota(order, order + n, 0);
      int64_t sign = 1;
      for (int r = 0; r < n; ++r) {
        const int partner = std::clamp(swaps[r] - 1, r, n - 1);
        std::swap(order[r], order[partner]);
        if (partner != r) sign = -sign;
      }
      parity.as<int64_t>()[i] = sign;
    }
  });
}

void qr_factors(const Array& input, bool, const Array& q, const Array& r) {
  const Batch matrices(input), bases(q), triangles(r);
  const int m = matrices.rows, n = matrices.columns, inner = bases.columns, k = std::min(m, n);
  if (inner == 0) return;
  matrices.share_out(inner, [&]<class T>(T, int64_t first, int64_t last) {
    static const Lapack<T> geqrf("geqrf"), orgqr("orgqr");
    std::vector<T> a(int64_t{m} * std::max(n, inner)), scales(k + 1);
    T factoring = 0, forming = 0;
    geqrf(m, n, a.data(), m, scales.data(), &factoring, -1);
    orgqr(m, inner, k, a.data(), m, scales.data(), &forming, -1);
    const int length = work_length(std::max(factoring, forming));
    std::vector<T> work(length);
    for (int64_t i = first; i < last; ++i) {
      matrices.load(i, a.data());
      geqrf(m, n, a.data(), m, scales.data(), work.data(), length);
      triangles.store(i, a.data(), m);
      clear_triangle(triangles.at<T>(i), n, inner);  // It lies by rows, so this clears below.
      orgqr(m, inner, k, a.data(), m, scales.data(), work.data(), length);
      bases.store(i, a.data(), m);
    }
  });
}

void eigh_factors(const Array& input, bool with_vectors, const Array& vectors,
                  const Array& values) {
  if (values.numel() == 0) return;
  const Batch matrices(input), bases(vectors);
  const int n = matrices.rows;
  const char job = with_vectors ? 'V' : 'N';
  matrices.share_out(8 * n, [&]<class T>(T, int64_t first, int64_t last) {
    static const Lapack<T> syevd("syevd");
    std::vector<T> a(matrices.size());
    T reported = 0;
    int count = 0;
    work_length(with_vectors ? 2.0 * n * (n + 4) : n);  // LAPACK would overflow in counting it.
    syevd(job, 'L', n, a.data(), n, values.as<T>(), &reported, -1, &count, -1);
    const int length = work_length(reported);
    std::vector<T> work(length);
    std::vector<int> integers(count);
    for (int64_t i = first; i < last; ++i) {
      matrices.load(i, a.data());
      clear_triangle(a.data(), n, n);
      matrices.check_finite(i, a.data());
      T* found = values.as<T>() + i * n;
      if (syevd(job, 'L', n, a.data(), n, found, work.data(), length, integers.data(), count)) {
        matrices.refuse(i, "has eigenvalues that did not converge");
      }
      bases.store(i, a.data(), n);
    }
  });
}

void svd_factors(const Array& input, const std::string& mode, const Array& left,
                 const Array& values, const Array& right) {
  const Batch matrices(input), lefts(left), rights(right);
  const int m = matrices.rows, n = matrices.columns, k = std::min(m, n);
  const int depth = std::max(rights.rows, 1);
  const char job = mode == "full" ? 'A' : mode == "reduced" ? 'S' : 'N';
  matrices.share_out(8 * k, [&]<class T>(T, int64_t first, int64_t last) {
    static const Lapack<T> gesdd("gesdd");
    std::vector<T> a(matrices.size()), u(lefts.size()), v(rights.size()), work(1);
    std::vector<int> integers(8 * int64_t{k});
    const auto run = [&](T* found, int length) {
      return gesdd(job, m, n, a.data(), m, found, u.data(), m, v.data(), depth, work.data(), length,
                   integers.data());
    };
    if (k > 0) {
      work_length(job == 'N' ? k : 5.0 * k * k);  // LAPACK would overflow in counting it.
      run(values.as<T>(), -1);
      work.resize(work_length(work[0]));
    } else {
      // Any orthonormal vectors will do.
      for (int64_t d = 0; d < lefts.columns; ++d) u[d * (m + 1)] = 1;
      for (int64_t d = 0; d < rights.rows; ++d) v[d * (n + 1)] = 1;
    }
    for (int64_t i = first; i < last; ++i) {
      matrices.load(i, a.data());
      matrices.check_finite(i, a.data());
      if (k > 0 && run(values.as<T>() + i * k, work.size())) {
        matrices.refuse(i, "has singular values that did not converge");
      }
      lefts.store(i, u.data(), m);
      rights.store(i, v.data(), depth);
    }
  });
}

}  // namespace proa::kernels
