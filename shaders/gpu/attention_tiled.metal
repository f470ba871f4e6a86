// Attention for many queries, with FlashAttention-style tiling. `Tiles` hold operands and multiply.
//
// A lane has kRows queries, 8 apart, and shares each with three neighbours. Its score j of query r
// is [r / 2][j / 2][r % 2 * 2 + j % 2], of the key j / 2 * 8 + j % 2 from its own column on. Sums
// lie alike.

template <typename T>
inline RowSpan<T> rows_of(device const T* x, constant long* strides, uint batch, uint head,
                          int first, long length, long width) {
  return RowSpan<T>{x + offset_of(strides, batch, head, first), int(strides[2]),
                    int(length) - first, int(width)};
}

template <int kTiles, int kWidth>
struct LaneSums {
  float at[kTiles][kWidth / 8][4];

  void clear() {
    NUVEC_UNROLL for (int i = 0; i < kTiles * kWidth / 2; i++)
      at[i / (kWidth / 2)][i / 4 % (kWidth / 8)][i % 4] = 0.0f;
  }
  void scale(thread const float (&shrink)[2 * kTiles]) {
    NUVEC_UNROLL for (int i = 0; i < kTiles * kWidth / 2; i++)
      at[i / (kWidth / 2)][i / 4 % (kWidth / 8)][i % 4] *= shrink[i / (kWidth / 2) * 2 + i % 4 / 2];
  }
  // The lane's two of row r, among the 8 columns from 8 * d on.
  Chunk<float, 2> pair(int r, int d) const {
    return Chunk<float, 2>{{at[r / 2][d][r % 2 * 2], at[r / 2][d][r % 2 * 2 + 1]}};
  }
};

// Scales row r of a SIMD group's sums, and stores `width` of them. kAligned rows are multiples
// of 8.
template <int kWidth, bool kAligned, typename Sums, typename T>
inline void store_row(thread const Sums& sums, int r, float factor, device T* out, int width,
                      int lane) {
  // In 16 bits four neighbours trade their pairs, so that each stores a whole chunk.
  const bool trades = kAligned && sizeof(T) == 2 && kWidth % 32 == 0;
  Bits128 words;
  NUVEC_UNROLL for (int d = 0; d < kWidth / 8; d++) {
    Chunk<float, 2> two = sums.pair(r, d);
    two.at[0] *= factor, two.at[1] *= factor;
    const Chunk<T, 2> pair = rounded(T(), two);
    const int column = trades ? 8 * (d - 3 + lane % 4) : 8 * d + lane % 4 * 2;
    if (!trades && column < width)
      store<kAligned>(out + column, 1, kAligned ? 2 : width - column, pair);
    words.at[d % 4] = uint(Bits<T>::of(pair.at[0]) | Bits<T>::of(pair.at[1]) << 16);
    if (!trades || d % 4 < 3) continue;
    NUVEC_UNROLL for (int step = 0; step < 4; step++) {
      const int gap = 1 + step / 2, i = step % 2 * (3 - gap);
      const uint traded = shuffle(lane & gap ? words.at[i] : words.at[i + gap], lane ^ gap);
      words.at[i] = lane & gap ? traded : words.at[i];
      words.at[i + gap] = lane & gap ? words.at[i + gap] : traded;
    }
    if (column < width) write(reinterpret_cast<device Bits128*>(out + column), words);
  }
}

// kOwn queries of one head, and a span of keys, which they take kKeys at a time.
template <int kOwn, int kKeys, bool kMasked>
struct QueryBlock {
  constant AttentionParams* p;
  device const uchar* summary;
  uint span, head, batch;
  int first, shift, end;  // query i sees the keys up to i + shift, and none sees `end`

