// Up to kRows rows of `x` times a transposed affine matrix of 4 bits, on NVIDIA's tensor cores.
//
// A SIMD group reads 16 rows of the matrix straight into left operands, and `x` passes through
// threadgroup memory in stages. With split-K a threadgroup takes one piece of the depth, and a
// cluster adds up its pieces. A row has an even number of scales.
//
// A sum does not mind the order of its terms, so `x` is put in the order in which codes unpack
// fastest. Of each 128 codes of a row, lane q of four has the words 4q to 4q + 3, which makes eight
// words in a stage, and one mask takes codes i and i + 4 from a word. For word j, their partners in
// `x` are word q of chunk j in panel i. Panels are swizzled as wgmma wants them.

struct StagedParams {
  long m, n, k, group, x_step, pieces, piece_depth;
};

enum { kStageDepth = 256 };

inline int swizzled_place(int row, int chunk) { return 8 * row + (chunk ^ row % 8); }

// `add` takes kBatch left operands, and multiplies them by two chunks of each row of `x`: those
// that lie `place` chunks into it, and then the same in the following panels.
struct BySimdGroups {
  enum { kBatch = 1 };
  static void publish() {}
  template <typename T, int kTiles>
  static void add(T, float (&sums)[kTiles][4], const uint (&a)[kBatch][4], const Bits128* x,
                  int place, int lane) {
    x += place / 8 * 8 + swizzled_place(lane / 16 * 8 + lane % 8, place % 8 + lane / 8 % 2);
    NUVEC_UNROLL for (int t = 0; t < kTiles; t += 2) {
      uint b[4];
      load_matrices<false>(b, x + 64 * t);
      mma(T(), sums[t], a[0], b[0], b[1]);
      mma(T(), sums[t + 1], a[0], b[2], b[3]);
    }
  }
  template <int kTiles>
  static void finish(float (&)[kTiles][4]) {}
};

// What a thread reads from memory, one stage ahead. Beyond the depth `x`, the scales and the biases
// are zero, and any codes will do. A row of codes beyond the end repeats the last.
template <typename T, int kRows, int kSimds>
struct StagedReader {
  enum { kCopies = (kRows + kSimds - 1) / kSimds };
  typedef Bits128 Codes[2][2];  // by row, and by half of the stage
  const int lane, simd, q, depth, per_group;
  const long rows, x_step, to_biases;
  const Bits128 *codes[2], *x;
  const uint* scales[2];
  Bits128 given[kCopies];
  uint scalings[2][2];  // the four lanes of a row have eight scales, and eight biases

