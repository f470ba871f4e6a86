// Some rows of `a` times a transposed matrix, in 16-bit floats on NVIDIA's tensor cores.
//
// A threadgroup takes up to kRows rows of `a`, kColumns of the matrix and one piece of the depth.
// Both pass through threadgroup memory in kStages stages, the matrix as the left operand. A SIMD
// group multiplies 16 of its rows over a part of each stage.

// `out` is [pieces, m, n].
template <typename T, int kRows, int kColumns, int kDepth, int kStages, typename Out>
inline void tensor_gemv(const T* a, const T* b, Out out, const SplitGemmParams& p, Bits128* scratch,
                        Position at) {
  typedef StageRows<kDepth / 8, true> Rows;
  constexpr int kStripes = kColumns / 16, kParts = kThreads / kSimd / kStripes, kStep = Rows::kStep;
  const int lane = at.member % kSimd, stripe = at.member / kSimd % kStripes,
            part = at.member / kSimd / kStripes;
  const uint across = divide_up(uint(p.n), uint(kColumns));
  const long first = at.group % across * kColumns, piece = at.group / across;
  const int rows = int(p.m), columns = int(p.n - first),
            depth = int(lesser(p.piece, p.k - piece * p.piece));
  a += piece * p.piece;
  b += first * p.b_step + piece * p.piece;

  float sums[kRows / 8][4] = {};
  auto stage = [&](Bits128* held, int k) {
    const RowSpan<T> matrix = {b + k, int(p.b_step), columns, depth - k},
                     given = {a + k, int(p.a_step), rows, depth - k};
    stage_rows<Rows, kColumns>(held, matrix, at.member);
    stage_rows<Rows, kRows>(held + kColumns * kStep, given, at.member);
  };
  in_stages<kStages, kDepth>(
      scratch, (kColumns + kRows) * kStep, depth, stage, [&](const Bits128* held) {
        const Bits128* const start = held + part * (Rows::kChunks / kParts);
        const Bits128* const matrix = start + (16 * stripe + lane % 16) * kStep + lane / 16;
        const Bits128* const given =
            start + (kColumns + lane / 16 * 8 + lane % 8) * kStep + lane / 8 % 2;
        NUVEC_UNROLL for (int d = 0; d < Rows::kChunks / kParts; d += 2) {
          uint left[4], right[4];
          load_matrices<false>(left, matrix + d);
          NUVEC_UNROLL for (int t = 0; t < kRows / 8; t += 2) {
            load_matrices<false>(right, given + 8 * t * kStep + d);
            mma(T(), sums[t], left, right[0], right[1]);
            mma(T(), sums[t + 1], left, right[2], right[3]);
          }
        }
      });

  constexpr int kWide = kColumns + 4;  // spreads a write over all banks
  float* const parts = reinterpret_cast<float*>(scratch);
  NUVEC_UNROLL for (int n = 0; n < kRows / 2; n++) {
    const int row = n / 4 * 8 + lane % 4 * 2 + n % 2,
              column = 16 * stripe + n % 4 / 2 * 8 + lane / 4;
    parts[(part * kRows + row) * kWide + column] = sums[n / 4][n % 4];
  }
  join_parts<kParts, kRows, kColumns, kWide>(parts, out + piece * rows * p.n + first, p.n, rows,
                                             columns, at);
}