  QueryBlock(constant AttentionParams& params, device const uchar* of_mask, uint number,
             uint spans = 1)
      : p(&params), summary(of_mask) {
    const uint blocks = uint(divide_up(int(p->queries), int(kOwn))), rest = number / blocks / spans;
    const int keys = int(p->keys);
    // Under a causal mask the last queries have the most to do, so they start first.
    first = int(blocks - 1 - number % blocks) * kOwn;
    span = number / blocks % spans, head = rest % uint(p->heads), batch = rest / uint(p->heads);
    shift = p->causal ? keys - int(p->queries) : keys;
    end = first + shift >= 0 ? lesser(keys, first + kOwn + shift) : keys;
    if (spans > 1) end = lesser(end, int((span + 1) * p->span));
  }

  uint kind(int key) const {
    return kMasked ? summary_of<kOwn, kKeys>(summary, *p, batch, head, first, key) : uint(kLive);
  }
  // The first keys from these on that the mask does not hide.
  int live(int key) const {
    while (kMasked && key < end && !(kind(key) & kLive)) key += kKeys;
    return key;
  }
  int begin() const { return live(int(span * p->span)); }

  template <typename T>
  RowSpan<T> queries(device const T* q) const {
    return rows_of(q, p->q, batch, head, first, p->queries, p->width);
  }
  template <typename T>
  RowSpan<T> keys(device const T* k, int key) const {
    return rows_of(k, p->k, batch, head / uint(p->group), key, p->keys, p->width);
  }
  template <typename T>
  RowSpan<T> values(device const T* v, int key, int column = 0) const {
    return rows_of(v + column, p->v, batch, head / uint(p->group), key, p->keys,
                   p->value_width - column);
  }
};

// The running softmax of a lane's queries.
template <typename T, int kOwn, int kRows, int kKeys, bool kMasked>
struct RunningSoftmax {
  typedef float Scores[(kRows + 1) / 2][kKeys / 8][4];
  typedef QueryBlock<kOwn, kKeys, kMasked> Queries;
  Queries block;
  constant AttentionParams* p;
  device const uchar* mask;
  int lane, query, column;
  float most[kRows], total[kRows];

  RunningSoftmax(Queries place, device const uchar* masks, device const float* sinks, uint member)
      : block(place), p(place.p), mask(masks), lane(int(member % kSimd)) {
    query = block.first + int(member / kSimd) * 8 * kRows + lane / 4;
    column = lane % 4 * 2;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      most[r] = sink_of(sinks, *p, block.head, nearest(r));
      total[r] = p->has_sinks && column == 0 && block.span == 0 ? 1.0f : 0.0f;
    }
  }

  int nearest(int r) const { return lesser(query + 8 * r, int(p->queries) - 1); }

  // Scales the scores, and replaces those of keys that are not seen. kMasking is as in the params.
  template <int kMasking>
  void hide(thread Scores& scores, int key) const {
    const int present = int(p->keys) - key - column;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const int seen = query + 8 * r + block.shift - key - column;
      const long place =
          offset_of(p->mask, block.batch, block.head, nearest(r)) + (key + column) * p->mask[3];
      const MaskLine<T, kMasking> line(mask, place, p->mask[3]);
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        const int ahead = j / 2 * 8 + j % 2;
        float score = scores[r / 2][j / 2][r % 2 * 2 + j % 2] * p->scale.value;
        score = kMasking       ? line.applied(score, lesser(ahead, present - 1))
                : ahead > seen ? masked()
                               : score;
        scores[r / 2][j / 2][r % 2 * 2 + j % 2] = ahead < present ? score : -infinity();
      }
    }
  }

  // Turns the scores into weights. `shrink` is what the sums so far must be scaled by.
  void weigh(thread Scores& scores, int key, thread float (&shrink)[kRows]) {
    const int next = key + kKeys;
    // Where every key is seen, the scale waits for the subtraction that it can share.
    float scale = 1.0f;
    if (block.kind(key) & kAltered)
      p->masking == 1 ? hide<1>(scores, key) : hide<2>(scores, key);
    else if (next > int(p->keys) || next - 1 > query - lane / 4 + block.shift ||
             !(p->scale.value > 0.0f))
      hide<0>(scores, key);
    else
      scale = p->scale.value;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      float top = -infinity();
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++)
        top = fmax(top, scores[r / 2][j / 2][r % 2 * 2 + j % 2]);
      top = fmax(top, shuffle(top, lane ^ 1));
      top = fmax(most[r], scale * fmax(top, shuffle(top, lane ^ 2)));
      shrink[r] = quick_exp(most[r] - top);
      most[r] = top;
    }
    bool large = false;
    NUVEC_UNROLL for (int r = 0; r < kRows; r++)
      large |= is_large(most[r]);
    if (large) {
      NUVEC_UNROLL for (int i = 0; i < kRows * kKeys / 4; i++) {
        const int r = i % kRows, j = i / kRows;
        thread float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
        score = score * scale - most[r];
      }
      scale = 1.0f;
    }
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const float offset = large ? 0.0f : -most[r] * log2_e();
      total[r] *= shrink[r];
      NUVEC_UNROLL for (int j = 0; j < kKeys / 4; j++) {
        thread float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
        total[r] += score = quick_exp2(multiply_add(score, scale * log2_e(), offset));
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

  // The sums are those of kSlab columns from `first` on.
  template <int kSlab, bool kAligned, bool kSplits, typename Sums>
  void store(thread const Sums& sums, Attended<T> to, int first) const {
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      float all = total[r] + shuffle(total[r], lane ^ 1);
      all += shuffle(all, lane ^ 2);
      const int own = query + 8 * r, width = own < p->queries ? int(p->value_width) - first : 0;
      const long number = Attended<T>::number(*p, block.batch, block.head, own);
      if (own < p->queries && first + column == 0) to.keep(*p, number, block.span, most[r], all);
      if (kSplits && p->spans > 1)
        store_row<kSlab, kAligned>(sums, r, 1.0f, to.partial(*p, number, block.span) + first, width,
                                   lane);
      else
        store_row<kSlab, kAligned>(sums, r, 1.0f / all,
                                   to.out + offset_of(p->out, block.batch, block.head, own) + first,
                                   width, lane);
    }
  }
};

