// The gradient of attention in 16-bit floats, on NVIDIA's tensor cores, without atomics.
//
// A threadgroup holds its own rows and walks the others, kWalked at a time. First the queries are
// the own rows: that gives their gradient, and each one's `Statistics`. Then, kByKeys, the keys
// are.

// The logarithm to base 2 of a query's total weight, and its result times its cotangent.
// Beside a mask's large numbers the total would be lost, so then it is only the largest score.
struct alignas(8) Statistics {
  float log_total, mean;
};

// `out` is the gradient of the queries or, kByKeys, of the keys, and `by_values` then the values'.
// Each is laid out as [batch, length, heads, width], and `by_sinks` as [batch, queries, heads].
// kMasked, `inverses` has one over each query's total.
template <typename T, typename Rows, int kWalked, bool kByKeys, bool kMasked>
inline void attention_gradient(const T* q, const T* k, const T* v, const uchar* mask,
                               const float* sinks, const T* g, const T* result,
                               Statistics* statistics, float* inverses, T* out, T* by_values,
                               float* by_sinks, const GradientParams& params, Bits128* scratch,
                               Position at) {
  constexpr int kChunks = Rows::kChunks, kStep = Rows::kStep, kTiles = Rows::kTiles,
                kOwn = Rows::kOwn;
  scratch = Rows::start(scratch);
  const AttentionParams& p = params.attention;
  const int queries = int(p.queries), keys = int(p.keys), width = int(p.width);
  const int length = kByKeys ? keys : queries, others = kByKeys ? queries : keys;
  const int blocks = divide_up(length, kOwn), heads = int(kByKeys ? p.heads / p.group : p.heads);
  // The blocks with the most to do start first.
  const int first = (kByKeys ? at.group % blocks : blocks - 1 - at.group % blocks) * kOwn;
  const long head = at.group / blocks % heads, batch = at.group / blocks / heads;
  const int lane = at.member % kSimd, tile = at.member / kSimd * kTiles;
  const int row = first + 16 * tile + lane / 4, column = lane % 4 * 2;
  const int shift = p.causal ? keys - queries : keys;  // query i sees the keys up to i + shift
  const int begin = kByKeys && first > shift ? first - shift : 0;
  const int trips =
      divide_up((kByKeys ? queries : lesser(keys, first + kOwn + shift)) - begin, int(kWalked));
  const int count = trips * int(kByKeys ? p.group : 1);
  const float log2_e = 1.44269504f, scale = p.scale.value * log2_e;
  auto sink = [&] { return p.has_sinks ? larger(sinks[head] * log2_e, masked()) : masked(); };

  auto find = [&](const T* x, const long* strides, long of, int position) {
    return x + batch * strides[0] + of * strides[1] + position * strides[2];
  };
  auto stage_pair = [&](auto rows, Bits128* target, bool of_keys, long of, int from) {
    const long *a = of_keys ? p.k : p.q, *b = of_keys ? p.v : params.g;
    const int left = (of_keys ? keys : queries) - from;
    constexpr int kRows = sizeof(rows);
    const RowSpan<T> upper = {find(of_keys ? k : q, a, of, from), int(a[2]), left, width},
                     lower = {find(of_keys ? v : g, b, of, from), int(b[2]), left, width};
    stage_rows<Rows, kRows>(target, upper, at.member);
    stage_rows<Rows, kRows>(target + kRows * kStep, lower, at.member);
  };
  auto walked = [&](uint trip) { return scratch + (2 * kOwn + trip % 2 * 2 * kWalked) * kStep; };
  auto known = [&](uint trip) {
    return reinterpret_cast<Statistics*>(scratch + (2 * kOwn + 4 * kWalked) * kStep) +
           trip % 2 * kWalked;
  };
  // The rows that were staged last.
  int other_head = int(kByKeys ? head * p.group : uint(head) / uint(p.group)), staged = begin;
  Statistics coming;
  auto stage_trip = [&](int trip) {
    stage_pair(Chunk<uchar, kWalked>(), walked(trip), !kByKeys, other_head, staged);
    if (kByKeys && at.member < kWalked)
      coming = statistics[(batch * p.heads + other_head) * queries +
                          lesser(staged + int(at.member), queries - 1)];
  };
  stage_pair(Chunk<uchar, kOwn>(), scratch, kByKeys, head, first);
  stage_trip(0);

  float sums[kByKeys ? 2 : 1][kTiles][kChunks][4] = {};
  float most[2 * kTiles], total[2 * kTiles] = {}, mean[2 * kTiles] = {};
  NUVEC_UNROLL for (int r = 0; r < 2 * kTiles && !kByKeys; r++) {
    const int query = lesser(row + 8 * r, queries - 1);
    for (int d = lane % 4 * 8; d < width; d += 32) {
      const Chunk<T, 8> a = load<8, true>(find(g, params.g, head, query) + d, 1, 8),
                        b = load<8, true>(find(result, params.result, head, query) + d, 1, 8);
      NUVEC_UNROLL for (int j = 0; j < 8; j++)
        mean[r] = multiply_add(widen(a.at[j]), widen(b.at[j]), mean[r]);
    }
    mean[r] += shuffle(mean[r], lane ^ 1);
    mean[r] += shuffle(mean[r], lane ^ 2);
    most[r] = sink();
    total[r] = p.has_sinks && column == 0 ? 1.0f : 0.0f;
  }

  for (int trip = 0; trip < count; trip++) {
    if (kByKeys && at.member < kWalked) known(trip)[at.member] = coming;
    Rows::arrive();
    const int from = staged, query_head = kByKeys ? other_head : int(head);
    staged += kWalked;
    if (kByKeys && staged >= queries) staged = begin, other_head++;
    // The scores, and the cotangents of the weights.
    float products[2][kTiles][kWalked / 8][4];
    Rows::begin();
    NUVEC_UNROLL for (int side = 0; side < 2; side++)
      Rows::dots(products[side], scratch + side * kOwn * kStep,
                 walked(trip) + side * kWalked * kStep, at);
    if (trip + 1 < count) stage_trip(trip + 1);
    Rows::finish(products[0], products[1]);

    // Where all is seen, the scale waits for the subtraction that it can share.
    const int top_row = row - lane / 4;
    const int farthest = kByKeys ? top_row + 16 * kTiles - 1 - from : from + kWalked - 1 - top_row;
    float factor = scale;
    if (kMasked || from + kWalked > others || farthest > shift || !(scale > 0.0f)) {
      factor = 1.0f;
      NUVEC_UNROLL for (int i = 0; i < kTiles * kWalked / 2; i++) {
        const int t = i / (kWalked / 2), part = i / 4 % (kWalked / 8);
        const int own = row + 16 * t + i % 4 / 2 * 8, other = from + column + 8 * part + i % 2;
        const bool seen = other < others && (kByKeys ? own - other : other - own) <= shift;
        float& score = products[0][t][part][i % 4];
        score = seen ? score * scale : -infinity();
        if (kMasked && seen && own < length) {
          const long place = batch * p.mask[0] + query_head * p.mask[1] +
                             own * p.mask[kByKeys ? 3 : 2] + other * p.mask[kByKeys ? 2 : 3];
          score = p.masking == 1
                      ? (mask[place] ? score : masked())
                      : larger(score + log2_e * get(reinterpret_cast<const T*>(mask) + place),
                               masked());
        }
      }
    }

    // Those become the cotangents of the scores, and the weights.
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      const int t = r / 2, h = r % 2 * 2;
      float top = -infinity();
      if (!kByKeys) {
        NUVEC_UNROLL for (int j = 0; j < kWalked / 4; j++)
          top = fmax(top, products[0][t][j / 2][h + j % 2]);
        top = fmax(top, shuffle(top, lane ^ 1));
        top = fmax(most[r], factor * fmax(top, shuffle(top, lane ^ 2)));
        const float shrink = quick_exp2(most[r] - top);
        most[r] = top;
        total[r] *= shrink;
        NUVEC_UNROLL for (int j = 0; j < 2 * kChunks; j++)
          sums[0][t][j / 2][h + j % 2] *= shrink;
      }
      NUVEC_UNROLL for (int j = 0; j < kWalked / 4; j++) {
        float &score = products[0][t][j / 2][h + j % 2], &slope = products[1][t][j / 2][h + j % 2];
        const Statistics of_query =
            kByKeys ? read(reinterpret_cast<const Chunk<Statistics, 2>*>(known(trip) + column) +
                           j / 2 * 4)
                          .at[j % 2]
                    : Statistics{top, mean[r]};
        float weight = quick_exp2(multiply_add(score, factor, -of_query.log_total));
        total[r] += weight;
        if (kMasked && kByKeys) {
          const int query = lesser(from + column + j / 2 * 8 + j % 2, queries - 1);
          weight *= inverses[(batch * p.heads + query_head) * queries + query];
        }
        // A score that the mask has replaced is a constant.
        score = kMasked && score == masked() ? 0.0f : weight * (slope - of_query.mean);
        slope = weight;
      }
    }

    NUVEC_UNROLL for (int side = 0; side < (kByKeys ? 2 : 1); side++)
      Rows::add(sums[side], products[side], walked(trip) + side * kWalked * kStep, at);
    Rows::finish(sums[0], sums[kByKeys]);
  }

  const long per_position = long(heads) * width;
  const long start = batch * length * per_position + head * width + column;
  NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
    const int own = row + 8 * r;
    float all = 1.0f;
    if (!kByKeys) {
      all = total[r] + shuffle(total[r], lane ^ 1);
      all += shuffle(all, lane ^ 2);
      if (own < length && column == 0) {
        const long place = (batch * heads + head) * queries + own;
        statistics[place] = {kMasked ? most[r] : most[r] + ::log2f(all), mean[r]};
        if (kMasked) inverses[place] = 1.0f / all;
        if (p.has_sinks)
          by_sinks[(batch * queries + own) * heads + head] =
              -mean[r] * quick_exp2(sink() - most[r]) / all;
      }
    }
    NUVEC_UNROLL for (int step = 0; step < (kByKeys ? 2 : 1) * kChunks; step++) {
      const int side = step / kChunks, d = step % kChunks;
      const float(&part)[4] = sums[side][r / 2][d];
      const float factor = side ? 1.0f : p.scale.value / all;
      if (own < length && 8 * d < width)
        *reinterpret_cast<uint*>((side ? by_values : out) + start + own * per_position + 8 * d) =
            paired(T(), part[r % 2 * 2] * factor, part[r % 2 * 2 + 1] * factor);
    }
  }
}
