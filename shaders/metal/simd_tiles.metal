// Attention's tiles for 16-bit floats. A SIMD group keeps 8 queries and their sums in matrices.
//
// Which lane holds which element is Metal's business, so lanes and matrices trade elements through
// the SIMD group's own part of threadgroup memory.

template <typename T, int kWidth>
struct SimdTiles {
  typedef metal::simdgroup_matrix<float, 8, 8> Matrix;
  enum { kRows = 1, kOwn = kThreads / kSimd * 8, kKeys = kWidth > 64 ? 16 : 32 };
  enum { kChunks = kWidth / 8, kStep = kWidth + 4, kScratch = 2 * kKeys * kStep + kOwn * kKeys };
  enum { kSlab = kWidth, kAligned = 1, kTogether = 0 };
  Matrix queries[kChunks], sums[kChunks];  // the queries are transposed
  threadgroup float* keys;
  threadgroup float* values;
  threadgroup float* trade;
  int member, row, column;

  static Matrix zero() { return metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f); }
  static void meet() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }

  // The matrix of each lane's two elements, which lie those steps apart.
  Matrix joined(float first, float second, int row_step, int column_step) const {
    Matrix matrix;
    meet();
    trade[row * row_step + column * column_step] = first;
    trade[row * row_step + (column + 1) * column_step] = second;
    meet();
    metal::simdgroup_load(matrix, trade, ulong(8));
    return matrix;
  }

  SimdTiles(threadgroup float* scratch, RowSpan<T> q, Position at)
      : keys(scratch),
        values(scratch + kKeys * kStep),
        trade(scratch + 2 * kKeys * kStep + at.member / kSimd * 8 * kKeys),
        member(int(at.member)),
        row(int(at.member % kSimd / 4)),
        column(int(at.member % 4 * 2)) {
    NUVEC_UNROLL for (int d = 0; d < kChunks; d++) {
      const int valid = member / 4 < q.rows && 8 * d < q.width ? 2 : 0;
      const Chunk<T, 2> two =
          load<2, true>(q.first + member / 4 * q.step + 8 * d + column, 1, valid);
      queries[d] = joined(widen(two.at[0]), widen(two.at[1]), 1, 8);
      sums[d] = zero();
    }
  }

  void stage(threadgroup float* target, RowSpan<T> x) const {
    const int i = member / kChunks, j = member % kChunks * 8;
    if (i >= kKeys) return;
    const Chunk<T, 8> part =
        load<8, true>(x.first + i * x.step + j, 1, i < x.rows && j < x.width ? 8 : 0);
    NUVEC_UNROLL for (int n = 0; n < 8; n++)
      target[i * kStep + j + n] = widen(part.at[n]);
  }
  void stage_keys(RowSpan<T> k) const { stage(keys, k); }
  void stage_values(RowSpan<T> v) const { stage(values, v); }
  static void arrive() { barrier(); }

  void score(thread float (&scores)[1][kKeys / 8][4]) const {
    NUVEC_UNROLL for (int n = 0; n < kKeys / 8; n++) {
      Matrix part, products = zero();
      NUVEC_UNROLL for (int d = 0; d < kChunks; d++) {
        metal::simdgroup_load(part, keys + 8 * (n * kStep + d), ulong(kStep));
        metal::simdgroup_multiply_accumulate(products, part, queries[d], products);
      }
      metal::simdgroup_store(products, trade + 64 * n, ulong(8));
    }
    meet();
    NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++)
      scores[0][j / 2][j % 2] = trade[(j / 2 * 8 + column + j % 2) * 8 + row];
  }

  // A NaN stays in its query's total, and out of the matrices, where it would reach other queries.
  static float number(float x) { return x == x ? x : 0.0f; }

  void scale(thread const float (&shrink)[1]) {
    const float factor = number(shrink[0]);
    const Matrix diagonal =
        joined(row == column ? factor : 0.0f, row == column + 1 ? factor : 0.0f, 8, 1);
    NUVEC_UNROLL for (int d = 0; d < kChunks; d++)
      metal::simdgroup_multiply_accumulate(sums[d], diagonal, sums[d], zero());
  }

  void add(thread const float (&weights)[1][kKeys / 8][4]) {
    NUVEC_UNROLL for (int n = 0; n < kKeys / 8; n++) {
      Matrix part, left = joined(number(weights[0][n][0]), number(weights[0][n][1]), 8, 1);
      NUVEC_UNROLL for (int d = 0; d < kChunks; d++) {
        metal::simdgroup_load(part, values + 8 * (n * kStep + d), ulong(kStep));
        metal::simdgroup_multiply_accumulate(sums[d], left, part, sums[d]);
      }
    }
  }

  // The lane's two sums of chunk d.
  Chunk<float, 2> pair(int, int d) const {
    meet();
    metal::simdgroup_store(sums[d], trade, ulong(8));
    meet();
    return Chunk<float, 2>{{trade[8 * row + column], trade[8 * row + column + 1]}};
  }
};
