// The tiles of `attention_16bit` on NVIDIA's tensor cores. Scores and sums stay in registers.

template <int kTiles, int kWidth>
struct LaneSums {
  enum { kRows = 2 * kTiles, kChunks = kWidth / 8 };
  float sums[kTiles][kChunks][4] = {};

  void scale(const float (&shrink)[kRows]) {
    NUVEC_UNROLL for (int i = 0; i < kTiles * kChunks * 4; i++)
      sums[i / 4 / kChunks][i / 4 % kChunks][i % 4] *= shrink[i / 4 / kChunks * 2 + i % 4 / 2];
  }

  // The lane's two sums of chunk d of query r, scaled and rounded into a word.
  template <typename T>
  uint pair(T, int r, int d, float factor) const {
    return paired(T(), sums[r / 2][d][r % 2 * 2] * factor, sums[r / 2][d][r % 2 * 2 + 1] * factor);
  }
};

template <typename T, int kWidth, int kTiles>
struct WarpTiles : LaneSums<kTiles, kWidth> {
  typedef WarpRows<T, kWidth, kTiles> Rows;
  enum { kOwn = Rows::kOwn, kKeys = 64 };
  Bits128 *const queries, *const keys, *const values;
  const Position at;

  WarpTiles(Bits128 *scratch, RowSpan<T> q, Position position)
      : queries(scratch),
        keys(queries + kOwn * Rows::kStep),
        values(keys + kKeys * Rows::kStep),
        at(position) {
    stage_rows<Rows, kOwn>(queries, q, at.member);
  }

  void stage_keys(RowSpan<T> k) const { stage_rows<Rows, kKeys>(keys, k, at.member); }
  void stage_values(RowSpan<T> v) const { stage_rows<Rows, kKeys>(values, v, at.member); }
  static void arrive() { Rows::arrive(); }
  void score(float (&scores)[kTiles][kKeys / 8][4]) const { Rows::dots(scores, queries, keys, at); }
  void add(const float (&weights)[kTiles][kKeys / 8][4]) {
    Rows::add(this->sums, weights, values, at);
  }
};
