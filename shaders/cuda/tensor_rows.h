// Rows of 16-bit floats in threadgroup memory, and the two matmuls that attention takes of them.
//
// A SIMD group has kTiles tiles of 16 own rows. `WarpRows` multiplies with the instructions of
// sm_80. `WarpgroupRows` uses Hopper's, which leave their sums unfinished until `finish` or
// `await_wgmma`.

// Starts to copy kRows rows.
template <typename Rows, int kRows, typename T>
inline void stage_rows(Bits128* target, RowSpan<T> x, uint member) {
  constexpr int kAtOnce = Rows::kThreads / Rows::kChunks, kChunk = 16 / sizeof(T);
  const int row = member / Rows::kChunks, chunk = member % Rows::kChunks;
  const T* source = x.first + row * x.step + kChunk * chunk;
  target += Rows::place(kRows, row, chunk);
  const int rows = kChunk * chunk < x.width ? x.rows - row : 0;
  NUVEC_UNROLL for (int i = 0; i < kRows; i += kAtOnce, source += kAtOnce * x.step)
    copy_later(target + Rows::place(kRows, i, 0), source, i < rows);
}

// Sums, rounded to be the left operand of a matmul: 16 columns from 16 * n on.
template <typename T, int kParts>
inline void as_operand(uint (&a)[4], const float (&sums)[kParts][4], int n) {
  NUVEC_UNROLL for (int i = 0; i < 4; i++)
    a[i] = paired(T(), sums[2 * n + i / 2][i % 2 * 2], sums[2 * n + i / 2][i % 2 * 2 + 1]);
}

template <typename T, int kWidth, int kTilesEach>
struct WarpRows {
  // A row has a chunk of padding, so that the rows of a matrix lie in different banks.
  enum { kThreads = 128, kTiles = kTilesEach, kChunks = kWidth / 8, kStep = kChunks + 1 };
  enum { kOwn = 64 * kTiles };

  static Bits128* start(Bits128* scratch) { return scratch; }
  static int place(int rows, int row, int chunk) { return row * kStep + chunk; }
  static void arrive() {
    await_copies();
    barrier();
  }
  static void begin() {}
  template <typename... Sums>
  static void finish(Sums&...) {}

  // out = own @ others.T
  template <int kParts>
  static void dots(float (&out)[kTiles][kParts][4], const Bits128* own, const Bits128* others,
                   Position at) {
    const int lane = at.member % kSimd;
    own += (16 * (at.member / kSimd * kTiles) + lane % 16) * kStep + lane / 16;
    others += (lane / 16 * 8 + lane % 8) * kStep + lane / 8 % 2;
    NUVEC_UNROLL for (int i = 0; i < kTiles * kParts * 4; i++)
      out[i / 4 / kParts][i / 4 % kParts][i % 4] = 0.0f;
    NUVEC_UNROLL for (int d = 0; d < kChunks; d += 2) {
      uint a[kTiles][4], b[4];
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        load_matrices<false>(a[t], own + 16 * t * kStep + d);
      NUVEC_UNROLL for (int n = 0; n < kParts; n += 2) {
        load_matrices<false>(b, others + 8 * n * kStep + d);
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
          mma(T(), out[t][n], a[t], b[0], b[1]);
          mma(T(), out[t][n + 1], a[t], b[2], b[3]);
        }
      }
    }
  }

  // sums += weights @ others
  template <int kParts>
  static void add(float (&sums)[kTiles][kChunks][4], const float (&weights)[kTiles][kParts][4],
                  const Bits128* others, Position at) {
    others += at.member % 16 * kStep + at.member % kSimd / 16;
    NUVEC_UNROLL for (int n = 0; n < kParts / 2; n++) {
      uint a[kTiles][4], b[4];
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        as_operand<T>(a[t], weights[t], n);
      NUVEC_UNROLL for (int d = 0; d < kChunks; d += 2) {
        load_matrices<true>(b, others + 16 * n * kStep + d);
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
          mma(T(), sums[t][d], a[t], b[0], b[1]);
          mma(T(), sums[t][d + 1], a[t], b[2], b[3]);
        }
      }
    }
  }
};
