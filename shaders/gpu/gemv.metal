// GEMV: matmuls with few rows of `a`, whose time is that of reading `b` once. A threadgroup takes
// up to kRows rows and a stripe of the output's columns. `a` is not transposed.

template <int kRows, typename T>
struct Stripe {
  device const T* a;
  device const T* b;
  long start, column;  // `start` is of its first row in the output
  int rows;

  Stripe(device const T* left, device const T* right, device const uint* chosen,
         constant GemmParams& p, uint width, Position at) {
    // Blocks of rows are neighbours in the grid, so that they find `b` in the cache.
    const uint blocks = uint(divide_up(p.m, long(kRows))),
               stripes = uint(divide_up(p.n, long(width)));
    const long row = at.group % blocks * kRows, batch = at.group / blocks / stripes;
    a = left + locate(p.a_batch, batch) + row * p.a_step;
    b = right + locate(p.b_batch, p.chooses ? long(chosen[batch]) : batch);
    start = (batch * p.m + row) * p.n;
    column = long(at.group / blocks % stripes) * width;
    rows = int(lesser(long(kRows), p.m - row));
  }
};

// `b` is transposed: a SIMD group reads one of its rows.
template <typename T, int kRows, bool kAligned, typename I, typename Out>
inline void gemv_dots(device const T* a, device const T* b, device const uint* chosen, Out out,
                      constant GemmParams& p, threadgroup float* scratch, Position at) {
  enum { kChunk = 16 / sizeof(T), kAhead = 4, kStep = kSimd * kChunk };
  if (p.chooses) await_predecessor(at.beside);
  const Stripe<kRows, T> stripe(a, b, chosen, p, kThreads / kSimd, at);
  const long column = stripe.column + at.member / kSimd;
  if (column >= p.n) return;
  const I depth = I(p.k);
  prefetch_start(stripe.b + column * p.b_step, p.k, at);
  if (!p.chooses) await_predecessor(at.beside);
  float sums[kRows] = {};
  I k = I(at.member % kSimd) * kChunk;
  // Several loads are in flight before the first is used. In a whole round no branch lies between
  // those of `a`, so that they do not wait for each other.
  const I whole = kAligned && kRows == 1 ? depth - (kAhead - 1) * kStep : 0;
  NUVEC_ROLLED for (; k < whole; k += kAhead * kStep) {
    Chunk<T, kChunk> weights[kAhead], x[kAhead];
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++)
      weights[u] = load<kChunk, true>(stripe.b + column * p.b_step + k + u * kStep, 1, kChunk);
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++)
      x[u] = load<kChunk, true>(stripe.a + k + u * kStep, 1, kChunk);
    NUVEC_UNROLL for (int i = 0; i < kAhead * kChunk; i++) {
      const int u = i / kChunk, j = i % kChunk;
      sums[0] = multiply_add(widen(x[u].at[j]), widen(weights[u].at[j]), sums[0]);
    }
  }
  for (; k < depth; k += kAhead * kStep) {
    Chunk<T, kChunk> weights[kAhead];
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const I place = k + u * kStep;
      if (place < depth)
        weights[u] =
            load<kChunk, kAligned>(stripe.b + column * p.b_step + place, 1,
                                   kAligned ? kChunk : int(lesser(I(kChunk), depth - place)));
    }
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const I place = k + u * kStep;
      NUVEC_UNROLL for (int i = 0; i < kRows; i++) {
        if (place >= depth || i >= stripe.rows) continue;
        Chunk<T, kChunk> x =
            load<kChunk, kAligned>(stripe.a + i * p.a_step + place, 1,
                                   kAligned ? kChunk : int(lesser(I(kChunk), depth - place)));
        NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
          sums[i] = multiply_add(widen(x.at[j]), widen(weights[u].at[j]), sums[i]);
      }
    }
  }
  NUVEC_UNROLL for (int i = 0; i < kRows; i++) {
    const float sum = across_team<Sum, kSimd>(sums[i], scratch, at);
    if (at.member % kSimd == 0 && i < stripe.rows) put(out + stripe.start + i * p.n + column, sum);
  }
}

enum { kGemvStripe = 32 };

// `b` is not transposed: 8 threads read a stripe of one row, and 32 such teams share out the rows.
template <typename T, int kRows, bool kAligned, typename I, typename Out>
inline void gemv_sums(device const T* a, device const T* b, device const uint* chosen, Out out,
                      constant GemmParams& p, threadgroup float* scratch, Position at) {
  enum { kChunk = 4, kAcross = kGemvStripe / kChunk, kDown = kThreads / kAcross };
  const Stripe<kRows, T> stripe(a, b, chosen, p, kGemvStripe, at);
  const long column = stripe.column + at.member % kAcross * kChunk;
  const int valid = int(lesser(long(kChunk), p.n - column));
  float sums[kRows][kChunk] = {};
  for (I k = I(at.member / kAcross); k < I(p.k); k += kDown) {
    Chunk<T, kChunk> weights = load<kChunk, kAligned>(stripe.b + k * p.b_step + column, 1, valid);
    NUVEC_UNROLL for (int i = 0; i < kRows; i++) {
      const float x = i < stripe.rows ? get(stripe.a + i * p.a_step + k) : 0.0f;
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
        sums[i][j] = multiply_add(x, widen(weights.at[j]), sums[i][j]);
    }
  }
  NUVEC_UNROLL for (int i = 0; i < kRows; i++) {
    barrier();
    NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
      scratch[at.member * kChunk + j] = sums[i][j];
    barrier();
    if (at.member < kGemvStripe && i < stripe.rows && stripe.column + at.member < p.n) {
      float sum = 0.0f;
      for (int level = 0; level < kDown; level++) sum += scratch[level * kGemvStripe + at.member];
      put(out + stripe.start + i * p.n + stripe.column + at.member, sum);
    }
  }
}
