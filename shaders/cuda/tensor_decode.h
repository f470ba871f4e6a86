// Attention for a few queries on tensor cores, in 16-bit floats.
//
// `spans` threadgroups take 8 of the queries that share keys, of any heads. Their SIMD groups take
// turns at 16 keys, which go from memory straight to registers: the order of a dot product's terms
// is free, and so is that of the result's columns. Each keeps a softmax of its own, and they meet
// at the end.

enum { kDecoded = 8, kDecodedKeys = 16 };

// Which of the queries that share a key head a row is.
struct SharingQuery {
  uint head, position;
  bool exists;

  SharingQuery(const AttentionParams& p, uint key_head, uint row) {
    const uint queries = p.queries, rows = uint(p.group) * queries, near = lesser(row, rows - 1);
    head = key_head * uint(p.group) + near / queries, position = near % queries;
    exists = row < rows;
  }
};

// A lane has the scores of query `side`, and the sums of the queries 2 * `quarter` and the next.
template <typename T, int kWidth>
struct TensorDecoder {
  enum { kAcross = kWidth / 32, kStep = kWidth + 4 };
  uint query[kAcross][4];
  Bits128 keys[2][kAcross], values[4][kAcross / 2];
  float sums[kAcross / 2][4][4] = {}, most, total;
  int side, quarter;

  // Of the 16 keys, those whose scores and values the lane has.
  int own(int i) const { return 2 * quarter + i / 2 * 8 + i % 2; }

  // Asks the cache for 16 keys and their values.
  static void request(RowSpan<T> k, RowSpan<T> v, int key, int lane) {
    const RowSpan<T> x = lane < kDecodedKeys ? k : v;
    const int row = key + lane % kDecodedKeys;
    NUVEC_UNROLL for (int column = 0; column < kWidth; column += 64) {
      if (row < x.rows && column < x.width) prefetch(x.first + long(row) * x.step + column);
    }
  }

  // Every kGap-th chunk of a row.
  template <int kGap, int N>
  static void fetch_row(Bits128 (&chunks)[N], const T* row, int first, int width) {
    NUVEC_UNROLL for (int i = 0; i < N; i++) {
      chunks[i] = Bits128();
      if (8 * first < width - 8 * kGap * i)
        chunks[i] = read(reinterpret_cast<const Bits128*>(row) + first + kGap * i);
    }
  }
  void fetch(RowSpan<T> k, RowSpan<T> v, int key) {
    NUVEC_UNROLL for (int n = 0; n < 2; n++) {
      const int row = key + 8 * n + side;
      fetch_row<4>(keys[n], k.first + long(row) * k.step, quarter, row < k.rows ? k.width : 0);
    }
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      const int row = key + own(i);
      fetch_row<8>(values[i], v.first + long(row) * v.step, side, row < v.rows ? v.width : 0);
    }
    simd_barrier();  // or the compiler delays the values, to save registers
  }

  // The left operand's upper rows hold half of each chunk of the queries, and its lower the rest.
  void fetch_query(const T* q, int width) {
    const uint* words = reinterpret_cast<const uint*>(q) + 4 * quarter;
    NUVEC_UNROLL for (int i = 0; i < kAcross; i++) {
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        query[i][j] = 8 * quarter < width - 32 * i ? words[16 * i + j % 2 * 2 + j / 2] : 0;
    }
  }
  void score(float (&scores)[4]) const {
    float dots[2][2][4] = {};
    NUVEC_UNROLL for (int i = 0; i < kAcross; i++) {
      NUVEC_UNROLL for (int n = 0; n < 4; n++) {
        const uint* b = keys[n / 2][i].at + n % 2 * 2;
        mma(T(), dots[n / 2][n % 2], query[i], b[0], b[1]);
      }
    }
    NUVEC_UNROLL for (int i = 0; i < 4; i++)
      scores[i] = dots[i / 2][0][i % 2] + dots[i / 2][1][2 + i % 2];
  }

  // The values, transposed, are the left operand.
  void add(float (&scores)[4]) {
    const int lane = 4 * side + quarter;
    float top = fmax(fmax(scores[0], scores[1]), fmax(scores[2], scores[3]));
    top = fmax(top, shuffle(top, lane ^ 1));
    top = fmax(most, fmax(top, shuffle(top, lane ^ 2)));
    const float shrink = quick_exp(most - top),
                shrinks[2] = {shuffle(shrink, 8 * quarter), shuffle(shrink, 8 * quarter + 4)};
    most = top, total *= shrink;
    NUVEC_UNROLL for (int i = 0; i < 4; i++)
      total += scores[i] = quick_exp(scores[i] - most);
    const uint b0 = paired(T(), scores[0], scores[1]), b1 = paired(T(), scores[2], scores[3]);
    NUVEC_UNROLL for (int n = 0; n < 2 * kAcross; n++) {
      uint a[4];
      NUVEC_UNROLL for (int i = 0; i < 4; i++) {
        sums[n / 4][n % 4][i] *= shrinks[i % 2];
        a[i] = pick_bytes(values[i / 2 * 2][n / 4].at[n % 4],
                          values[i / 2 * 2 + 1][n / 4].at[n % 4], i % 2 ? 0x7632 : 0x5410);
      }
      mma(T(), sums[n / 4][n % 4], a, b0, b1);
    }
  }

  // Writes a row for each query: its sums, its largest score and its total weight.
  void leave(float* rows) {
    total += shuffle(total, (4 * side + quarter) ^ 1);
    total += shuffle(total, (4 * side + quarter) ^ 2);
    if (quarter == 0) rows[side * kStep + kWidth] = most, rows[side * kStep + kWidth + 1] = total;
    NUVEC_UNROLL for (int n = 0; n < 2 * kAcross; n++) {
      const int r = n % 2, chunk = n / 4, part = n / 2 % 2;
      Chunk<float, 4> four;
      NUVEC_UNROLL for (int i = 0; i < 4; i++)
        four.at[i] = sums[chunk][2 * part + i / 2][i % 2 * 2 + r];
      store<true>(rows + (2 * quarter + r) * kStep + 64 * chunk + 8 * side + 4 * part, 1, 4, four);
    }
  }
};

