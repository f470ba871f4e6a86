// Matmuls. Buffers: a, b, the choices of b or else an addend, output. A GEMM's parameters are
// followed by a `Blas`.
#include "few_rows.h"
#include "gemm.h"

namespace nuvec::matmul_kernels {
namespace {

long right_matrix(const Command* command, const GemmParams& p, long batch) {
  return locate(p.b_batch, p.chooses ? long(command->buffer<uint>(2)[batch]) : batch);
}

// The addend's parameters come after that many bytes, if there is one.
template <typename C, typename T>
Result<C, T> result_of(const Command* command, long batch, long skipped) {
  const auto& p = command->as<GemmParams>();
  Result<C, T> out(command->buffer<T>(3) + batch * p.m * p.n, p.n);
  if (command->param_bytes > skipped) {
    out.addend = command->buffer<T>(2), out.top = batch * p.m;
    out.layout = reinterpret_cast<const AddendParams*>(command->params + skipped);
  }
  return out;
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
          result_of<float, T>(command, batch, sizeof p)
              .write({0, p.m, from, columns}, sums, stripe);
        }
      });
  return nullptr;
}

template <typename T>
const char* matrix_matrix(const Command* command) {
  const auto& p = command->as<GemmParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  constexpr long kSkipped = sizeof p + sizeof blas;
  auto left = [&](Tile t) { return command->buffer<T>(0) + locate(p.a_batch, t.batch); };
  auto right = [&](Tile t) { return command->buffer<T>(1) + right_matrix(command, p, t.batch); };
  if constexpr (sizeof(T) > 2) {
    if (blas.gemm) {
      for_tiles(blas, p.batch, p.m, p.n, p.k, 1l << 30, 16, false, [&](Tile t) {
        const Result<T, T> out = result_of<T, T>(command, t.batch, kSkipped);
        T* const corner = out.first + t.row * p.n + t.column;
        const Matrix<T> a = {left(t), p.a_step, p.a_transposed != 0},
                        b = {right(t), p.b_step, p.b_transposed != 0};
        call_gemm(blas, t.rows, t.columns, p.k, a.from(t.row, 0), b.from(0, t.column), corner, p.n,
                  false);
        out.write({t.row, t.rows, t.column, t.columns}, corner, p.n);
      });
      return nullptr;
    }
  }
  if constexpr (sizeof(T) <= 4) {
    for_gemm_tiles<T>(blas, p.batch, p.m, p.n, p.k, 32, [&](auto gemm) {
      typedef typename decltype(gemm)::Element C;
      gemm(Dense<C, T>(left(gemm.tile), p.a_step, !p.a_transposed),
           Dense<C, T>(right(gemm.tile), p.b_step, p.b_transposed),
           result_of<C, T>(command, gemm.tile.batch, kSkipped));
    });
  }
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