  StagedReader(const T* all_x, const uint* w, const uint* all_scales, const uint* biases,
               long column, int start, const StagedParams& p, int member)
      : lane(member % kSimd),
        simd(member / kSimd),
        q(member % 4),
        depth(int(lesser(p.k - start, p.piece_depth))),
        per_group(lowest_bit(uint(p.group))),
        rows(p.m),
        x_step(p.x_step / 8),
        to_biases(biases - all_scales),
        x(reinterpret_cast<const Bits128*>(all_x + start) + simd * x_step + lane) {
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const long before = lesser(column + 16 * simd + 8 * r + lane / 4, p.n - 1) * p.k + start;
      codes[r] = reinterpret_cast<const Bits128*>(w) + before / 32 + q;
      scales[r] = all_scales + (before >> per_group) / 2 + q;
      // Prefetching more than the first stage was slower.
      if (q < 2) prefetch(scales[r] + q * (to_biases - 1));
      if (q == 0) prefetch(codes[r]);
    }
  }

  // Starts to read the next stage, which is at depth k.
  void fetch(Codes& next, uint k) {
    const int left = depth - k;
    NUVEC_UNROLL for (int c = 0; c < kCopies; c++) {
      const bool is_inside = c * kSimds + simd < int(rows) && 8 * lane < left;
      given[c] = is_inside ? read(x + c * kSimds * x_step) : Bits128();
    }
    x += kStageDepth / 8;
    NUVEC_UNROLL for (int i = 0; i < 4; i++)
      if (i % 2 * 128 + 32 * q < left) next[i / 2][i % 2] = read(codes[i / 2] + i % 2 * 4);
    codes[0] += kStageDepth / 32, codes[1] += kStageDepth / 32;
    if ((k >> per_group) % 8) return;
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const bool is_inside = 2 * q << per_group < left;
      scalings[r][0] = is_inside ? read(scales[r]) : 0;
      scalings[r][1] = is_inside ? read(scales[r] + to_biases) : 0;
      scales[r] += 4;
    }
  }

  void put_x(Bits128* stage) const {
    NUVEC_UNROLL for (int n = 0; n < 4 * kCopies; n++) {
      const int c = n / 4, i = n % 4, row = c * kSimds;
      const int place = swizzled_place(row % 8 + simd, lane / 16 * 4 + q);
      const uint pair =
          pick_bytes(given[c].at[i / 2], given[c].at[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
      if (kRows % kSimds == 0 || row + simd < kRows)
        write(stage[8 * (i * kRows + row / 8 * 8) + place].at + lane / 4 % 4, pair);
    }
  }

  // Twice the scale, or the bias, for this lane's codes among the 128 from depth k on.
  uint scaling(int row, int is_bias, uint k) const {
    const uint group = (k + 32 * q >> per_group) % 8;
    const uint word = shuffle(scalings[row][is_bias], lane - q + group / 2);
    return pick_bytes(word, word, 0x1010 + group % 2 * 0x2222);
  }
};

// How many neighbouring sums go to `out` at once, where rows are made of such runs.
template <typename Out>
constexpr int kRunOf = 16 / sizeof(*Out());
template <typename Program>
struct Epilogue;
template <typename Program>
constexpr int kRunOf<Epilogue<Program>> = Program::kChunk;

template <typename S, int N>
inline void put_run(S* out, Chunk<float, N> sums, long room, bool is_aligned) {
  if (is_aligned) return store_rounded(out, sums);
  store<false>(out, 1, int(lesser(room, long(N))), rounded(S(), sums));
}
template <typename Program, int N>
inline void put_run(Epilogue<Program> out, Chunk<float, N> sums, long, bool) {
  const auto here = out.program.seek(out.position);
  typename Program::Inputs inputs = out.program.fetch(here, N);
  round_into(Program::given_in(inputs), sums);
  out.program.run(inputs, here, N);
}

// The threadgroups of a cluster take turns at the rows, and add the pieces in their order.
template <int kCluster, int kSimds, int kTiles, typename Out>
inline void put_pieces(const float (&sums)[kTiles][4], Out out, long first, const StagedParams& p,
                       Bits128* scratch, Position at) {
  constexpr int kColumns = 16 * kSimds, kWide = kColumns + 4, kRun = kRunOf<Out>;
  const int lane = at.member % kSimd, simd = at.member / kSimd;
  barrier();
  NUVEC_UNROLL for (int n = 0; n < 4 * kTiles; n++) {
    const int row = n / 4 * 8 + lane % 4 * 2 + n % 2, column = 16 * simd + n / 2 % 2 * 8 + lane / 4;
    write(reinterpret_cast<float*>(scratch) + row * kWide + column, sums[n / 4][n % 4]);
  }
  share_in_cluster<kCluster>(scratch, 2 * kTiles * kWide, at, [&](int rank, auto chunk_of) {
    NUVEC_ROLLED for (uint i = kRun * at.member;; i += kRun * kSimd * kSimds) {
      const int row = i / kColumns * kCluster + rank, column = i % kColumns;
      if (row >= int(p.m)) return;
      if (first + column >= p.n) continue;
      Chunk<float, kRun> total = {};
      NUVEC_UNROLL for (int j = 0; j < kRun; j += 4) {
        NUVEC_UNROLL for (int piece = 0; piece < kCluster; piece++) {
          const Bits128 part = chunk_of(piece, (row * kWide + column + j) / 4);
          NUVEC_UNROLL for (int e = 0; e < lesser(kRun, 4); e++)
            total.at[j + e] += as_type<float>(part.at[kRun == 1 ? column % 4 : e]);
        }
      }
      put_run(out + (row * p.n + first + column), total, p.n - first - column, p.n % kRun == 0);
    }
  });
}

// With more pieces than kCluster, `out` has a matrix of sums for each cluster's.
template <typename T, typename Cores, int kRows, int kSimds, int kCluster, typename Out>
inline void staged_quantized(const T* x, const uint* w, const uint* scales, const uint* biases,
                             Out out, const StagedParams& p, Bits128* scratch, Position at) {
  typedef StagedReader<T, kRows, kSimds> Reader;
  typedef typename Reader::Codes Codes;
  const uint piece = at.group % uint(p.pieces);
  const long first = at.group / uint(p.pieces) * 16l * kSimds;
  Reader reader(x, w, scales, biases, first, piece * int(p.piece_depth), p, at.member);
  scratch += -reinterpret_cast<ulong>(scratch) % 1024 / 16;
  await_predecessor(at.beside);

  float sums[kRows / 8][4] = {};
  auto multiply = [&](const Codes& held, Codes& next, uint k, int stage) {
    reader.put_x(scratch + stage);
    uint scalings[2][2][2];
    NUVEC_UNROLL for (int n = 0; n < 8; n++)
      scalings[n / 4][n / 2 % 2][n % 2] = reader.scaling(n / 2 % 2, n % 2, k + n / 4 * 128);
    // The fence waits for loads, so these follow it.
    Cores::publish();
    reader.fetch(next, k + kStageDepth);
    barrier();
    NUVEC_UNROLL for (int step = 0; step < 16; step += Cores::kBatch) {
      uint a[Cores::kBatch][4];
      NUVEC_UNROLL for (int n = 0; n < 4 * Cores::kBatch; n++) {
        const int panel = step % 4 + n / 4, r = n % 2, j = step / 4 * 2 + n / 2 % 2;
        const uint pair = code_pair(T(), held[r][j / 4].at[j % 4] >> 4 * panel);
        a[n / 4][n % 4] = pair_fma(T(), pair, scalings[j / 4][r][0], scalings[j / 4][r][1]);
      }
      Cores::add(T(), sums, a, scratch, stage + step % 4 * 8 * kRows + step / 4 * 2, reader.lane);
    }
    Cores::finish(sums);
  };
  // Two sets of registers take turns, so that none is copied.
  Codes even = {}, odd = {};
  reader.fetch(even, 0);
  NUVEC_ROLLED for (uint k = 0; int(k) < reader.depth; k += 2 * kStageDepth) {
    multiply(even, odd, k, 0);
    if (int(k) + kStageDepth >= reader.depth) break;
    multiply(odd, even, k + kStageDepth, kRows * kStageDepth / 8);
  }
  put_pieces<kCluster, kSimds>(sums, out + piece / kCluster * p.m * p.n, first, p, scratch, at);
}