template <typename T, int kWidth, bool kMasked>
inline void tensor_decode(const T* q, const T* k, const T* v, const uchar* mask, const float* sinks,
                          T* out, Statistics* statistics, float* partials, const AttentionParams& p,
                          Bits128* scratch, Position at) {
  typedef TensorDecoder<T, kWidth> Team;
  constexpr int kStep = Team::kStep, kGroups = kThreads / kSimd;
  static_assert(kGroups == kDecoded, "each SIMD group stores a query's result");
  // Threadgroups that read the same keys are neighbours, for the cache's sake.
  const uint sets = divide_up(uint(p.group * p.queries), uint(kDecoded)), spans = p.spans,
             key_heads = uint(p.heads) / uint(p.group), first = at.group % sets * kDecoded,
             span = at.group / sets % spans, rest = at.group / sets / spans,
             key_head = rest % key_heads, batch = rest / key_heads;
  const int warp = at.member / kSimd, lane = at.member % kSimd;
  const int length = p.keys, begin = (warp * spans + span) * kDecodedKeys,
            stride = spans * kGroups * kDecodedKeys;
  const RowSpan<T> keys = {k + offset_of(p.k, batch, key_head, 0), int(p.k[2]), length,
                           int(p.width)},
                   values = {v + offset_of(p.v, batch, key_head, 0), int(p.v[2]), length,
                             int(p.value_width)};
  NUVEC_ROLLED for (int i = 0; i < (spans > 1 ? 1 : 2); i++)
    Team::request(keys, values, begin + i * stride, lane);
  Team team;
  team.side = lane / 4, team.quarter = lane % 4;
  const SharingQuery own(p, key_head, first + team.side), stored(p, key_head, first + warp);
  const int visible = p.causal ? own.position + int(p.keys - p.queries) + 1 : length;
  const long mask_row = offset_of(p.mask, batch, own.head, own.position);
  q += offset_of(p.q, batch, own.head, own.position);
  await_predecessor(at.beside);

  team.fetch_query(q, keys.width);
  team.most = sink_of(sinks, p, own.head, own.position);
  team.total = p.has_sinks && span + warp + team.quarter == 0 ? 1.0f : 0.0f;
  NUVEC_ROLLED for (int key = begin; key < length; key += stride) {
    float scores[4];
    team.fetch(keys, values, key);
    team.score(scores);
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      const int place = key + team.own(i), near = lesser(place, length - 1);
      float score = scores[i] * p.scale.value;
      if (kMasked) {
        score = p.masking == 1 ? MaskLine<T, 1>(mask, mask_row, p.mask[3]).applied(score, near)
                               : MaskLine<T, 2>(mask, mask_row, p.mask[3]).applied(score, near);
      }
      scores[i] = place >= length ? -infinity() : place >= visible ? masked() : score;
    }
    team.add(scores);
  }

  float* rows = reinterpret_cast<float*>(scratch);
  team.leave(rows + warp * kDecoded * kStep);
  barrier();
  if (!stored.exists) return;
  rows += warp * kStep;
  float most = masked(), total = 0.0f, shares[kGroups];
  NUVEC_UNROLL for (int i = 0; i < kGroups; i++)
    most = fmax(most, rows[i * kDecoded * kStep + kWidth]);
  NUVEC_UNROLL for (int i = 0; i < kGroups; i++) {
    shares[i] = quick_exp(rows[i * kDecoded * kStep + kWidth] - most);
    total = multiply_add(rows[i * kDecoded * kStep + kWidth + 1], shares[i], total);
  }
  const Attended<T> results = {out, statistics, partials};
  const long number = Attended<T>::number(p, batch, stored.head, stored.position);
  if (lane == 0) results.keep(p, number, span, most, total);
  out += offset_of(p.out, batch, stored.head, stored.position);
  const float factor = spans > 1 ? 1.0f : 1.0f / total;
  NUVEC_ROLLED for (int column = 2 * lane; column < values.width; column += 2 * kSimd) {
    Chunk<float, 2> two = {};
    NUVEC_UNROLL for (int i = 0; i < kGroups; i++) {
      const Chunk<float, 2> part = load<2, true>(rows + i * kDecoded * kStep + column, 1, 2);
      NUVEC_UNROLL for (int j = 0; j < 2; j++)
        two.at[j] = multiply_add(part.at[j], shares[i], two.at[j]);
    }
    two.at[0] *= factor, two.at[1] *= factor;
    if (spans > 1)
      store<true>(results.partial(p, number, span) + column, 1, 2, two);
    else
      store_rounded(out + column, two);
  }
}
