// What the kernels for Cholesky, LU, solves and determinants share, and what follows the routines
// of a library. F is the real type of the elements T.

enum {
  kCholesky,
  kSolve,
  kSolveTriangular,
  kLU,
  kDeterminant,
  kLogDeterminant,
  kUpperTriangle,
  kConvergence
};

struct MatrixParams {
  long cell;  // as in IndexParams
  long job, batch, rows, columns, upper;
  long sides, piece;  // the columns of `b`, and how many of them a tile has
  long step, teams;   // between a tile's rows; and in a threadgroup
  long a[2], b[2];    // strides
  Walk a_batch, b_batch;
};

// The outputs are row-major. Each job has only some of these.
template <typename T, typename F>
struct Matrices {
  device const T *a, *b;
  device const int* found;  // by the library: its `info` or, for LU, its pivots
  device T* out;
  device F* log_size;
  device uint *pivots, *order;
};

// A solve's `a` as an upper triangle: from its last row and column backwards, a lower one is that.
struct Orientation {
  long last, way;
};

inline Orientation orientation(int job, constant MatrixParams& p) {
  return job == kSolveTriangular && !p.upper ? Orientation{p.rows - 1, -1} : Orientation{0, 1};
}

template <typename F>
inline F real_part(F x) {
  return x;
}
template <typename F>
inline F real_part(ComplexOf<F> x) {
  return x.re;
}
template <typename F>
inline F conjugated(F x) {
  return x;
}
template <typename F>
inline ComplexOf<F> conjugated(ComplexOf<F> x) {
  return ComplexOf<F>(x.re, -x.im);
}
template <typename F>
inline F pivot_size(F x) {
  return fabs(x);
}
template <typename F>
inline F pivot_size(ComplexOf<F> x) {
  return fabs(x.re) + fabs(x.im);
}

// value × 2^(30 exponent): a product whose partial products neither overflow nor vanish.
template <typename T, typename F>
struct LongProduct {
  T value;
  int exponent;

  T reduced(T x) {
    const F unit = F(1073741824.0f);
    for (; pivot_size(x) > unit && is_finite(pivot_size(x)); exponent++) x = x * T(F(1) / unit);
    for (; pivot_size(x) < F(1) / unit && pivot_size(x) != F(0); exponent--) x = x * T(unit);
    return x;
  }
};

// From the diagonal of U, and whether an odd number of rows were exchanged.
template <typename T, typename F, typename Pointer>
inline void put_determinant(int job, Matrices<T, F> m, long matrix, Pointer diagonal, long step,
                            int n, bool odd) {
  LongProduct<T, F> product = {T(F(odd ? -1 : 1)), 0};
  for (int i = 0; i < n; i++)
    product.value = product.reduced(product.value * product.reduced(read(diagonal + i * step)));
  T value = product.value;
  if (job == kLogDeterminant) {
    const F size = real_part(fabs(value)), unit = F(1073741824.0f);
    m.log_size[matrix] = precise::log(size) + F(product.exponent) * precise::log(unit);
    const bool infinite = size == F(infinity());
    value = infinite       ? T(copysign(F(1), real_part(value)))
            : size == F(0) ? T(size)
                           : value / T(size);
  } else {
    for (int i = 0; i < product.exponent && i < 80; i++) value = value * T(F(1073741824.0f));
    for (int i = 0; i > product.exponent && i > -80; i--) value = value / T(F(1073741824.0f));
  }
  write(m.out + matrix, value + T(F(0)));  // no negative zero
}

inline void exchange(device uint* order, int i, int j) {
  const uint kept = order[i];
  order[i] = order[j];
  order[j] = kept;
}

// What follows a library's routine, for one row, of which a member takes every `members`th column.
// Only the first row is asked for where the result is per matrix. Returns false for a failure.
template <typename T, typename F>
inline bool finish(int job, Matrices<T, F> m, constant MatrixParams& p, long matrix, int row,
                   int member, int members) {
  const int rows = int(p.rows), n = int(p.columns), steps = rows < n ? rows : n;
  device const T* a = m.a + locate(p.a_batch, matrix);
  bool succeeds = true;
  if (job == kConvergence) return m.found[matrix] == 0;
  if (job == kCholesky || job == kUpperTriangle) {
    device T* out = m.out + (matrix * rows + row) * n;
    const int from = job == kCholesky ? row + 1 : 0, to = job == kCholesky || n < row ? n : row;
    for (int j = from + member; j < to; j += members) write(out + j, T(F(0)));
    const int stop = job == kCholesky ? m.found[matrix] - 1 : -1;
    if (stop < 0 || row < stop) return true;
    // Some libraries stop at a NaN too. That spoils the later rows, but is no error.
    for (int j = member; j <= row; j += members) write(out + j, T(F(as_type<float>(0x7fc00000u))));
    if (row > stop || member) return true;
    F spoilt = F(0);
    for (int j = 0; j <= row; j++) spoilt += F(0) * pivot_size(read(a + row * p.a[0] + j * p.a[1]));
    return spoilt != F(0);
  }
  if (job == kSolve || job == kSolveTriangular) {
    for (int i = member; i < n; i += members)
      succeeds &= !(read(a + i * (p.a[0] + p.a[1])) == T(F(0)));
    return succeeds;
  }
  if (member) return true;
  bool odd = false;
  for (int i = 0; i < rows && job == kLU; i++) m.order[matrix * rows + i] = uint(i);
  for (int k = 0; k < steps; k++) {
    const int named = m.found[matrix * steps + k] - 1, best = named > k && named < rows ? named : k;
    odd ^= best != k;
    if (job != kLU) continue;
    m.pivots[matrix * steps + k] = uint(best);
    exchange(m.order + matrix * rows, k, best);
  }
  if (job != kLU) put_determinant(job, m, matrix, a, p.a[0] + p.a[1], n, odd);
  return true;
}
