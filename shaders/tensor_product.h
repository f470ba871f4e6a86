// Some rows of `a` times a transposed matrix, in 16-bit floats on NVIDIA's tensor cores.
//
// A threadgroup takes up to kRows rows of `a`, kColumns of the matrix and one piece of the depth.
// Both pass through threadgroup memory in kStages stages, the matrix as the left operand. A SIMD
// group multiplies 16 of its rows over a part of each stage.

struct PieceProductParams {
  long m, n, k, a_step, b_step, piece;
};

template <int kDepth>
struct StageRows {
  enum { kThreads = nuvec::kThreads, kChunks = kDepth / 8, kStep = kChunks + 1 };
  static int place(int rows, int row, int chunk) { return row * kStep + chunk; }
};

// `out` is [pieces, m, n].
template <typename T, int kRows, int kColumns, int kDepth, int kStages, typename Out>
inline void tensor_product(const T* a, const T* b, Out* out, const PieceProductParams& p,
                           Bits128* scratch, Position at) {
  typedef StageRows<kDepth> Rows;
  constexpr int kBands = kColumns / 16, kParts = kThreads / kSimd / kBands, kStep = Rows::kStep;
  const int lane = at.member % kSimd, band = at.member / kSimd % kBands,
            part = at.member / kSimd / kBands;
  const uint across = divide_up(uint(p.n), uint(kColumns));
  const long first = at.group % across * kColumns, piece = at.group / across;
  const int rows = int(p.m), columns = int(p.n - first),
            depth = int(lesser(p.piece, p.k - piece * p.piece));
  a += piece * p.piece;
  b += first * p.b_step + piece * p.piece;
  for (int line = at.member; line < kColumns * kStages * kDepth / 64; line += kThreads) {
    if (line % kColumns < columns && line / kColumns * 64 < depth)
      prefetch(b + line % kColumns * p.b_step + line / kColumns * 64);
  }
  take_turn(at.beside);

  auto held = [&](uint turn) { return scratch + turn % kStages * (kColumns + kRows) * kStep; };
  auto stage = [&](int turn) {
    const int k = turn * kDepth;
    if (k < depth) {
      const RowSpan<T> matrix = {b + k, int(p.b_step), columns, depth - k},
                       given = {a + k, int(p.a_step), rows, depth - k};
      stage_rows<Rows, kColumns>(held(turn), matrix, at.member);
      stage_rows<Rows, kRows>(held(turn) + kColumns * kStep, given, at.member);
    }
    commit_copies();
  };
  NUVEC_UNROLL for (int turn = 0; turn < kStages - 1; turn++)
    stage(turn);
  float sums[kRows / 8][4] = {};
  NUVEC_ROLLED for (int turn = 0; turn * kDepth < depth; turn++) {
    await_commits<kStages - 2>();
    barrier();
    stage(turn + kStages - 1);
    const Bits128* const start = held(turn) + part * (Rows::kChunks / kParts);
    const Bits128* const matrix = start + (16 * band + lane % 16) * kStep + lane / 16;
    const Bits128* const given = start + (kColumns + lane / 16 * 8 + lane % 8) * kStep + lane / 8 % 2;
    NUVEC_UNROLL for (int d = 0; d < Rows::kChunks / kParts; d += 2) {
      uint left[4], right[4];
      load_matrices<false>(left, matrix + d);
      NUVEC_UNROLL for (int t = 0; t < kRows / 8; t += 2) {
        load_matrices<false>(right, given + 8 * t * kStep + d);
        add_product(T(), sums[t], left, right[0], right[1]);
        add_product(T(), sums[t + 1], left, right[2], right[3]);
      }
    }
  }

  constexpr int kWide = kColumns + 4;  // spreads a write over all banks
  float* const parts = reinterpret_cast<float*>(scratch);
  barrier();
  NUVEC_UNROLL for (int n = 0; n < kRows / 2; n++) {
    const int row = n / 4 * 8 + lane % 4 * 2 + n % 2, column = 16 * band + n % 4 / 2 * 8 + lane / 4;
    parts[(part * kRows + row) * kWide + column] = sums[n / 4][n % 4];
  }
  barrier();
  NUVEC_UNROLL for (int n = 0; n < kRows * kColumns; n += kThreads) {
    const int row = (n + at.member) / kColumns, column = at.member % kColumns;
    float sum = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kParts; i++)
      sum += parts[(i * kRows + row) * kWide + column];
    if (row < rows && column < columns) put(out + (piece * rows + row) * p.n + first + column, sum);
  }
}
