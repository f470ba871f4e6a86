// Attention for many queries in 16-bit floats. A vendor's tiles hold the operands and multiply.
//
// A lane has kRows queries, 8 apart, and shares each with three neighbours. Its score j of query r
// is [r / 2][j / 2][r % 2 * 2 + j % 2]. Exponents are to base 2.

// One of the blocks of kOwn queries of one head.
template <int kOwn>
struct QueryBlock {
  constant AttentionParams* p;
  uint head, batch;
  int first, shift, end;  // query i sees the keys up to i + shift, and none sees `end`

  QueryBlock(constant AttentionParams& params, uint number) : p(&params) {
    const uint blocks = uint(divide_up(int(p->queries), int(kOwn)));
    const int keys = int(p->keys);
    // Under a causal mask the last queries have the most to do, so they start first.
    first = int(blocks - 1 - number % blocks) * kOwn;
    head = number / blocks % uint(p->heads), batch = number / blocks / uint(p->heads);
    shift = p->causal ? keys - int(p->queries) : keys;
    end = first + shift >= 0 ? lesser(keys, first + kOwn + shift) : keys;
  }

  template <typename T>
  RowSpan<T> queries(device const T* q) const {
    return RowSpan<T>{q + batch * p->q[0] + head * p->q[1] + first * p->q[2], int(p->q[2]),
                      int(p->queries) - first, int(p->width)};
  }
  template <typename T>
  RowSpan<T> keys(device const T* k, int key) const {
    return RowSpan<T>{k + batch * p->k[0] + head / uint(p->group) * p->k[1] + key * p->k[2],
                      int(p->k[2]), int(p->keys) - key, int(p->width)};
  }
  template <typename T>
  RowSpan<T> values(device const T* v, int key) const {
    return RowSpan<T>{v + batch * p->v[0] + head / uint(p->group) * p->v[1] + key * p->v[2],
                      int(p->v[2]), int(p->keys) - key, int(p->value_width)};
  }
};

// The running softmax of a lane's queries, over kKeys keys at a time.
template <typename T, int kOwn, int kRows, int kKeys, bool kMasked>
struct RunningSoftmax {
  typedef float Scores[(kRows + 1) / 2][kKeys / 8][4];
  QueryBlock<kOwn> block;
  constant AttentionParams* p;
  device const uchar* mask;
  int lane, query, column;
  float most[kRows], total[kRows];

  static float log2_e() { return 1.44269504f; }

  RunningSoftmax(QueryBlock<kOwn> place, device const uchar* masks, device const float* sinks,
                 uint member)
      : block(place), p(place.p), mask(masks), lane(int(member % kSimd)) {
    query = block.first + int(member / kSimd) * 8 * kRows + lane / 4;
    column = lane % 4 * 2;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      most[r] = p->has_sinks ? larger(sinks[block.head] * log2_e(), masked()) : masked();
      total[r] = p->has_sinks && column == 0 ? 1.0f : 0.0f;
    }
  }

  // Scales the scores, and replaces those of keys that are not seen.
  void hide(thread Scores& scores, int key, float scale) const {
    const int present = int(p->keys) - key - column;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const int row = query + 8 * r, seen = row + block.shift - key - column;
      const long place = block.batch * p->mask[0] + block.head * p->mask[1] +
                         lesser(row, int(p->queries) - 1) * p->mask[2] +
                         (key + column) * p->mask[3];
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        const int ahead = j / 2 * 8 + j % 2;
        float score = scores[r / 2][j / 2][r % 2 * 2 + j % 2] * scale;
        if (kMasked && ahead < present) {
          const long i = place + ahead * p->mask[3];
          if (p->masking == 1)
            score = mask[i] ? score : masked();
          else
            score = larger(score + log2_e() * get(reinterpret_cast<device const T*>(mask) + i),
                           masked());
        }
        scores[r / 2][j / 2][r % 2 * 2 + j % 2] = ahead >= present ? -infinity()
                                                  : ahead > seen   ? masked()
                                                                   : score;
      }
    }
  }

  // Turns the scores into weights. `shrink` is what the sums so far must be scaled by.
  void weigh(thread Scores& scores, int key, thread float (&shrink)[kRows]) {
    const int next = key + kKeys;
    // Where every key is seen, the scale waits for the subtraction that it can share.
    float factor = p->scale.value * log2_e();
    if (kMasked || next > int(p->keys) || next - 1 > query - lane / 4 + block.shift ||
        !(factor > 0.0f)) {
      hide(scores, key, factor);
      factor = 1.0f;
    }
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const int t = r / 2, h = r % 2 * 2;
      float top = -infinity();
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++)
        top = fmax(top, scores[t][j / 2][h + j % 2]);
      top = fmax(top, shuffle(top, lane ^ 1));
      top = fmax(most[r], factor * fmax(top, shuffle(top, lane ^ 2)));
      shrink[r] = quick_exp2(most[r] - top);
      most[r] = top;
      total[r] *= shrink[r];
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        thread float& score = scores[t][j / 2][h + j % 2];
        total[r] += score = quick_exp2(multiply_add(score, factor, -top));
      }
    }
  }

  // After the first keys, a maximum seldom changes.
  static bool shrinks(thread const float (&shrink)[kRows]) {
    bool changed = false;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++)
      changed |= shrink[r] != 1.0f;
    return ballot(changed) != 0;
  }

  template <typename Sums>
  void store(thread Sums& sums, device T* out) const {
    const int width = int(p->value_width);
    out += ((block.batch * p->heads + block.head) * p->queries + query) * width + column;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      float all = total[r] + shuffle(total[r], lane ^ 1);
      all = 1.0f / (all + shuffle(all, lane ^ 2));
      NUVEC_UNROLL for (int d = 0; d < Sums::kChunks; d++) {
        const uint pair = sums.pair(T(), r, d, all);
        if (query + 8 * r < int(p->queries) && 8 * d < width)
          *reinterpret_cast<device uint*>(out + 8 * (r * width + d)) = pair;
      }
    }
  }
};

template <typename T, typename Tiles, bool kMasked, typename Scratch>
inline void attention_16bit(device const T* q, device const T* k, device const T* v,
                            device const uchar* mask, device const float* sinks, device T* out,
                            constant AttentionParams& p, threadgroup Scratch* scratch,
                            Position at) {
  typedef RunningSoftmax<T, Tiles::kOwn, Tiles::kRows, Tiles::kKeys, kMasked> Softmax;
  const QueryBlock<Tiles::kOwn> block(p, at.group);
  Softmax softmax(block, mask, sinks, at.member);
  Tiles tiles(scratch, block.queries(q), at);
  tiles.stage_keys(block.keys(k, 0));
  // A SIMD group without any query only helps to copy.
  const bool busy = softmax.query - softmax.lane / 4 < int(p.queries);
  for (int key = 0; key < block.end; key += Tiles::kKeys) {
    typename Softmax::Scores scores;
    float shrink[Tiles::kRows];
    tiles.arrive();
    tiles.stage_values(block.values(v, key));
    if (busy) tiles.score(scores);
    tiles.arrive();
    if (key + Tiles::kKeys < block.end) tiles.stage_keys(block.keys(k, key + Tiles::kKeys));
    if (!busy) continue;
    softmax.weigh(scores, key, shrink);
    if (Softmax::shrinks(shrink)) tiles.scale(shrink);
    tiles.add(scores);
  }
  if (busy) softmax.store(tiles, out);
}
