#include "kernels/blas.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <optional>
#include <string>
#include <type_traits>

#include "core/allocator.h"
#include "core/error.h"
#include "kernels/copy.h"

namespace proa::kernels {
namespace {

// The values of CBLAS's enumerations.
constexpr int kRowMajor = 101;
constexpr int kAsStored = 111;
constexpr int kTransposed = 112;

template <class T>
struct Routines {
  void (*gemm)(int order, int form_a, int form_b, int m, int n, int k, T alpha, const T* a, int lda,
               const T* b, int ldb, T beta, T* c, int ldc);
  void (*gemv)(int order, int form, int m, int n, T alpha, const T* a, int lda, const T* x,
               int x_step, T beta, T* y, int y_step);
};

// As it loads, OpenBLAS starts a spinning thread for each further CPU that the loading thread may
// use. Hiding those CPUs prevents that without touching the environment, which others read too.
class OnOneCpu {
#if defined(__linux__)
 public:
  OnOneCpu() {
    const int cpu = sched_getcpu();
    if (cpu < 0 || sched_getaffinity(0, sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    narrowed_ = sched_setaffinity(0, sizeof one, &one) == 0;
  }
  ~OnOneCpu() {
    if (narrowed_) sched_setaffinity(0, sizeof allowed_, &allowed_);
  }

 private:
  cpu_set_t allowed_;
  bool narrowed_ = false;
#endif
};

std::string library_path() {
  Dl_info module;
  if (!dladdr(reinterpret_cast<void*>(&library_path), &module)) {
    fail(ErrorKind::RuntimeError, "cannot find the folder that Proa is installed in");
  }
  const std::string path = module.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "_libs/" PROA_OPENBLAS_NAME;
}

template <class Function>
void look_up(Function& function, void* library, const std::string& name) {
  function = reinterpret_cast<Function>(dlsym(library, ("scipy_" + name).c_str()));
  if (!function) fail(ErrorKind::RuntimeError, library_path(), " lacks the function ", name);
}

void* open_library() {
  [[maybe_unused]] const OnOneCpu confinement;
  void* library = dlopen(library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(ErrorKind::RuntimeError, "cannot load OpenBLAS: ", dlerror());
  void (*set_threads)(int);
  look_up(set_threads, library, "openblas_set_num_threads");
  set_threads(1);
  return library;
}

void* library() {
  static void* const handle = open_library();
  return handle;
}

template <class T>
const Routines<T>& routines() {
  static const Routines<T> bound = [] {
    const std::string prefix = std::is_same_v<T, float> ? "cblas_s" : "cblas_d";
    Routines<T> found;
    look_up(found.gemm, library(), prefix + "gemm");
    look_up(found.gemv, library(), prefix + "gemv");
    return found;
  }();
  return bound;
}

// A matrix as BLAS takes it: contiguous along one side and not overlapping itself, or else a copy.
template <class T>
struct Operand {
  Operand(Matrix<const T> matrix, int64_t rows, int64_t columns) : data(matrix.data) {
    if (lies_in_rows(matrix, rows, columns)) {
      leading = rows == 1 ? columns : matrix.row_step;
    } else if (lies_in_rows(matrix.transposed(), columns, rows)) {
      form = kTransposed;
      leading = columns == 1 ? rows : matrix.column_step;
    } else {
      constexpr DType dtype = std::is_same_v<T, float> ? DType::Float32 : DType::Float64;
      T* packed = storage.emplace(rows * columns * sizeof(T)).template as<T>();
      tile_copy(dtype, dtype)(data, {matrix.column_step, matrix.row_step}, packed, {1, columns},
                              {columns, rows});
      data = packed;
      leading = columns;
    }
  }

  static bool lies_in_rows(Matrix<const T> matrix, int64_t rows, int64_t columns) {
    return (columns == 1 || matrix.column_step == 1) && (rows == 1 || matrix.row_step >= columns);
  }

  const T* data;
  int form = kAsStored;
  int leading;
  std::optional<Scratch> storage;
};

// For a product with a single column.
template <class T>
void blas_gemv(const Gemm<T>& g) {
  const Operand<T> a(g.a, g.m, g.k), x(g.b, g.k, 1);
  const bool as_stored = a.form == kAsStored;
  // Some of OpenBLAS's kernels multiply by a beta of 0, which would keep a stale NaN.
  for (int64_t i = 0; !g.addend.data && i < g.m; ++i) g.c(i, 0) = 0;
  routines<T>().gemv(kRowMajor, a.form, as_stored ? g.m : g.k, as_stored ? g.k : g.m, 1, a.data,
                     a.leading, x.data, x.leading, 1, g.c.data, g.m == 1 ? 1 : g.c.row_step);
}

}  // namespace

void load_blas() {
  routines<float>();
  routines<double>();
}

void* blas_routine(const std::string& name) {
  void* address;
  look_up(address, library(), name);
  return address;
}

template <class T>
void blas_gemm(const Gemm<T>& g) {
  if (g.n == 1) return blas_gemv(g);
  if (g.m == 1) return blas_gemv(g.transposed());
  const Operand<T> a(g.a, g.m, g.k), b(g.b, g.k, g.n);
  routines<T>().gemm(kRowMajor, a.form, b.form, g.m, g.n, g.k, 1, a.data, a.leading, b.data,
                     b.leading, g.addend.data ? 1 : 0, g.c.data, g.c.row_step);
}

template void blas_gemm(const Gemm<float>&);
template void blas_gemm(const Gemm<double>&);

}  // namespace proa::kernels
