// What all tiled GEMMs share: which block a threadgroup takes, the main loop, and the stores.
//
// A `Tile` holds the sums of a block of kRows × kColumns in the registers of kTeam threads. It has
// the layouts `Left` and `Right` of a stage's panels, which it can `add`. Each SIMD group has
// kStrips strips of 8 rows and kStripColumns, which it can `spill`.

// A batch is matrices; or runs of listed rows, with a right matrix each; or segments of the depth.
enum { kByMatrices, kByRuns, kBySegments };

struct BlockingParams {
  long batch, m, n, k;    // by runs, `m` is the rows of all
  long schedule, pieces;  // split-K stores each piece's sums apart, unrounded
  long out_step, out_batch, out_size, out_aligned;
};

// The run that has a block: the last one whose first block is no later. Run r starts at block
// starts[r] / kRows + r, which leaves room for its ragged end and needs no prefix sum.
template <int kRows>
inline uint run_of(uint block, device const uint* starts, uint runs, uint lane) {
  uint first = 0;
  NUVEC_ROLLED for (uint count = runs; count > 1;) {
    count = divide_up(count, uint(kSimd));
    const uint tried = first + lane * count;
    first +=
        (bit_count(ballot(tried < runs && starts[tried] / kRows + tried <= block)) - 1) * count;
  }
  return first;
}

template <typename Tile>
struct Block {
  long batch, row, column, start, piece;
  int rows, columns, depth;  // there may be no rows

  // `table` has the starts of the runs, or the bounds of the segments.
  Block(constant BlockingParams& p, device const uint* table, Position at) {
    enum { kRows = Tile::kRows, kColumns = Tile::kColumns, kBand = 8 };
    const uint across = uint(divide_up(p.n, long(kColumns))),
               down = uint(divide_up(p.m, long(kRows)) + (p.schedule == kByRuns ? p.batch : 0));
    const uint number = at.group % (across * down), rest = at.group / (across * down);
    // Neighbours in the grid go down a band of blocks, so that they share operands in the cache.
    const uint band = number / across / kBand * kBand, height = lesser(down - band, uint(kBand));
    const uint level = band + (number - band * across) % height;
    row = long(level) * kRows;
    column = long((number - band * across) / height) * kColumns;
    piece = rest % uint(p.pieces);
    batch = rest / uint(p.pieces);
    long bottom = p.m, end = p.k;
    start = 0;
    if (p.schedule == kByRuns) {
      batch = run_of<kRows>(level, table, uint(p.batch), at.member % kSimd);
      row = table[batch] + (level - table[batch] / kRows - batch) * kRows;
      bottom = table[batch + 1];
    } else if (p.schedule == kBySegments) {
      end = lesser(end, long(table[2 * batch + 1]));
      start = lesser(end, long(table[2 * batch]));
    }
    if (p.pieces > 1) {
      const uint stages = uint(divide_up(end - start, long(Tile::kDepth)));
      const long share = long(divide_up(stages, uint(p.pieces))) * Tile::kDepth;
      start = lesser(end, start + piece * share);
      end = lesser(end, start + share);
    }
    rows = int(lesser(bottom - row, long(kRows)));
    columns = int(lesser(p.n - column, long(kColumns)));
    depth = int(end - start);
  }
};

// The next panels are on their way to registers while the tile adds those before.
template <typename Tile, typename Left, typename Right>
inline void main_loop(thread Tile& tile, thread Left& left, thread Right& right, int depth,
                      threadgroup Bits128* scratch, Position at) {
  enum { kLeft = Tile::Left::kSize, kStage = kLeft + int(Tile::Right::kSize) };
  left.fetch(0);
  right.fetch(0);
  int held = 0;
  NUVEC_ROLLED for (int k = 0; k < depth; k += Tile::kDepth) {
    if (Tile::kStages == 1) barrier();
    left.stage(typename Tile::Left(), scratch + held);
    right.stage(typename Tile::Right(), scratch + held + kLeft);
    left.fetch(k + Tile::kDepth);
    right.fetch(k + Tile::kDepth);
    barrier();
    tile.add(typename Left::Form(), typename Right::Form(), scratch + held, scratch + held + kLeft,
             at.member);
    if (Tile::kStages == 2) held = kStage - held;
  }
}

