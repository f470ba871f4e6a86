// Attention with FlashAttention-style tiling: an online softmax over one block of scores at a time.

// A masked score. It is finite, so that a query without any key averages all and gives no NaN.
inline float masked() { return -3.0e38f; }

// One query: what it sees, and where its softmax starts.
template <typename T>
struct Query {
  device const uchar* mask;
  long visible;
  float most, total;

  Query(device const uchar* masks, device const float* sinks, constant AttentionParams& p,
        long batch, long head, long query) {
    const long place = batch * p.mask[0] + head * p.mask[1] + query * p.mask[2];
    mask = masks + place * long(p.masking == 2 ? sizeof(T) : 1);
    visible = p.causal ? query + p.keys - p.queries + 1 : p.keys;
    most = p.has_sinks ? larger(sinks[head], masked()) : masked();
    total = p.has_sinks ? 1.0f : 0.0f;
  }

  float score(float product, long key, constant AttentionParams& p) const {
    if (key >= p.keys) return -infinity();
    if (key >= visible || (p.masking == 1 && !mask[key * p.mask[3]])) return masked();
    if (p.masking != 2) return product * p.scale.value;
    return larger(
        product * p.scale.value + get(reinterpret_cast<device const T*>(mask) + key * p.mask[3]),
        masked());
  }
};

enum { kScores = kBlock * kRightStep, kAttentionScratch = kScores + kPanels + kBlock * 8 };

// Many queries. A threadgroup takes 64 of one head, and kSlabs × 64 columns of the values. Two
// neighbouring threads keep the softmax of a query.
template <typename T, int kSlabs, typename I>
inline void attention(device const T* q, device const T* k, device const T* v,
                      device const uchar* mask, device const float* sinks, device T* out,
                      constant AttentionParams& p, threadgroup float* scores, Position at) {
  threadgroup float* panels = scores + kScores;
  threadgroup float* factors = panels + kPanels;
  const uint blocks = uint(divide_up(p.queries, long(kBlock))),
             parts = uint(divide_up(p.value_width, long(kSlabs * kBlock)));
  // Under a causal mask the last queries have the most to do, so they start first.
  const long first = long(blocks - 1 - at.group % blocks) * kBlock,
             column = long(at.group / blocks % parts) * kSlabs * kBlock;
  const long head = at.group / blocks / parts % uint(p.heads),
             batch = at.group / blocks / parts / uint(p.heads);
  const uint row = at.member / 2, lane = at.member % kSimd;
  const Window<T, I> queries = {q + batch * p.q[0] + head * p.q[1] + first * p.q[2], I(p.q[2]),
                                I(p.queries - first), I(p.width)};
  const Window<T, I> values = {v + batch * p.v[0] + head / p.group * p.v[1] + column, I(p.v[2]),
                               I(p.keys), I(p.value_width - column)};
  k += batch * p.k[0] + head / p.group * p.k[1];
  Query<T> query(mask, sinks, p, batch, head, lesser(first + row, p.queries - 1));
  const long shift = p.keys - p.queries, end = p.causal && first + shift >= 0
                                                   ? lesser(long(p.keys), first + kBlock + shift)
                                                   : p.keys;

  Tile<float> sums[kSlabs];
  NUVEC_UNROLL for (int s = 0; s < kSlabs; s++)
    sums[s].clear();
  for (uint i = at.member; i < kBlock * 8; i += kBlockThreads) factors[i] = 0.0f;
  threadgroup float* mine = scores + row * kRightStep + at.member % 2 * kTile;
  for (long key = 0; key < end; key += kBlock) {
    const Window<T, I> keys = {k + key * p.k[2], I(p.k[2]), I(p.width), I(p.keys - key)};
    block_gemm<false, true>(queries, keys, panels, at)
        .store(scores + tile_row(at) * kRightStep + tile_column(at), kRightStep, lane);
    barrier();
    float most = query.most, total = 0.0f;
    NUVEC_ROLLED for (int j = 0; j < kTile; j++) {
      mine[j] = query.score(mine[j], key + at.member % 2 * kTile + j, p);
      most = larger(most, float(mine[j]));
    }
    most = larger(most, shuffle(most, lane ^ 1));
    // A NaN stays in the query's total, and out of the tiles, where it would reach other queries.
    NUVEC_ROLLED for (int j = 0; j < kTile; j++) {
      const float weight = precise::exp(mine[j] - most);
      total += weight;
      mine[j] = weight == weight ? weight : 0.0f;
    }
    const float shrink = precise::exp(query.most - most);
    query.total = multiply_add(query.total, shrink, total + shuffle(total, lane ^ 1));
    query.most = most;
    if (at.member % 2 == 0) factors[row * 8 + row % 8] = shrink == shrink ? shrink : 0.0f;
    barrier();
    NUVEC_UNROLL for (int s = 0; s < kSlabs; s++) {
      sums[s].scale_rows(factors + tile_row(at) * 8, lane);
      NUVEC_ROLLED for (int depth = 0; depth < kBlock; depth += kDepth) {
        barrier();
        stage<kDepth, kBlock, false>(panels, kRightStep, values, I(key + depth), I(s * kBlock), at);
        barrier();
        sums[s].add(scores + tile_row(at) * kRightStep + depth, kRightStep,
                    panels + tile_column(at), kRightStep, lane);
      }
    }
  }
  if (at.member % 2 == 0) factors[row] = query.total;
  out += ((batch * p.heads + head) * p.queries + first) * p.value_width + column;
  NUVEC_UNROLL for (int s = 0; s < kSlabs; s++) {
    collect(sums[s], scores, at);
    NUVEC_ROLLED for (I n = I(at.member); n < kBlock * kBlock; n += kBlockThreads) {
      const I i = n / kBlock, j = s * kBlock + n % kBlock;
      if (i < queries.rows && j < values.columns)
        put(out + i * I(p.value_width) + j, scores[n] / factors[i]);
    }
  }
}

