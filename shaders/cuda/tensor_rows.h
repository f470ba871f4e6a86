// Rows of floats in threadgroup memory, and the two matmuls that attention takes of them.
//
// A SIMD group has kTiles tiles of 16 own rows. `WarpRows` multiplies with the instructions of
// sm_80. `WarpgroupRows` uses Hopper's, which leave their sums unfinished until `finish`.

// Starts to copy kRows rows. From 128 threads on, a pass takes a multiple of 8, as swizzles need.
template <typename Rows, int kRows, typename T>
inline void stage_rows(Bits128* target, RowSpan<T> x, uint member) {
  constexpr int kAcross =
                    lowest_power(Rows::kChunks | (Rows::kThreads < 128 ? 16 : Rows::kThreads / 8)),
                kAtOnce = Rows::kThreads / kAcross, kChunk = 16 / sizeof(T);
  static_assert(kRows % kAtOnce == 0, "passes are whole");
  const int row = member / kAcross, chunk = member % kAcross;
  target += Rows::place(kRows, row, chunk);
  NUVEC_UNROLL for (int j = 0; j < Rows::kChunks; j += kAcross) {
    const T* source = x.first + row * x.step + kChunk * (chunk + j);
    const int rows = kChunk * (chunk + j) < x.width ? x.rows - row : 0;
    NUVEC_UNROLL for (int i = 0; i < kRows; i += kAtOnce, source += kAtOnce * x.step)
      copy_later(target + Rows::place(kRows, i, j), source, i < rows);
  }
}

// float32 as the sum of two TF32 numbers. Three of the four products give all but its last bits.
inline void split(uint word, uint& high, uint& low) {
  high = (word + 0x1000) & ~0x1fffu;
  low = as_type<uint>(as_type<float>(word) - as_type<float>(high));
}
// The products with a low part go to `rest`, since an infinity makes NaN of them.
inline void mma(float, float (&sums)[4], float (&rest)[4], const uint (&a)[4], uint b0, uint b1) {
  uint high[4], low[4], b0_low, b1_low;
  NUVEC_UNROLL for (int i = 0; i < 4; i++)
    split(a[i], high[i], low[i]);
  split(b0, b0, b0_low), split(b1, b1, b1_low);
  mma_tf32(rest, low, b0, b1);
  mma_tf32(sums, high, b0, b1);
  mma_tf32(rest, high, b0_low, b1_low);
}
template <typename T>
inline void mma(T, float (&sums)[4], float (&)[4], const uint (&a)[4], uint b0, uint b1) {
  mma(T(), sums, a, b0, b1);
}
inline float with_rest(float sum, float rest) { return fabs(sum) == infinity() ? sum : sum + rest; }

// Sums, rounded to be the left operand of a matmul: 16 columns from 16 * n on.
template <typename T, int kParts>
inline void as_operand(uint (&a)[4], const float (&sums)[kParts][4], int n) {
  NUVEC_UNROLL for (int i = 0; i < 4; i++)
    a[i] = paired(T(), sums[2 * n + i / 2][i % 2 * 2], sums[2 * n + i / 2][i % 2 * 2 + 1]);
}

template <typename T, int kWidth, int kTilesEach, int kTeam = 128>
struct WarpRows {
  // A row has a chunk of padding, so that the rows of a matrix lie in different banks.
  enum { kThreads = kTeam, kTiles = kTilesEach, kChunks = kWidth * sizeof(T) / 16 };
  enum { kStep = kChunks + 1, kOwn = kTeam / 2 * kTiles };

  static Bits128* start(Bits128* scratch) { return scratch; }
  static int place(int rows, int row, int chunk) { return row * kStep + chunk; }
  static void arrive() {
    await_copies();
    barrier();
  }
  static void begin() {}
  static void commit() {}
  template <int kLeft, typename Sums>
  static void finish(Sums&) {}

  // out = own @ others.T
  template <int kParts>
  static void dots(float (&out)[kTiles][kParts][4], const Bits128* own, const Bits128* others,
                   Position at) {
    const int lane = at.member % kSimd;
    own += (16 * (at.member / kSimd * kTiles) + lane % 16) * kStep + lane / 16;
    others += (lane / 16 * 8 + lane % 8) * kStep + lane / 8 % 2;
    NUVEC_UNROLL for (int i = 0; i < kTiles * kParts * 4; i++)
      out[i / 4 / kParts][i / 4 % kParts][i % 4] = 0.0f;
    float rest[kTiles][kParts][4] = {};
    NUVEC_UNROLL for (int d = 0; d < kChunks; d += 2) {
      uint a[kTiles][4], b[4];
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        load_matrices<false>(a[t], own + 16 * t * kStep + d);
      NUVEC_UNROLL for (int n = 0; n < kParts; n += 2) {
        load_matrices<false>(b, others + 8 * n * kStep + d);
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
          mma(T(), out[t][n], rest[t][n], a[t], b[0], b[1]);
          mma(T(), out[t][n + 1], rest[t][n + 1], a[t], b[2], b[3]);
        }
      }
    }
    NUVEC_UNROLL for (int i = 0; i < (sizeof(T) == 4 ? kTiles * kParts * 4 : 0); i++) {
      float& sum = out[i / 4 / kParts][i / 4 % kParts][i % 4];
      sum = with_rest(sum, rest[i / 4 / kParts][i / 4 % kParts][i % 4]);
    }
  }

  // sums += weights @ others
  template <int kColumns, int kParts>
  static void add(float (&sums)[kTiles][kColumns][4], const float (&weights)[kTiles][kParts][4],
                  const Bits128* others, Position at) {
    if constexpr (sizeof(T) == 4) {
      // A lane's two columns of weights stand for the depths lane % 4 and 4 + lane % 4.
      const uint* words = others[at.member % 4 * 2 * kStep].at + at.member % kSimd / 4;
      NUVEC_UNROLL for (int d = 0; d < kColumns; d++) {
        // Tensor cores truncate as they add, which would shrink a long sum.
        float added[kTiles][4] = {}, rest[kTiles][4] = {};
        NUVEC_UNROLL for (int i = 0; i < kParts * kTiles; i++) {
          const float (&w)[4] = weights[i % kTiles][i / kTiles];
          const uint a[4] = {as_type<uint>(w[0]), as_type<uint>(w[2]), as_type<uint>(w[1]),
                             as_type<uint>(w[3])};
          const uint* b = words + 8 * (i / kTiles * 4 * kStep + d);
          mma(T(), added[i % kTiles], rest[i % kTiles], a, b[0], b[4 * kStep]);
        }
        NUVEC_UNROLL for (int i = 0; i < 4 * kTiles; i++)
          sums[i / 4][d][i % 4] += with_rest(added[i / 4][i % 4], rest[i / 4][i % 4]);
      }
    } else {
      others += at.member % 16 * kStep + at.member % kSimd / 16;
      NUVEC_UNROLL for (int n = 0; n < kParts / 2; n++) {
        uint a[kTiles][4], b[4];
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
          as_operand<T>(a[t], weights[t], n);
        NUVEC_UNROLL for (int d = 0; d < kColumns; d += 2) {
          load_matrices<true>(b, others + 16 * n * kStep + d);
          NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
            mma(T(), sums[t][d], a[t], b[0], b[1]);
            mma(T(), sums[t][d + 1], a[t], b[2], b[3]);
          }
        }
      }
    }
  }
};