// A threadgroup gives kSlab columns of the result.
template <typename T, typename Tiles, bool kMasked, typename Scratch>
inline void tiled_attention(device const T* q, device const T* k, device const T* v,
                            device const uchar* mask, device const float* sinks,
                            device const uchar* summary, device T* out,
                            device Statistics* statistics, device float* partials,
                            constant AttentionParams& p, threadgroup Scratch* scratch,
                            Position at) {
  typedef RunningSoftmax<T, Tiles::kOwn, Tiles::kRows, Tiles::kKeys, kMasked> Softmax;
  const uint slabs = larger(divide_up(uint(p.value_width), uint(Tiles::kSlab)), 1u);
  const int column = int(at.group % slabs) * Tiles::kSlab;
  const typename Softmax::Queries block(p, summary, at.group / slabs, uint(p.spans));
  Softmax softmax(block, mask, sinks, at.member);
  Tiles tiles(scratch, block.queries(q), at);
  int key = block.begin();
  if (key < block.end) tiles.stage_keys(block.keys(k, key));
  // A SIMD group without any query only helps to copy.
  const bool busy = Tiles::kTogether || softmax.query - softmax.lane / 4 < int(p.queries);
  for (int next; key < block.end; key = next) {
    typename Softmax::Scores scores;
    float shrink[Tiles::kRows];
    next = block.live(key + Tiles::kKeys);
    tiles.arrive();
    tiles.stage_values(block.values(v, key, column));
    if (busy) tiles.score(scores);
    tiles.arrive();
    if (next < block.end) tiles.stage_keys(block.keys(k, next));
    if (!busy) continue;
    softmax.weigh(scores, key, shrink);
    if (Softmax::shrinks(shrink)) tiles.scale(shrink);
    tiles.add(scores);
  }
  if (busy) {
    softmax.template store<Tiles::kSlab, Tiles::kAligned, true>(
        tiles, Attended<T>{out, statistics, partials}, column);
  }
}