struct DecodeParams {
  AttentionParams attention;
  long span, spans;  // the keys of one threadgroup, and how many threadgroups share a query
};

enum { kDecodeWidth = 256 };

// Few queries, of at most kDecodeWidth features, a multiple of kChunk. A threadgroup takes one
// query and a span of keys: a thread scores a key, and then sums a chunk of some values. With
// several spans each leaves (maximum, total, sums) in `partials`.
template <typename T, int kChunk, typename I>
inline void attention_decode(device const T* q, device const T* k, device const T* v,
                             device const uchar* mask, device const float* sinks, device T* out,
                             device float* partials, constant DecodeParams& params,
                             threadgroup float* scratch, Position at) {
  constant AttentionParams& p = params.attention;
  threadgroup float* features = scratch + kThreads / kSimd;
  threadgroup float* weights = features + kDecodeWidth;
  const uint place = at.group / uint(params.spans), span = at.group % uint(params.spans);
  const uint position = place % uint(p.queries), head = place / uint(p.queries) % uint(p.heads),
             batch = place / uint(p.queries * p.heads);
  const int width = int(p.width), chunks = int(p.value_width) / kChunk, levels = kThreads / chunks;
  const int column = int(at.member) % chunks * kChunk, level = int(at.member) / chunks;
  k += batch * p.k[0] + head / uint(p.group) * p.k[1];
  v += batch * p.v[0] + head / uint(p.group) * p.v[1];
  const I ahead = I(span * params.span) + I(at.member);
  for (int d = 0; d < lesser(width, int(p.value_width)) && ahead < I(p.keys);
       d += 128 / sizeof(T)) {
    prefetch(k + ahead * I(p.k[2]) + d);
    prefetch(v + ahead * I(p.v[2]) + d);
  }
  v += column;
  await_predecessor(at.beside);
  if (int(at.member) < width)
    features[at.member] = get(q + batch * p.q[0] + head * p.q[1] + position * p.q[2] + at.member);
  barrier();

  const Query<T> query(mask, sinks, p, batch, head, position);
  const I end = I(lesser(long(p.keys), (span + 1) * params.span));
  float most = query.most, total = span == 0 && at.member == 0 ? query.total : 0.0f,
        sums[kChunk] = {};
  for (I first = I(span * params.span); first < end; first += kThreads) {
    const I key = first + I(at.member);
    float product = 0.0f;
    const int depth = key < end ? width : 0;
    NUVEC_BY_FOURS for (int d = 0; d < depth; d += kChunk) {
      const Chunk<T, kChunk> part = load<kChunk, true>(k + key * I(p.k[2]) + d, 1, kChunk);
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
        product = multiply_add(widen(part.at[j]), features[d + j], product);
    }
    const float score = query.score(product, key, p), before = most;
    most = larger(most, across_team<Largest, kThreads>(score, scratch, at));
    const float shrink = precise::exp(before - most), weight = precise::exp(score - most);
    total = multiply_add(total, shrink, weight);
    weights[at.member] = weight;
    barrier();
    NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
      sums[j] *= shrink;
    const int count = level < levels ? int(lesser(I(kThreads), end - first)) : 0;
    NUVEC_BY_FOURS for (int i = level; i < count; i += levels) {
      const Chunk<T, kChunk> part = load<kChunk, true>(v + (first + i) * I(p.v[2]), 1, kChunk);
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
        sums[j] = multiply_add(widen(part.at[j]), weights[i], sums[j]);
    }
  }
  total = across_team<Sum, kThreads>(total, scratch, at);
  NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
    weights[at.member * kChunk + j] = sums[j];
  barrier();
  if (at.member >= p.value_width) return;
  float sum = 0.0f;
  NUVEC_BY_FOURS for (int i = 0; i < levels; i++) sum += weights[i * chunks * kChunk + at.member];
  if (params.spans == 1) return put(out + place * p.value_width + at.member, sum / total);
  partials += at.group * (p.value_width + 2);
  partials[2 + at.member] = sum;
  if (at.member == 0) {
    partials[0] = most;
    partials[1] = total;
  }
}

// Joins the spans of one query.
template <typename T>
inline void attention_join(device const float* partials, device T* out,
                           constant DecodeParams& params, Position at) {
  const long width = params.attention.value_width, step = width + 2;
  if (at.member >= width) return;
  partials += at.group * params.spans * step;
  float most = masked(), total = 0.0f, sum = 0.0f;
  for (long i = 0; i < params.spans; i++) most = larger(most, float(partials[i * step]));
  for (long i = 0; i < params.spans; i++) {
    const float shrink = precise::exp(partials[i * step] - most);
    total = multiply_add(partials[i * step + 1], shrink, total);
    sum = multiply_add(partials[i * step + 2 + at.member], shrink, sum);
  }
  put(out + at.group * width + at.member, sum / total);
}
