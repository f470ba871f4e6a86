// Cholesky, LU, solves and determinants: small matrices by our own loops, others by LAPACK.
#include "blas.h"

namespace nuvec::decomposition_kernels {
namespace {

template <typename T>
inline T read(const T* p) {
  return *p;
}
template <typename T>
inline void write(T* p, T x) {
  *p = x;
}

#define constant const
#define device
#include "matrices.metal"
#undef device
#undef constant

// Buffers: the members of `Matrices`, and the status.
template <typename T, typename F>
Matrices<T, F> matrices_of(const Command* c) {
  return {c->buffer<T>(0), c->buffer<T>(1),    c->buffer<int>(2), c->buffer<T>(3),
          c->buffer<F>(4), c->buffer<uint>(5), c->buffer<uint>(6)};
}

void report(const Command* c) {
  __atomic_store_n(c->buffer<int>(7) + c->as<MatrixParams>().cell, 1, __ATOMIC_RELAXED);
}

typedef double DoubleLanes __attribute__((vector_size(4 * kLanes)));

// A tile with a matrix in each lane of its vectors, so that the smallest fill them too.
template <typename T, typename F>
struct Interleaved {
  typedef std::conditional_t<sizeof(F) == 4, FloatLanes, DoubleLanes> Real;
  typedef std::conditional_t<std::is_same_v<T, F>, Real, ComplexOf<Real>> V;
  typedef decltype(Real() < Real()) Mask;
  static constexpr int kMatrices = sizeof(Real) / sizeof(F);

  V* at;
  int rows, step;
  Mask failed, odd, pivots[32];

  static F get(const Real& x, int lane) { return x[lane]; }
  static T get(const ComplexOf<Real>& x, int lane) { return T(x.re[lane], x.im[lane]); }
  static void set(Real& x, int lane, F value) { reinterpret_cast<F*>(&x)[lane] = value; }
  static void set(ComplexOf<Real>& x, int lane, ComplexOf<F> value) {
    set(x.re, lane, value.re), set(x.im, lane, value.im);
  }
  static Real pick(Mask mask, Real a, Real b) { return mask ? a : b; }
  static V pick(Mask mask, ComplexOf<Real> a, ComplexOf<Real> b) {
    return V(mask ? a.re : b.re, mask ? a.im : b.im);
  }
  static Real size(Real x) { return x < F(0) ? -x : x; }
  static Real size(ComplexOf<Real> x) { return size(x.re) + size(x.im); }
  static Real over(Real a, Real b) { return a / b; }
  static V over(ComplexOf<Real> a, Real b) { return V(a.re / b, a.im / b); }
  static V over(ComplexOf<Real> a, ComplexOf<Real> b) {
    const V scaled = over(conjugated(b), size(b));
    return over(a * scaled, (b * scaled).re);
  }

  V* row(int i) const { return at + i * step; }

  static void subtract(V* __restrict to, V factor, const V* __restrict from, int first, int end) {
    for (int j = first; j < end; j++) to[j] = to[j] - factor * from[j];
  }

  // Of the upper triangle. Each row ends as a column of L, times its root.
  void cholesky() {
    for (int k = 0; k < rows; k++) {
      const Real pivot = real_part(row(k)[k]);
      failed |= pivot <= F(0);
      for (int i = k + 1; i < rows; i++)
        subtract(row(i), over(conjugated(row(k)[i]), pivot), row(k), i, rows);
    }
  }

