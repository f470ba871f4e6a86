// Matrix products. Buffers: a, b, the choices of b, output. Few rows are ours; the rest goes
// through BLAS.
#include "products.h"

namespace nuvec {
namespace {

long right_matrix(const Command* command, const ProductParams& p, long batch) {
  return locate(p.b_batch, p.chooses ? long(command->buffer<uint>(2)[batch]) : batch);
}

// Few rows of `a`, not transposed: the time is that of reading `b` once.
template <typename T>
const char* matrix_vector(const Command* command) {
  const auto& p = command->as<ProductParams>();
  long band = std::max(64l, (1l << 19) / p.k / 64 * 64);
  band = std::min(band, std::max(64l, divide_up(p.n, 128 * thread_count()) * 64));
  const long bands = divide_up(p.n, band);
  parallel_for(p.batch * bands, 32768 / (std::min(band, p.n) * p.k), [&](long first, long last) {
    float* x = work_space<float>(p.m * (p.k + band));
    float* sums = x + p.m * p.k;
    for (long task = first; task < last; task++) {
      long batch = task / bands, from = task % bands * band, columns = std::min(band, p.n - from);
      const T* a = command->buffer<T>(0) + locate(p.a_batch, batch);
      const T* b = command->buffer<T>(1) + right_matrix(command, p, batch);
      for (long i = 0; i < p.m; i++) convert_floats(x + i * p.k, a + i * p.a_step, p.k);
      if (p.b_transposed) {
        dot_rows(sums, band, x, p.k, p.m, b + from * p.b_step, p.b_step, columns, p.k);
      } else {
        std::fill_n(sums, p.m * band, 0.0f);
        for (long k = 0; k < p.k; k += 16) {
          add_rows(sums, band, x + k, p.k, p.m, b + k * p.b_step + from, p.b_step, columns,
                   std::min(16l, p.k - k));
        }
      }
      T* out = command->buffer<T>(3) + batch * p.m * p.n + from;
      for (long i = 0; i < p.m; i++) convert_floats(out + i * p.n, sums + i * band, columns);
    }
  });
  return nullptr;
}

// Follows the ProductParams. The last two are null for a BLAS whose threads cannot be set.
struct Blas {
  void (*gemm)(const char*, const char*, const int*, const int*, const int*, const void*,
               const void*, const int*, const void*, const int*, const void*, void*, const int*);
  int (*get_threads)();
  void (*set_threads)(int);
};

// BLAS is column-major, so it is asked for the transposed product.
template <typename T>
void call_gemm(const Blas& blas, const ProductParams& p, int m, int n, int k, const T* a,
               int a_step, const T* b, int b_step, T* out, int out_step, bool add) {
  const T one = T(1.0f), keep = T(add ? 1.0f : 0.0f);
  blas.gemm(p.b_transposed ? "T" : "N", p.a_transposed ? "T" : "N", &n, &m, &k, &one, b, &b_step, a,
            &a_step, &keep, out, &out_step);
}

// A [rows, columns] part of a matrix as floats, in the same order. Returns its new step.
template <typename T>
long widen_panel(float* panel, const T* x, long step, bool transposed, long rows, long columns) {
  if (transposed) std::swap(rows, columns);
  for (long i = 0; i < rows; i++) convert_floats(panel + i * columns, x + i * step, columns);
  return columns;
}

constexpr long kPanel = 512;  // the side of the blocks in which half precision is widened

template <typename T>
void multiply_tile(const Blas& blas, const ProductParams& p, long m, long n, const T* a, const T* b,
                   T* out) {
  if constexpr (sizeof(T) > 2) {
    call_gemm(blas, p, m, n, p.k, a, p.a_step, b, p.b_step, out, p.n, false);
  } else {
    float* sums = work_space<float>(m * n + (m + n) * kPanel);
    float *left = sums + m * n, *right = left + m * kPanel;
    for (long k = 0; k < p.k; k += kPanel) {
      long depth = std::min(kPanel, p.k - k);
      long left_step = widen_panel(left, a + k * (p.a_transposed ? p.a_step : 1), p.a_step,
                                   p.a_transposed, m, depth);
      long right_step = widen_panel(right, b + k * (p.b_transposed ? 1 : p.b_step), p.b_step,
                                    p.b_transposed, depth, n);
      call_gemm(blas, p, m, n, depth, left, left_step, right, right_step, sums, n, k > 0);
    }
    for (long i = 0; i < m; i++) convert_floats(out + i * p.n, sums + i * n, n);
  }
}

// Our pool shares out tiles of the output, and BLAS runs on one thread meanwhile: its own threads
// would keep spinning after the call, on the cores that the next kernel needs.
template <typename T>
const char* matrix_matrix(const Command* command) {
  const auto& p = command->as<ProductParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const long limit = sizeof(T) > 2 ? 1l << 30 : kPanel,
             threads = blas.set_threads ? thread_count() : 1;
  long down = divide_up(p.m, limit), across = divide_up(p.n, limit);
  while (p.batch * down * across % threads && p.batch * down * across < 4 * threads &&
         double(p.m) * p.n * p.k > 5e5 * down * across) {
    (p.m / down >= p.n / across ? down : across)++;
  }
  const long height = divide_up(p.m, 16 * down) * 16, width = divide_up(p.n, 16 * across) * 16;
  down = divide_up(p.m, height);
  across = divide_up(p.n, width);
  const long tiles = p.batch * down * across;

  struct OneThread {
    const Blas& blas;
    int usual = blas.set_threads ? blas.get_threads() : 1;
    explicit OneThread(const Blas& given) : blas(given) {
      if (usual > 1) blas.set_threads(1);
    }
    ~OneThread() {
      if (usual > 1) blas.set_threads(usual);
    }
  } one_thread(blas);
  parallel_for(
      tiles, threads > 1 ? long(2e5 / height / width / p.k) : tiles, [&](long first, long last) {
        for (long tile = first; tile < last; tile++) {
          long batch = tile / (down * across), row = tile / across % down * height,
               column = tile % across * width;
          multiply_tile(blas, p, std::min(height, p.m - row), std::min(width, p.n - column),
                        command->buffer<T>(0) + locate(p.a_batch, batch) +
                            row * (p.a_transposed ? 1 : p.a_step),
                        command->buffer<T>(1) + right_matrix(command, p, batch) +
                            column * (p.b_transposed ? p.b_step : 1),
                        command->buffer<T>(3) + (batch * p.m + row) * p.n + column);
        }
      });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, std::string name) {
    typedef typename decltype(type)::type T;
    publish("gemv." + name, matrix_vector<T>);
    publish("gemm." + name, matrix_matrix<T>);
  });
  publish("gemm.float64", matrix_matrix<double>);
  publish("gemm.complex64", matrix_matrix<Complex>);
  publish("gemm.complex128", matrix_matrix<WideComplex>);
}

}  // namespace
}  // namespace nuvec
