// Sliced-K, for a GEMM with too few large blocks to fill the GPU. Each SIMD group sums all of a
// small block over its slice of every stage, and the slices are added up at the end.

template <typename T, int kHeight, int kWidth, int kDepth>
struct Slice : MmaSums<T, kHeight, kWidth> {
  typedef SwizzledLayout<kHeight, kDepth> Left;
  typedef SwizzledLayout<kWidth, kDepth> Right;
  enum { kStep = 16 };

  template <typename A, typename B>
  void add_step(const Bits128* left, const Bits128* right, int k, uint lane) {
    this->template multiply<Left, Right, A, B>(left, right, 0, 0, k, lane);
  }
  template <typename A, typename B>
  void spill_all(float* to, int step, uint lane) const {
    NUVEC_UNROLL for (int strip = 0; strip < kHeight / 8; strip++)
      this->spill(strip, to + 8 * strip * step, step, lane);
  }
};

// float32 values as they lie in memory. Lines along the depth are padded, for the banks' sake.
template <int kSide, int kDepth, int kOwn>
struct PaddedLayout : StoredLayout<PaddedLayout<kSide, kDepth, kOwn>> {
  enum { kSize = kSide * (kDepth / 4 + 1) };

  template <typename Shape>
  static int at(int line, int chunk) {
    return line * (Shape::kChunks + Shape::kAlong) + chunk;
  }
  // The i-th of the kOwn positions of a lane that is `rank` among those that differ in them.
  template <typename Shape>
  static int own(int rank, int i) {
    return Shape::kAlong ? rank + kSide / kOwn * i : kOwn * rank + i;
  }
  // Those at four depths from k on.
  template <typename Shape>
  static void fetch(float (&values)[4][kOwn], const Bits128* panel, int rank, int k) {
    NUVEC_UNROLL for (int n = 0; n < kOwn; n++) {
      const Bits128 four = read(panel + (Shape::kAlong
                                             ? at<Shape>(own<Shape>(rank, n), k / 4)
                                             : at<Shape>(k + n % 4, kOwn / 4 * rank + n / 4)));
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        (Shape::kAlong ? values[j][n] : values[n % 4][n / 4 * 4 + j]) = as_type<float>(four.at[j]);
    }
  }
};

template <int kDepth>
struct Slice<float, 32, 32, kDepth> {
  typedef PaddedLayout<32, kDepth, 8> Left;
  typedef PaddedLayout<32, kDepth, 4> Right;
  enum { kStep = 4 };
  float sums[8][4];

  void clear() {
    NUVEC_UNROLL for (int n = 0; n < 32; n++)
      sums[n / 4][n % 4] = 0.0f;
  }
  template <typename A, typename B>
  void add_step(const Bits128* left, const Bits128* right, int k, uint lane) {
    float down[4][8], across[4][4];
    Left::template fetch<A>(down, left, lane / 8, k);
    Right::template fetch<B>(across, right, lane % 8, k);
    NUVEC_UNROLL for (int n = 0; n < 4 * 32; n++) {
      float& sum = sums[n / 4 % 8][n % 4];
      sum = multiply_add(down[n / 32][n / 4 % 8], across[n / 32][n % 4], sum);
    }
  }
  template <typename A, typename B>
  void spill_all(float* to, int step, uint lane) const {
    NUVEC_UNROLL for (int n = 0; n < 32; n++) {
      const int row = Left::template own<A>(lane / 8, n / 4);
      to[row * step + Right::template own<B>(lane % 8, n % 4)] = sums[n / 4][n % 4];
    }
  }
};

template <typename T, int kHeight, int kWidth, int kPanelDepth, int kPanels>
struct SlicedTile : Slice<T, kHeight, kWidth, kPanelDepth> {
  typedef T Stored;
  enum { kRows = kHeight, kColumns = kWidth, kDepth = kPanelDepth, kTeam = kThreads };
};

template <typename S>
inline void put_sum(S* out, long position, float sum, const BlockingParams& p) {
  if (p.pieces == 1)
    put(out + position, sum);
  else
    put(reinterpret_cast<float*>(out) + position, sum);
}

template <typename Program>
inline void put_sum(Epilogue<Program> out, long position, float sum, const BlockingParams&) {
  put(out + position, sum);
}

template <typename T, int kRows, int kColumns, int kDepth, int kStages, typename Left,
          typename Right, typename Out>
inline void multiply_block(const Block<SlicedTile<T, kRows, kColumns, kDepth, kStages>>& block,
                           Left& left, Right& right, const long* listed, Out out,
                           const BlockingParams& p, Bits128* scratch, Position at) {
  typedef SlicedTile<T, kRows, kColumns, kDepth, kStages> Tile;
  typedef typename Left::Form A;
  typedef typename Right::Form B;
  constexpr int kSlices = kThreads / kSimd, kLeft = Tile::Left::kSize;
  constexpr int kStage = kLeft + Tile::Right::kSize;
  const uint lane = at.member % kSimd, slice = at.member / kSimd;
  auto start = [&](uint trip) {
    if (int(trip) * kDepth < block.depth) {
      send<typename Tile::Left>(left, scratch + trip % kStages * kStage, trip * kDepth);
      send<typename Tile::Right>(right, scratch + trip % kStages * kStage + kLeft, trip * kDepth);
    }
    commit_copies();
  };
  NUVEC_UNROLL for (int trip = 0; trip < kStages - 1; trip++)
    start(trip);
  Tile tile;
  tile.clear();
  NUVEC_ROLLED for (uint trip = 0; int(trip) * kDepth < block.depth; trip++) {
    await_commits<kStages - 2>();
    barrier();
    start(trip + kStages - 1);
    const Bits128* held = scratch + trip % kStages * kStage;
    NUVEC_UNROLL for (int k = 0; k < kDepth / kSlices; k += Tile::kStep)
      tile.template add_step<A, B>(held, held + kLeft, slice * (kDepth / kSlices) + k, lane);
  }

  // Spreads a write over the banks.
  constexpr int kWide = kColumns + (sizeof(T) == 4 && !A::kAlong ? 1 : 8);
  float* const slices = reinterpret_cast<float*>(scratch);
  barrier();
  tile.template spill_all<A, B>(slices + slice * kRows * kWide, kWide, lane);
  barrier();
  const long corner = block.piece * p.out_size + block.batch * p.out_batch + block.column;
  NUVEC_UNROLL for (int n = 0; n < kRows * kColumns; n += kThreads) {
    const int row = (n + at.member) / kColumns, column = at.member % kColumns;
    if (row >= block.rows || column >= block.columns) continue;
    float sum = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kSlices; i++)
      sum += slices[(i * kRows + row) * kWide + column];
    const long line = p.schedule == kByRuns ? listed[2 * (block.row + row) + 1] : block.row + row;
    put_sum(out, corner + line * p.out_step + column, sum, p);
  }
}