// Where a kernel's results go.
template <typename T>
struct Results {
  device const long* listed;
  device typename Value<T>::type* partial;
  device T* out;
};

// A SIMD group stores its strip in runs of kWidth. Lane i has the `start` of row i, or -1.
template <int kWidth, int kColumns, typename V, typename S>
inline void store_strip(threadgroup const V* strip, device S* out, long start, int columns,
                        uint lane) {
  NUVEC_BY_FOURS for (uint trip = 0; trip < 8 * kColumns / kWidth / kSimd; trip++) {
    const uint n = (trip * kSimd + lane) * kWidth, i = n / kColumns, j = n % kColumns;
    const long row = shuffle(start, i);
    const Chunk<V, kWidth> sums =
        read(reinterpret_cast<threadgroup const Chunk<V, kWidth>*>(strip + i * (kColumns + 8) + j));
    if (row >= 0 && int(j) < columns) store_rounded(out + row + j, sums);
  }
}

// The sums pass through threadgroup memory, so that neighbouring lanes store neighbouring chunks.
template <typename Tile, typename T>
inline void store_block(thread const Tile& tile, thread const Block<Tile>& block, Results<T> to,
                        constant BlockingParams& p, threadgroup Bits128* scratch, Position at) {
  typedef typename Value<T>::type V;
  enum { kColumns = Tile::kStripColumns, kStep = kColumns + 8 };
  threadgroup V* strip = reinterpret_cast<threadgroup V*>(scratch) + at.member / kSimd * 8 * kStep;
  const long corner =
      block.piece * p.out_size + block.batch * p.out_batch + block.column + Tile::column(at.member);
  const int columns = block.columns - Tile::column(at.member);
  const uint lane = at.member % kSimd;
  NUVEC_ROLLED for (int s = 0; s < Tile::kStrips; s++) {
    const int row = Tile::row(s, int(lane % 8), at.member);
    long line = block.row + row;
    if (p.schedule == kByRuns && row < block.rows) line = to.listed[2 * line + 1];
    barrier();
    NUVEC_UNROLL for (int known = 0; known < Tile::kStrips; known++) {
      if (known == s) tile.spill(known, strip, kStep, lane);
    }
    barrier();
    const long start = row < block.rows ? corner + line * p.out_step : -1;
    if (p.pieces == 1 && p.out_aligned)
      store_strip<16 / sizeof(T), kColumns>(strip, to.out, start, columns, lane);
    else if (p.pieces == 1)
      store_strip<1, kColumns>(strip, to.out, start, columns, lane);
    else if (p.out_aligned)
      store_strip<16 / sizeof(V), kColumns>(strip, to.partial, start, columns, lane);
    else
      store_strip<1, kColumns>(strip, to.partial, start, columns, lane);
  }
}

template <typename Tile, typename Left, typename Right, typename T>
inline void multiply_block(thread const Block<Tile>& block, thread Left& left, thread Right& right,
                           Results<T> to, constant BlockingParams& p, threadgroup Bits128* scratch,
                           Position at) {
  Tile tile;
  tile.clear();
  main_loop(tile, left, right, block.depth, scratch, at);
  store_block(tile, block, to, p, scratch, at);
}

// A matrix's part in a block, from position `side` on. Its lines lie `step` apart.
template <bool kAlong, typename T, typename Tile>
inline DenseSource<T, kAlong> dense_part(device const T* matrix, long step, long side, int sides,
                                         thread const Block<Tile>& block) {
  matrix += kAlong ? side * step + block.start : block.start * step + side;
  return DenseSource<T, kAlong>{matrix, nullptr, step, sides, block.depth, false};
}

// The left operand: a block's rows of one of the batch's matrices, or those that are `listed`.
template <bool kAlong, typename T, typename Tile>
inline DenseSource<T, kAlong> left_part(device const T* a, long step, constant Walk& batch,
                                        device const long* listed, thread const Block<Tile>& block,
                                        constant BlockingParams& p) {
  const bool by_runs = kAlong && p.schedule == kByRuns;
  const long offset = by_runs ? 0 : locate(batch, block.batch);
  DenseSource<T, kAlong> part =
      dense_part<kAlong>(a + offset, step, by_runs ? 0 : block.row, block.rows, block);
  part.listed = listed + 2 * block.row;
  part.is_listed = by_runs;
  return part;
}
