// The gradient of attention, which computes the scores again block by block, without atomics.
//
// A threadgroup takes 64 rows and kSlabs × 64 columns of one gradient, and walks the rows of the
// other kind. That of the queries comes first, and leaves three statistics of each: its largest
// score, the inverse of its total weight, and its result times its cotangent.

enum { kByQueries, kByKeys, kByValues };

// Up to 64 positions of one head, from `first` on.
template <typename T>
inline Window<T, int> positions(device const T* x, constant long* strides, long batch, long head,
                                long first, long length, long width) {
  return Window<T, int>{x + batch * strides[0] + head * strides[1] + first * strides[2],
                        int(strides[2]), int(lesser(length - first, long(kBlock))), int(width)};
}

// scores = own @ others.T
template <typename T>
inline void store_dots(threadgroup float* scores, Window<T, int> own, Window<T, int> others,
                       Position at) {
  const Window<T, int> columns = {others.first, others.step, others.columns, others.rows};
  block_gemm<false, true>(own, columns, scores + kScores, at)
      .store(scores + tile_row(at) * kRightStep + tile_column(at), kRightStep, at.member % kSimd);
  barrier();
}

// `out` is laid out as [batch, length, heads, width], and `by_sinks` as [batch, queries, heads].
template <typename T, int kSlabs, int kTarget>
inline void tiled_attention_gradient(device const T* q, device const T* k, device const T* v,
                                     device const uchar* mask, device const float* sinks,
                                     device const T* g, device const T* result,
                                     device float* statistics, device T* out,
                                     device float* by_sinks, constant GradientParams& params,
                                     threadgroup float* scores, Position at) {
  constant AttentionParams& p = params.attention;
  constant long* g_strides = params.g;
  threadgroup float* panels = scores + kScores;
  threadgroup float* factors = panels + kPanels;
  threadgroup float* votes = factors + kBlock * 8;
  const bool of_queries = kTarget == kByQueries, of_values = kTarget == kByValues;
  const long length = of_queries ? p.queries : p.keys, width = of_values ? p.value_width : p.width,
             heads = of_queries ? p.heads : p.heads / p.group;
  const uint blocks = uint(divide_up(length, long(kBlock))),
             parts = uint(divide_up(width, long(kSlabs * kBlock)));
  // Under a causal mask the blocks with the most to do start first.
  const long first = long(of_queries ? blocks - 1 - at.group % blocks : at.group % blocks) * kBlock,
             column = long(at.group / blocks % parts) * kSlabs * kBlock;
  const long own_head = at.group / blocks / parts % uint(heads),
             batch = at.group / blocks / parts / uint(heads);
  const long key_head = of_queries ? own_head / p.group : own_head, shift = p.keys - p.queries;
  const uint row = at.member / 2, lane = at.member % kSimd, side = at.member % 2 * kTile;
  const long own = lesser(first + row, length - 1);
  // A query that sees no key averages them all.
  const long begin = !of_queries && p.causal && shift >= 0 && first > shift ? first - shift : 0;
  const long end = !of_queries                      ? p.queries
                   : p.causal && first + shift >= 0 ? lesser(long(p.keys), first + kBlock + shift)
                                                    : p.keys;

  Query<T> query(mask, sinks, p, batch, of_queries ? own_head : 0, of_queries ? own : 0);
  const float sink = query.most;
  float mean = 0.0f, spoiled = 0.0f;
  if (of_queries) {
    constant long* strides = params.result;
    device const T* a = g + batch * g_strides[0] + own_head * g_strides[1] + own * g_strides[2];
    device const T* b = result + batch * strides[0] + own_head * strides[1] + own * strides[2];
    for (int d = int(at.member % 2); d < int(p.value_width); d += 2)
      mean = multiply_add(get(a + d), get(b + d), mean);
    mean += shuffle(mean, lane ^ 1);
  }
  Tile<float> sums[kSlabs];
  NUVEC_UNROLL for (int s = 0; s < kSlabs; s++)
    sums[s].clear();
  for (uint i = at.member; i < kBlock * 8; i += kBlockThreads) factors[i] = 0.0f;
  threadgroup float* mine = scores + row * kRightStep + side;

  const long trips = divide_up(end - begin, long(kBlock));
  NUVEC_ROLLED for (long trip = 0; trip < trips * (of_queries ? 1 : p.group); trip++) {
    const long head = of_queries ? own_head : key_head * p.group + trip / trips,
               from = begin + trip % trips * kBlock;
    const long first_query = of_queries ? first : from, first_key = of_queries ? from : first;
    const Window<T, int>
        queries = positions(q, p.q, batch, head, first_query, p.queries, p.width),
        keys = positions(k, p.k, batch, key_head, first_key, p.keys, p.width),
        slopes = positions(g, g_strides, batch, head, first_query, p.queries, p.value_width),
        values = positions(v, p.v, batch, key_head, first_key, p.keys, p.value_width);
    // By the keys, `factors` holds the statistics of the queries that are walked.
    barrier();
    for (long i = at.member; !of_queries && i < 3 * queries.rows; i += kBlockThreads)
      factors[i] = statistics[3 * ((batch * p.heads + head) * p.queries + from) + i];
    store_dots(scores, of_queries ? queries : keys, of_queries ? keys : queries, at);

    float most = query.most, total = 0.0f, weights[kTile];
    if (!of_queries) query = Query<T>(mask, sinks, p, batch, head, from + side);
    NUVEC_ROLLED for (int j = 0; j < kTile; j++) {
      if (of_queries) {
        mine[j] = query.score(mine[j], from + side + j, p);
        most = larger(most, float(mine[j]));
      } else {
        mine[j] = int(side) + j < queries.rows ? query.score(mine[j], own, p) : -infinity();
        query.mask += p.mask[2] * long(p.masking == 2 ? sizeof(T) : 1);
        query.visible += p.causal;
      }
    }
    if (of_queries) most = larger(most, shuffle(most, lane ^ 1));
    float live = 0.0f;
    NUVEC_UNROLL for (int j = 0; j < kTile; j++) {
      threadgroup const float* known = factors + 3 * (side + j);
      const float score = mine[j];
      float weight = precise::exp(score - (of_queries ? most : known[0]));
      total += weight;
      if (!of_queries) weight = int(side) + j < queries.rows ? weight * known[1] : 0.0f;
      // A score that the mask has replaced is a constant.
      mine[j] = weights[j] = score == masked() && !of_values ? 0.0f : weight;
      live = weights[j] != 0.0f ? 1.0f : live;
    }
    if (of_queries) {
      const float shrink = precise::exp(query.most - most);
      query.total = multiply_add(query.total, shrink, total + shuffle(total, lane ^ 1));
      query.most = most;
      if (side == 0) factors[row * 8 + row % 8] = shrink == shrink ? shrink : 0.0f;
    }
    // A block without a weight has not changed any maximum either.
    if (across_team<Sum, kBlockThreads>(live, votes, at) == 0.0f) continue;

    if (!of_values) {
      store_dots(scores, of_queries ? slopes : values, of_queries ? values : slopes, at);
      NUVEC_UNROLL for (int j = 0; j < kTile; j++) {
        const float center = of_queries ? mean : factors[3 * (side + j) + 2];
        const float moved = weights[j] == 0.0f ? 0.0f : weights[j] * (mine[j] - center);
        // A query's NaN stays out of the tiles, where scaling would take it to other queries.
        spoiled += of_queries ? moved * 0.0f : 0.0f;
        mine[j] = spoiled == 0.0f ? moved : 0.0f;
      }
    }
    const Window<T, int> walked = of_queries ? keys : of_values ? slopes : queries;
    NUVEC_UNROLL for (int s = 0; s < kSlabs; s++) {
      if (of_queries) sums[s].scale_rows(factors + tile_row(at) * 8, lane);
      NUVEC_ROLLED for (int depth = 0; depth < kBlock; depth += kDepth) {
        barrier();
        stage<kDepth, kBlock, false>(panels, kRightStep, walked, depth, int(column) + s * kBlock,
                                     at);
        barrier();
        sums[s].add(scores + tile_row(at) * kRightStep + depth, kRightStep,
                    panels + tile_column(at), kRightStep, lane);
      }
    }
  }

  spoiled += shuffle(spoiled, lane ^ 1);
  const float inverse = of_queries ? 1.0f / query.total : 1.0f;
  barrier();
  if (side == 0) factors[row] = (of_values ? 1.0f : p.scale.value) * inverse + spoiled;
  if (of_queries && side == 0 && column == 0 && first + row < length) {
    device float* known = statistics + 3 * ((batch * heads + own_head) * length + own);
    known[0] = query.most, known[1] = inverse, known[2] = mean;
    if (p.has_sinks)
      by_sinks[(batch * length + own) * heads + own_head] =
          -mean * precise::exp(sink - query.most) * inverse;
  }
  out += ((batch * length + first) * heads + own_head) * width + column;
  NUVEC_UNROLL for (int s = 0; s < kSlabs; s++) {
    collect(sums[s], scores, at);
    NUVEC_ROLLED for (uint n = at.member; n < kBlock * kBlock; n += kBlockThreads) {
      const long i = n / kBlock, j = s * kBlock + n % kBlock;
      if (first + i < length && column + j < width)
        put(out + i * heads * width + j, scores[n] * factors[i]);
    }
  }
}
