// Attention for many queries in 16-bit floats, on NVIDIA's tensor cores. Scores stay in registers.
//
// Four neighbouring lanes share two queries of a tile. Exponents are to base 2.

// A threadgroup's queries of one head, with their running softmax over kKeys keys at a time.
template <typename T, typename Rows, int kKeys, bool kMasked>
struct QueryBlock {
  enum { kTiles = Rows::kTiles, kChunks = Rows::kChunks };
  static constexpr float kLog2e = 1.44269504f;
  const AttentionParams& p;
  const Position at;
  const T *k, *v;
  const uchar* mask;
  uint head, batch;
  int first, query, column, shift, end;
  float sums[kTiles][kChunks][4] = {}, most[2 * kTiles], total[2 * kTiles];

  QueryBlock(const T* keys, const T* values, const uchar* masks, const float* sinks,
             const AttentionParams& params, Position position)
      : p(params), at(position), mask(masks) {
    const int blocks = divide_up(int(p.queries), int(Rows::kOwn)), length = int(p.keys);
    // Under a causal mask the last queries have the most to do, so they start first.
    first = (blocks - 1 - int(at.group % blocks)) * Rows::kOwn;
    head = at.group / blocks % uint(p.heads), batch = at.group / blocks / uint(p.heads);
    query = first + at.member / kSimd * 16 * kTiles + at.member % kSimd / 4;
    column = at.member % 4 * 2;
    // Query i sees the keys up to i + shift.
    shift = p.causal ? length - int(p.queries) : length;
    end = first + shift >= 0 ? lesser(length, first + Rows::kOwn + shift) : length;
    k = keys + batch * p.k[0] + head / uint(p.group) * p.k[1];
    v = values + batch * p.v[0] + head / uint(p.group) * p.v[1];
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      most[r] = p.has_sinks ? larger(sinks[head] * kLog2e, masked()) : masked();
      total[r] = p.has_sinks && column == 0 ? 1.0f : 0.0f;
    }
  }

  void stage_queries(Bits128* target, const T* q) const {
    stage_rows<Rows, Rows::kOwn>(target, q + batch * p.q[0] + head * p.q[1] + first * p.q[2],
                                 int(p.q[2]), int(p.queries) - first, int(p.width), at);
  }
  void stage_keys(Bits128* target, int key) const {
    if (key < end)
      stage_rows<Rows, kKeys>(target, k + key * p.k[2], int(p.k[2]), int(p.keys) - key,
                              int(p.width), at);
  }
  void stage_values(Bits128* target, int key) const {
    stage_rows<Rows, kKeys>(target, v + key * p.v[2], int(p.v[2]), int(p.keys) - key,
                            int(p.value_width), at);
  }

  // Scales the scores, and replaces those of keys that are not seen.
  void hide(float (&scores)[kTiles][kKeys / 8][4], int key, float scale) const {
    const int keys = int(p.keys);
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      const int row = query + 8 * r;
      const long place = batch * p.mask[0] + head * p.mask[1] +
                         lesser(row, int(p.queries) - 1) * p.mask[2] + (key + column) * p.mask[3];
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        const int ahead = j / 2 * 8 + j % 2, position = key + column + ahead;
        float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
        score *= scale;
        if (kMasked && position < keys) {
          const long i = place + ahead * p.mask[3];
          if (p.masking == 1)
            score = mask[i] ? score : masked();
          else
            score = larger(score + kLog2e * get(reinterpret_cast<const T*>(mask) + i), masked());
        }
        score = position >= keys ? -infinity() : position > row + shift ? masked() : score;
      }
    }
  }

  // Turns the scores into weights. `shrink` is what the sums so far must be scaled by.
  void weigh(float (&scores)[kTiles][kKeys / 8][4], int key, float (&shrink)[2 * kTiles]) {
    const int lane = at.member % kSimd, next = key + kKeys;
    // Where every key is seen, the scale waits for the subtraction that it can share.
    float factor = p.scale.value * kLog2e;
    if (kMasked || next > int(p.keys) || next - 1 > query - lane / 4 + shift || !(factor > 0.0f)) {
      hide(scores, key, factor);
      factor = 1.0f;
    }
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      const int t = r / 2, h = r % 2 * 2;
      float top = -infinity();
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++)
        top = ::fmaxf(top, scores[t][j / 2][h + j % 2]);
      top = ::fmaxf(top, shuffle(top, lane ^ 1));
      top = ::fmaxf(most[r], factor * ::fmaxf(top, shuffle(top, lane ^ 2)));
      shrink[r] = quick_exp2(most[r] - top);
      most[r] = top;
      total[r] *= shrink[r];
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        float& score = scores[t][j / 2][h + j % 2];
        total[r] += score = quick_exp2(multiply_add(score, factor, -top));
      }
    }
  }

  void rescale(const float (&shrink)[2 * kTiles]) {
    // After the first keys, a maximum seldom changes.
    bool changed = false;
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++)
      changed |= shrink[r] != 1.0f;
    if (!ballot(changed)) return;
    NUVEC_UNROLL for (int i = 0; i < kTiles * kChunks * 4; i++)
      sums[i / 4 / kChunks][i / 4 % kChunks][i % 4] *= shrink[i / 4 / kChunks * 2 + i % 4 / 2];
  }

  void store(T* out) const {
    const int lane = at.member % kSimd, width = int(p.value_width);
    out += ((batch * p.heads + head) * p.queries + query) * width + column;
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      float all = total[r] + shuffle(total[r], lane ^ 1);
      all = 1.0f / (all + shuffle(all, lane ^ 2));
      NUVEC_UNROLL for (int d = 0; d < kChunks; d++) {
        const float (&part)[4] = sums[r / 2][d];
        if (query + 8 * r < int(p.queries) && 8 * d < width)
          *reinterpret_cast<uint*>(out + 8 * (r * width + d)) =
              paired(T(), part[r % 2 * 2] * all, part[r % 2 * 2 + 1] * all);
      }
    }
  }
};

template <typename T, int kWidth, int kTiles, bool kMasked>
inline void tensor_attention(const T* q, const T* k, const T* v, const uchar* mask,
                             const float* sinks, T* out, const AttentionParams& p, Bits128* held_q,
                             Position at) {
  constexpr int kKeys = 64;
  typedef WarpRows<T, kWidth, kTiles> Rows;
  QueryBlock<T, Rows, kKeys, kMasked> block(k, v, mask, sinks, p, at);
  Bits128 *const held_k = held_q + Rows::kOwn * Rows::kStep, *const held_v =
                                                                 held_k + kKeys * Rows::kStep;
  block.stage_queries(held_q, q);
  block.stage_keys(held_k, 0);
  for (int key = 0; key < block.end; key += kKeys) {
    float scores[kTiles][kKeys / 8][4], shrink[2 * kTiles];
    Rows::arrive();
    block.stage_values(held_v, key);
    Rows::dots(scores, held_q, held_k, at);
    Rows::arrive();
    block.stage_keys(held_k, key + kKeys);
    block.weigh(scores, key, shrink);
    block.rescale(shrink);
    Rows::add(block.sums, scores, held_v, at);
  }
  block.store(out);
}