  // With partial pivoting. Only if it `keeps` L are the columns before a pivot exchanged.
  void eliminate(int steps, int width, bool keeps) {
    for (int k = 0; k < steps; k++) {
      Real largest = size(row(k)[k]);
      Mask best = Mask() + k;
      for (int i = k + 1; i < rows; i++) {
        // A NaN is taken, or else a column with one could pass for a column of zeros.
        const Real here = size(row(i)[k]);
        const Mask better = (here > largest) | (here != here);
        best = better ? Mask() + i : best, largest = better ? here : largest;
      }
      odd ^= best != k, pivots[k] = best;
      for (int i = k + 1; i < rows; i++) {
        const Mask moves = best == i;
        if (rows > kMatrices && !any((Ints)moves)) continue;
        V* __restrict x = row(k), * __restrict y = row(i);
        for (int j = keeps ? 0 : k; j < width; j++) {
          const V kept = x[j];
          x[j] = pick(moves, y[j], kept), y[j] = pick(moves, kept, y[j]);
        }
      }
      for (int i = k + 1; i < rows; i++) {
        row(i)[k] = pick(largest == F(0), row(i)[k], over(row(i)[k], row(k)[k]));
        subtract(row(i), row(i)[k], row(k), k + 1, width);
      }
    }
  }

  // Solves for the columns after an upper triangle.
  void back_substitute(int width) {
    for (int k = rows - 1; k >= 0; k--) {
      failed |= size(row(k)[k]) == F(0);
      for (int j = rows; j < width; j++) {
        const V x = row(k)[j] = over(row(k)[j], row(k)[k]);
        for (int i = 0; i < k; i++) row(i)[j] = row(i)[j] - row(i)[k] * x;
      }
    }
  }

  // A task is a matrix, with the right-hand sides from `done` on.
  void load(int lane, Matrices<T, F> m, const MatrixParams& p, long matrix, long done) {
    const auto [last, way] = orientation(p.job, p);
    const bool turned = p.job == kCholesky, triangle = turned || p.job == kSolveTriangular;
    const long down = way * p.a[turned], across = way * p.a[!turned], n = p.columns;
    const T* a = m.a + locate(p.a_batch, matrix) + last * (p.a[0] + p.a[1]);
    for (long i = 0; i < p.rows; i++, a += down) {
      V* const to = row(i);
      for (long j = triangle ? i : 0; j < n; j++) set(to[j], lane, a[j * across]);
    }
    if (p.job != kSolve && p.job != kSolveTriangular) return;
    const T* b = m.b + locate(p.b_batch, matrix) + last * p.b[0];
    for (long j = 0, apart = way * p.b[0], stride = step; j < p.piece; j++) {
      const T* column = b + std::min(done + j, p.sides - 1) * p.b[1];
      V* const to = at + n + j;
      for (long i = 0; i < n; i++) set(to[i * stride], lane, column[i * apart]);
    }
  }

