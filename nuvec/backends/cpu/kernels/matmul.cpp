// Matmuls. Buffers: a, b, the choices of b, output. Few rows are ours, and with AVX-512
// so are floats, and with AMX bfloat16; the rest goes through BLAS.
#include "amx.h"
#include "blas.h"
#include "blocked.h"
#include "few_rows.h"
#include "transpose.h"

namespace nuvec::matmul_kernels {
namespace {

long right_matrix(const Command* command, const GemmParams& p, long batch) {
  return locate(p.b_batch, p.chooses ? long(command->buffer<uint>(2)[batch]) : batch);
}

// Few rows of `a`, not transposed: the time is that of reading `b` once.
template <typename T>
const char* matrix_vector(const Command* command) {
  const auto& p = command->as<GemmParams>();
  long stripe = std::max(64l, (1l << 19) / p.k / 64 * 64);
  stripe = std::min(stripe, std::max(64l, divide_up(p.n, 128 * thread_count()) * 64));
  const long stripes = divide_up(p.n, stripe);
  parallel_for(
      p.batch * stripes, 32768 / (std::min(stripe, p.n) * p.k), [&](long first, long last) {
        float* x = work_space<float>(p.m * (p.k + stripe));
        float* sums = x + p.m * p.k;
        for (long task = first; task < last; task++) {
          long batch = task / stripes, from = task % stripes * stripe,
               columns = std::min(stripe, p.n - from);
          const T* a = command->buffer<T>(0) + locate(p.a_batch, batch);
          const T* b = command->buffer<T>(1) + right_matrix(command, p, batch);
          for (long i = 0; i < p.m; i++) convert_floats(x + i * p.k, a + i * p.a_step, p.k);
          if (p.b_transposed) {
            dot_rows(sums, stripe, x, p.k, p.m, b + from * p.b_step, p.b_step, columns, p.k);
          } else {
            std::fill_n(sums, p.m * stripe, 0.0f);
            for (long k = 0; k < p.k; k += 16) {
              add_rows(sums, stripe, x + k, p.k, p.m, b + k * p.b_step + from, p.b_step, columns,
                       std::min(16l, p.k - k));
            }
          }
          T* out = command->buffer<T>(3) + batch * p.m * p.n + from;
          for (long i = 0; i < p.m; i++) convert_floats(out + i * p.n, sums + i * stripe, columns);
        }
      });
  return nullptr;
}

// BLAS arranges both matrices before it multiplies, which a GEMM of this size does not repay.
// Here only a strip of `b` is, and it stays in the first-level cache while all rows pass.
void multiply_strips(long m, long n, long k, Matrix<float> a, Matrix<float> b, float* out,
                     long out_step) {
  constexpr long kStrip = 2 * kLanes, kDepth = 256, kRows = 264;
  float* strip = work_space<float>(kDepth * kStrip + kRows * (kDepth + 16));
  float* transposed = strip + kDepth * kStrip;
  auto bytes = [](Matrix<float> x) { return reinterpret_cast<const char*>(x.first); };
  for (long row = 0; row < m; row += kRows) {
    const long rows = std::min(kRows, m - row);
    for (long i = 0; i < rows; i++) std::fill_n(out + (row + i) * out_step, n, 0.0f);
    for (long done = 0; done < k; done += kDepth) {
      const long depth = std::min(kDepth, k - done);
      Matrix<float> left = a.from(row, done);
      if (a.transposed) {
        transpose(transposed, kDepth + 16, bytes(left), 4 * a.step, rows, depth);
        left = {transposed, kDepth + 16, false};
      }
      for (long column = 0; column < n; column += kStrip) {
        const long columns = std::min(kStrip, n - column);
        const Matrix<float> right = b.from(done, column);
        if (b.transposed) transpose(strip, kStrip, bytes(right), 4 * b.step, depth, columns);
        for (long i = 0; i < depth && !b.transposed; i++) {
          __builtin_prefetch(right.first + i * b.step + kStrip, 0, 2);
          convert_floats(strip + i * kStrip, right.first + i * b.step, columns);
        }
        add_rows(out + row * out_step + column, out_step, left.first, left.step, rows, strip,
                 kStrip, columns, depth);
      }
    }
  }
}

template <typename T>
bool is_blocked() {
#ifdef __AVX512F__
  return std::is_same_v<T, float> || (std::is_same_v<T, BFloat16> && blocked::multiplies_bfloat());
#else
  return false;
#endif
}

template <typename T>
const char* matrix_matrix(const Command* command) {
  const auto& p = command->as<GemmParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const bool own = is_blocked<T>();
  long limit = sizeof(T) > 2 ? 1l << 30 : own ? 8 * kPanel : kPanel;
  long unit = own ? 32 : 16;
#ifdef NUVEC_AMX
  const bool on_amx = std::is_same_v<T, BFloat16> && amx::is_usable();
  if (on_amx) limit = amx::kMostRows, unit = amx::kSide;
#endif
  for_tiles(blas, p.batch, p.m, p.n, p.k, limit, unit, sizeof(T) == 2, [&](Tile t) {
    const T *left = command->buffer<T>(0) + locate(p.a_batch, t.batch),
            *right = command->buffer<T>(1) + right_matrix(command, p, t.batch);
    const auto a = Matrix<T>{left, p.a_step, p.a_transposed != 0}.from(t.row, 0),
               b = Matrix<T>{right, p.b_step, p.b_transposed != 0}.from(0, t.column);
    T* out = command->buffer<T>(3) + (t.batch * p.m + t.row) * p.n + t.column;
#ifdef NUVEC_AMX
    if constexpr (std::is_same_v<T, BFloat16>) {
      auto part = [&](T*, long k, long, long column, long) { return b.from(k, column); };
      if (on_amx) return amx::multiply(t.rows, t.columns, p.k, a, part, out, p.n);
    }
#endif
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
      if (own) return blocked::multiply(t.rows, t.columns, p.k, a, b, out, p.n);
    }
#endif
    if constexpr (std::is_same_v<T, float>) {
      // Apple's BLAS, whose threads cannot be set, has hardware of its own.
      if (kLanes == 8 && blas.set_threads && (p.m <= kSomeRows || double(p.m) * p.n * p.k <= 4e8))
        return multiply_strips(t.rows, t.columns, p.k, a, b, out, p.n);
    }
    if constexpr (sizeof(T) > 2) {
      call_gemm(blas, t.rows, t.columns, p.k, a, b, out, p.n, false);
    } else {
      auto widened = [&](float* panel, long k, long depth, long column, long columns) {
        widen_panel(panel, b.from(k, column), depth, columns);
      };
      multiply_panels(blas, t.rows, t.columns, p.k, a, b.transposed, widened, out, p.n);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"gemv.", name}, matrix_vector<T>);
    publish({"gemm.", name}, matrix_matrix<T>);
  });
  publish("gemm.float64", matrix_matrix<double>);
  publish("gemm.complex64", matrix_matrix<Complex>);
  publish("gemm.complex128", matrix_matrix<WideComplex>);
}

}  // namespace
}  // namespace nuvec::matmul_kernels
