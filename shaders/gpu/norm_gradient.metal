// The gradients of the norms, over the walks of `rows.metal`.

// The words of a chunk whose elements are all `value`.
template <typename T>
inline Chunk<uint, sizeof(T)> filled(float value) {
  Chunk<uint, sizeof(T)> words;
  NUVEC_UNROLL for (int j = 0; j < int(sizeof(T)); j++)
    words.at[j] = uint(Bits<T>::of(narrow<T>(value))) * (sizeof(T) == 2 ? 0x10001u : 1u);
  return words;
}

template <typename T, int N>
inline float float_of(Chunk<uint, N> words, int j) {
  return widen(element_of<T>(words, j));
}

// What normalizes a row.
struct Moments {
  float mean, scale;
};

// The gradient of a norm's input, plus an addend if `p.has_bias`. Those and the cotangents are
// row-major.
template <bool kCentre, typename T, int kTeam, bool kAligned, typename I>
inline Moments norm_gradient(device const T* rows, device const T* weight,
                             device const T* cotangents, device const T* addends, device T* out,
                             constant NormParams& p, threadgroup float* scratch, Position at) {
  const RowWalk<T, kTeam, kAligned, I> walk(p, at);
  const Held<T> x(walk, rows + walk.row * p.step, true),
      g(walk, cotangents + walk.row * p.width, true), addend(walk, addends + walk.row * p.width, p.has_bias);
  const float mean = kCentre ? moment<false>(walk, x, 0.0f, scratch, at) : 0.0f;
  float squares = 0.0f, along = 0.0f, level = 0.0f;
  NUVEC_EACH_CHUNK({
    const Chunk<uint, sizeof(T)> values = x.words(walk, u, i), slopes = g.words(walk, u, i),
                                 factors = p.has_weight ? walk.words(weight, i) : filled<T>(1.0f);
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      const float deviation = kAligned || j < walk.valid(i) ? float_of<T>(values, j) - mean : 0.0f;
      const float slope = float_of<T>(slopes, j) * float_of<T>(factors, j);
      squares = multiply_add(deviation, deviation, squares);
      along = multiply_add(slope, deviation, along);
      level += slope;
    }
  })
  const float count = float(walk.width);
  squares = across_team<Sum, kTeam>(squares, scratch, at);
  const float scale = 1.0f / precise::sqrt(squares / count + p.epsilon.value);
  along = across_team<Sum, kTeam>(along, scratch, at) / count * scale * scale;
  level = kCentre ? across_team<Sum, kTeam>(level, scratch, at) / count : 0.0f;
  out += walk.row * p.width;
  NUVEC_EACH_CHUNK({
    const Chunk<uint, sizeof(T)> values = x.words(walk, u, i), slopes = g.words(walk, u, i),
                                 factors = p.has_weight ? walk.words(weight, i) : filled<T>(1.0f),
                                 added = p.has_bias ? addend.words(walk, u, i) : filled<T>(-0.0f);
    Chunk<float, kRowChunk> y;
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      const float slope = multiply_add(float_of<T>(slopes, j), float_of<T>(factors, j), -level);
      const float moved = multiply_add(mean - float_of<T>(values, j), along, slope);
      y.at[j] = multiply_add(moved, scale, float_of<T>(added, j));
    }
    walk.to(out, i, rounded(T(), y));
  })
  return Moments{mean, scale};
}

// The same, and each threadgroup's share of the weight's and the bias's gradients. It takes a band
// of rows at a time, and sums down their columns while they are still in the cache.
template <bool kCentre, typename T, int kTeam, bool kAligned, typename I, int kBand>
inline void norm_gradients(device const T* rows, device const T* weight, device const T* cotangents,
                           device const T* addends, device T* out, device float* shares,
                           constant NormSumsParams& p, threadgroup float* scratch, Position at) {
  enum { kTeams = kThreads / kTeam, kAhead = kBand < 8 ? kBand : 8 };
  threadgroup float* moments = scratch + kThreads / kSimd;
  RowWalk<T, kThreads, kAligned, I> walk(p.rows, Position{0, at.member, 0});
  shares += at.group * (1 + kCentre) * p.rows.width;
  for (long band = at.group; band * kBand < p.rows.rows; band += p.groups) {
    for (int part = 0; part < kBand / kTeams; part++) {
      const Position mine = {uint(band * (kBand / kTeams) + part), at.member, 0};
      const Moments found = norm_gradient<kCentre, T, kTeam, kAligned, I>(
          rows, weight, cotangents, addends, out, p.rows, scratch, mine);
      if (at.member % kTeam) continue;
      write(moments + part * kTeams + at.member / kTeam, found.mean);
      write(moments + part * kTeams + at.member / kTeam + kBand, found.scale);
    }
    barrier();
    const int height = int(lesser(long(kBand), p.rows.rows - band * kBand));
    device const T* x = rows + band * kBand * p.rows.step;
    device const T* g = cotangents + band * kBand * p.rows.width;
    for (I i = walk.first; i < walk.width; i += walk.kStep) {
      const int valid = walk.valid(i), known = band == at.group ? 0 : valid;
      Chunk<float, kRowChunk> by_weight = load<kRowChunk, kAligned>(shares + i, 1, known),
                              by_bias = load<kRowChunk, kAligned>(shares + walk.width + i, 1, kCentre ? known : 0);
      for (int first = 0; first < height; first += kAhead) {
        Chunk<uint, sizeof(T)> values[kAhead], slopes[kAhead];
        NUVEC_UNROLL for (int r = 0; r < kAhead; r++) {
          values[r] = walk.words(x + lesser(first + r, height - 1) * p.rows.step, i);
          slopes[r] = walk.words(g + lesser(first + r, height - 1) * p.rows.width, i);
        }
        NUVEC_UNROLL for (int r = 0; r < kAhead; r++) {
          if (first + r >= height) break;
          const float mean = read(moments + first + r), scale = read(moments + first + r + kBand);
          NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
            const float slope = float_of<T>(slopes[r], j);
            const float plain = (float_of<T>(values[r], j) - mean) * scale;
            by_weight.at[j] = multiply_add(slope, plain, by_weight.at[j]);
            by_bias.at[j] += slope;
          }
        }
      }
      store<kAligned>(shares + i, 1, valid, by_weight);
      if (kCentre) store<kAligned>(shares + walk.width + i, 1, valid, by_bias);
    }
    barrier();
  }
}
