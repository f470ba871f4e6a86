// Some rows of `a` times a transposed matrix, in 16-bit floats on NVIDIA's tensor cores.
//
// A threadgroup takes up to 8 * kTiles rows of `a` and 16 * kBands of the matrix, and its SIMD
// groups share out the depth. The matrix is the left operand. A sum does not mind the order of its
// terms, so each lane reads whole chunks, at the same places of both.

template <typename T, int kTiles, int kBands>
inline void tensor_product(const T* a, const T* b, const uint*, T* out, const ProductParams& p,
                           float* scratch, Position at) {
  constexpr int kGroups = kThreads / kSimd, kAhead = kBands == 1 ? 4 : 2;
  const int lane = at.member % kSimd, team = at.member / kSimd, chunks = int(p.k / 8);
  const int rows = int(p.m), first = int(at.group) * 16 * kBands, columns = int(p.n) - first;
  const Bits128 *weights[2 * kBands], *given[kTiles];
  NUVEC_UNROLL for (int i = 0; i < 2 * kBands; i++) {
    const long column = first + lesser(8 * i + lane / 4, columns - 1);
    weights[i] = reinterpret_cast<const Bits128*>(b + column * p.b_step);
    if (8 * (4 * team + lane % 4) < chunks) prefetch(weights[i] + 8 * (4 * team + lane % 4));
  }
  NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
    given[t] = reinterpret_cast<const Bits128*>(a + lesser(8 * t + lane / 4, rows - 1) * p.a_step);
  take_turn(at.beside);
  float sums[kBands][kTiles][4] = {};
  NUVEC_ROLLED for (int start = 4 * kAhead * team; start < chunks; start += 4 * kAhead * kGroups) {
    Bits128 w[kAhead][2 * kBands], x[kAhead][kTiles];
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const int chunk = start + 4 * u + lane % 4;
      NUVEC_UNROLL for (int i = 0; i < 2 * kBands; i++)
        w[u][i] = chunk < chunks ? read(weights[i] + chunk) : Bits128();
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        x[u][t] = chunk < chunks ? read(given[t] + chunk) : Bits128();
    }
    NUVEC_UNROLL for (int step = 0; step < 2 * kAhead * kBands; step++) {
      const int u = step / (2 * kBands), band = step / 2 % kBands, word = step % 2 * 2;
      const Bits128 &upper = w[u][2 * band], &lower = w[u][2 * band + 1];
      const uint left[4] = {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]};
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        add_product(T(), sums[band][t], left, x[u][t].at[word], x[u][t].at[word + 1]);
    }
  }
  constexpr int kStep = 20, kPart = 8 * kTiles * kStep;  // the step spreads a write over all banks
  NUVEC_UNROLL for (int band = 0; band < kBands; band++) {
    if (band) barrier();
    NUVEC_UNROLL for (int n = 0; n < 4 * kTiles; n++) {
      const int row = n / 4 * 8 + lane % 4 * 2 + n % 2, column = n % 4 / 2 * 8 + lane / 4;
      scratch[team * kPart + row * kStep + column] = sums[band][n / 4][n % 4];
    }
    barrier();
    NUVEC_UNROLL for (int turn = 0; turn < kTiles / 2; turn++) {
      const int row = 16 * turn + at.member / 16, column = at.member % 16;
      float sum = 0.0f;
      NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
        sum += scratch[g * kPart + row * kStep + column];
      if (row < rows && 16 * band + column < columns)
        put(out + row * p.n + first + 16 * band + column, sum);
    }
  }
}