  void store(int lane, Matrices<T, F> m, const MatrixParams& p, long matrix, long done) const {
    const long n = p.columns, steps = std::min(p.rows, n), stride = step;
    if (p.job == kSolve || p.job == kSolveTriangular) {
      const auto [last, way] = orientation(p.job, p);
      for (long j = 0, apart = way * p.sides; j < std::min(p.piece, p.sides - done); j++) {
        T* column = m.out + (matrix * n + last) * p.sides + done + j;
        const V* const from = at + n + j;
        for (long i = 0; i < n; i++) column[i * apart] = get(from[i * stride], lane);
      }
    } else if (p.job == kCholesky) {
      T* out = m.out + matrix * n * n;
      for (long j = 0; j < n; j++) {
        const V* const from = row(j);
        const F root = precise::sqrt(real_part(get(from[j], lane)));
        for (long i = 0; i < n; i++)
          out[i * n + j] = i > j ? get(from[i], lane) / T(root) : T(F(0));
        out[j * n + j] = T(root);
      }
    } else if (p.job == kLU) {
      for (long i = 0; i < p.rows; i++) {
        m.order[matrix * p.rows + i] = i;
        for (long j = 0; j < n; j++) m.out[(matrix * p.rows + i) * n + j] = get(row(i)[j], lane);
      }
      for (long k = 0; k < steps; k++)
        exchange(m.order + matrix * p.rows, k, m.pivots[matrix * steps + k] = pivots[k][lane]);
    } else {
      T diagonal[32];
      for (long i = 0; i < n; i++) diagonal[i] = get(row(i)[i], lane);
      put_determinant(p.job, m, matrix, diagonal, 1, n, odd[lane]);
    }
  }
};

template <typename T, typename F>
const char* small_matrices(const Command* command) {
  typedef Interleaved<T, F> Lanes;
  const auto& p = command->as<MatrixParams>();
  const long pieces = divide_up(p.sides, p.piece), size = p.rows * p.step;
  const long grain = Lanes::kMatrices * divide_up(16384, size * p.rows);
  parallel_for(p.batch * pieces, grain, [&, p](long first, long last) {
    const auto m = matrices_of<T, F>(command);
    Lanes tile = {work_space<typename Lanes::V>(size), int(p.rows), int(p.step)};
    // Lanes without a task must hold no subnormal numbers, which are slow.
    memset(static_cast<void*>(tile.at), 0, size * sizeof *tile.at);
    for (; first < last; first += Lanes::kMatrices) {
      const int count = std::min<long>(Lanes::kMatrices, last - first);
      auto matrix = [&](int lane) { return pieces == 1 ? first + lane : (first + lane) / pieces; };
      auto done = [&](int lane) { return (first + lane - matrix(lane) * pieces) * p.piece; };
      for (int lane = 0; lane < count; lane++) tile.load(lane, m, p, matrix(lane), done(lane));
      tile.failed = tile.odd = typename Lanes::Mask();
      if (p.job == kCholesky) {
        tile.cholesky();
      } else if (p.job != kSolveTriangular) {
        tile.eliminate(std::min(p.rows, p.columns), p.step, p.job == kLU);
      }
      if (p.job == kSolve || p.job == kSolveTriangular) tile.back_substitute(p.step);
      for (int lane = 0; lane < count; lane++) {
        tile.store(lane, m, p, matrix(lane), done(lane));
        if (tile.failed[lane]) report(command);
      }
    }
  });
  return nullptr;
}

template <typename T, typename F>
const char* finish_matrices(const Command* command) {
  const auto& p = command->as<MatrixParams>();
  parallel_for(p.batch * p.piece, 65536 / p.columns, [&](long first, long last) {
    const auto m = matrices_of<T, F>(command);
    for (long task = first; task < last; task++) {
      if (!finish(int(p.job), m, p, task / p.piece, int(task % p.piece), 0, 1)) report(command);
    }
  });
  return nullptr;
}

constexpr int kLapackArguments = 11;

// Calls a routine for each matrix and piece. Fortran takes every argument by its address.
const char* lapack(const Command* command) {
  const auto& p = command->as<LapackParams>();
  const Blas& library = *reinterpret_cast<const Blas*>(&p + 1);
  auto call = [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const long matrix = task / p.pieces, piece = task % p.pieces;
      long values[kLapackArguments][2] = {};  // wide enough for a complex128 that is real
      void* a[kLapackArguments];
      for (int i = 0; i < kLapackArguments; i++) {
        values[i][0] = p.values[i];
        a[i] = !(p.buffers >> i & 1)
                   ? static_cast<void*>(values[i])
                   : command->buffer(p.values[i]) + matrix * p.by_matrix[i] + piece * p.by_piece[i];
      }
      if (piece == p.pieces - 1) values[p.cut][0] -= p.shortfall;
      typedef void* A;
      reinterpret_cast<void (*)(A, A, A, A, A, A, A, A, A, A, A)>(library.gemm)(
          a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    }
  };
  if (p.own_threads) return call(0, p.batch * p.pieces), nullptr;
  OneThread one_thread(library);
  parallel_for(p.batch * p.pieces, 1, call);
  return nullptr;
}

template <typename T, typename F>
void publish_type(const char* name) {
  publish({"small_matrices.", name}, small_matrices<T, F>);
  publish({"finish_matrices.", name}, finish_matrices<T, F>);
}

NUVEC_ON_LOAD() {
  publish_type<float, float>("float32");
  publish_type<double, double>("float64");
  publish_type<Complex, float>("complex64");
  publish_type<WideComplex, double>("complex128");
  publish("lapack", lapack);
}

}  // namespace
}  // namespace nuvec::decomposition_kernels
