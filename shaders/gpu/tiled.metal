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
  left.stage(typename Tile::Left(), scratch);
  right.stage(typename Tile::Right(), scratch + kLeft);
  left.fetch(Tile::kDepth);
  right.fetch(Tile::kDepth);
  NUVEC_ROLLED for (int k = 0; k < depth; k += Tile::kDepth) {
    barrier();
    tile.add(typename Left::Form(), typename Right::Form(), scratch + held, scratch + held + kLeft,
             at.member);
    if (Tile::kStages == 1) barrier();
    if (Tile::kStages == 2) held = kStage - held;
    left.stage(typename Tile::Left(), scratch + held);
    right.stage(typename Tile::Right(), scratch + held + kLeft);
    left.fetch(k + 2 * Tile::kDepth);
    right.fetch(k + 2 * Tile::kDepth);
  }
}

// A SIMD group stores its 8 rows of sums in runs of kWidth, a run for each lane in each trip.
template <typename V, int kColumns>
struct Strip {
  enum { kStep = kColumns + 8 };
  threadgroup const V* sums;
  long start;  // lane i has that of row i, or -1
  int columns;
  uint lane;

  // The position of the run in the output, or -1.
  template <int kWidth>
  long position(uint trip) const {
    const uint n = (trip * kSimd + lane) * kWidth, j = n % kColumns;
    const long row = shuffle(start, n / kColumns);
    return row >= 0 && int(j) < columns ? row + j : -1;
  }
  template <int kWidth>
  Chunk<V, kWidth> run(uint trip) const {
    const uint n = (trip * kSimd + lane) * kWidth;
    return read(reinterpret_cast<threadgroup const Chunk<V, kWidth>*>(sums + n / kColumns * kStep +
                                                                      n % kColumns));
  }
};

template <int kWidth, typename V, int kColumns, typename S>
inline void store_runs(Strip<V, kColumns> strip, device S* out) {
  NUVEC_BY_FOURS for (uint trip = 0; trip < 8 * kColumns / kWidth / kSimd; trip++) {
    const long position = strip.template position<kWidth>(trip);
    const Chunk<V, kWidth> sums = strip.template run<kWidth>(trip);
    if (position >= 0) store_rounded(out + position, sums);
  }
}

template <typename V, int kColumns, typename S>
inline void store_strip(Strip<V, kColumns> strip, device S* out, constant BlockingParams& p) {
  device V* unrounded = reinterpret_cast<device V*>(out);
  if (p.pieces == 1 && p.out_aligned)
    store_runs<16 / sizeof(S)>(strip, out);
  else if (p.pieces == 1)
    store_runs<1>(strip, out);
  else if (p.out_aligned)
    store_runs<16 / sizeof(V)>(strip, unrounded);
  else
    store_runs<1>(strip, unrounded);
}

template <typename Program>
struct Epilogue;

// A lane loads once what is the same down its columns, and has several runs of the rest in flight.
template <int kColumns, typename Program>
inline void store_strip(Strip<float, kColumns> strip, Epilogue<Program> out,
                        constant BlockingParams&) {
  enum { kWidth = Program::kChunk, kTrips = 8 * kColumns / kWidth / kSimd };
  enum { kAhead = int(kTrips) < int(Program::kAhead) ? int(kTrips) : int(Program::kAhead) };
  static_assert(kWidth == 1 || kSimd * kWidth % kColumns == 0, "a lane keeps its columns");
  const long first = strip.template position<kWidth>(0);
  typename Program::Inputs steady;
  if (first >= 0) steady = out.program.fetch(out.program.seek(first), kWidth);
  NUVEC_ROLLED for (uint trip = 0; trip < kTrips; trip += kAhead) {
    typename Program::Here here[kAhead];
    typename Program::Inputs inputs[kAhead];
    bool exists[kAhead];
    NUVEC_UNROLL for (int i = 0; i < kAhead; i++) {
      const long position = strip.template position<kWidth>(trip + i);
      exists[i] = position >= 0;
      here[i] = out.program.seek(position);
      if (exists[i]) inputs[i] = out.program.fetch_again(steady, here[i], kWidth);
    }
    NUVEC_UNROLL for (int i = 0; i < kAhead; i++) {
      if (!exists[i]) continue;
      round_into(Program::given_in(inputs[i]), strip.template run<kWidth>(trip + i));
      out.program.run(inputs[i], here[i], kWidth);
    }
  }
}

// The sums pass through threadgroup memory, so that neighbouring lanes store neighbouring chunks.
// `out` is a pointer, or an epilogue in its place.
template <typename Tile, typename Out>
inline void store_block(thread const Tile& tile, thread const Block<Tile>& block,
                        device const long* listed, Out out, constant BlockingParams& p,
                        threadgroup Bits128* scratch, Position at) {
  typedef typename Value<typename Tile::Stored>::type V;
  typedef Strip<V, Tile::kStripColumns> Own;
  threadgroup V* sums =
      reinterpret_cast<threadgroup V*>(scratch) + at.member / kSimd * 8 * Own::kStep;
  const long corner =
      block.piece * p.out_size + block.batch * p.out_batch + block.column + Tile::column(at.member);
  const int columns = block.columns - Tile::column(at.member);
  const uint lane = at.member % kSimd;
  NUVEC_ROLLED for (int s = 0; s < Tile::kStrips; s++) {
    const int row = Tile::row(s, int(lane % 8), at.member);
    long line = block.row + row;
    if (p.schedule == kByRuns && row < block.rows) line = listed[2 * line + 1];
    simd_barrier();
    NUVEC_UNROLL for (int known = 0; known < Tile::kStrips; known++) {
      if (known == s) tile.spill(known, sums, Own::kStep, lane);
    }
    simd_barrier();
    const Own strip = {sums, row < block.rows ? corner + line * p.out_step : -1, columns, lane};
    store_strip(strip, out, p);
  }
}

template <typename Tile, typename Left, typename Right, typename Out>
inline void multiply_block(thread const Block<Tile>& block, thread Left& left, thread Right& right,
                           device const long* listed, Out out, constant BlockingParams& p,
                           threadgroup Bits128* scratch, Position at) {
  Tile tile;
  tile.clear();
  main_loop(tile, left, right, block.depth, scratch, at);
  barrier();
  store_block(tile, block, listed, out, p, scratch, at);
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
