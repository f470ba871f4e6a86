// Kernels that work a row at a time: softmax, cross entropy and the norms.
// A row's result depends on its width alone, not on the other rows or on its alignment.

enum { kRowChunk = 4 };

// The chunks of one row that fall to one member of a team.
template <typename T, int kTeam, bool kAligned, typename I>
struct RowWalk {
  enum { kStep = kTeam * kRowChunk };
  long row;
  I first, width;

  RowWalk(constant NormParams& p, Position at)
      : row(long(at.group) * (kThreads / kTeam) + at.member / kTeam),
        first(I(at.member % kTeam) * kRowChunk),
        width(row < p.rows ? I(p.width) : I(0)) {}

  int valid(I i) const {
    return kAligned && i < width ? int(kRowChunk) : int(lesser(I(kRowChunk), width - i));
  }
  Chunk<T, kRowChunk> from(device const T* x, I i) const {
    return load<kRowChunk, kAligned>(x + i, 1, valid(i));
  }
  Chunk<uint, sizeof(T)> words(device const T* x, I i) const {
    if (kAligned) return read(reinterpret_cast<device const Chunk<uint, sizeof(T)>*>(x + i));
    return as_words(from(x, i));
  }
  static Chunk<uint, sizeof(T)> as_words(Chunk<T, kRowChunk> values) {
    Chunk<uint, sizeof(T)> joined = {};
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++)
      joined.at[j * sizeof(T) / 4] |= uint(Bits<T>::of(values.at[j])) << j * sizeof(T) % 4 * 8;
    return joined;
  }
  void to(device T* out, I i, Chunk<T, kRowChunk> values) const {
    store<kAligned>(out + i, 1, valid(i), values);
  }
};

template <typename T, bool kAligned>
inline void short_softmax(device const T* x, device T* out, constant NormParams& p,
                          threadgroup float* scratch, Position at) {
  const RowWalk<T, kSimd, kAligned, int> walk(p, at);
  x += walk.row * p.step;
  // The maximum starts finite, so that a leading -inf weighs 0 and not NaN.
  float most = -3.402823466e38f, total = 0.0f;
  for (int i = walk.first; i < walk.width; i += walk.kStep) {
    Chunk<T, kRowChunk> values = walk.from(x, i);
    float before = most, sum = 0.0f;
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      if (j < walk.valid(i)) most = larger(most, widen(values.at[j]));
    }
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      if (j < walk.valid(i)) sum += precise::exp(widen(values.at[j]) - most);
    }
    total = multiply_add(total, precise::exp(before - most), sum);
  }
  const float largest = across_team<Largest, kSimd>(most, scratch, at);
  const float scale =
      1.0f / across_team<Sum, kSimd>(total * precise::exp(most - largest), scratch, at);
  for (int i = walk.first; i < walk.width; i += walk.kStep) {
    Chunk<T, kRowChunk> values = walk.from(x, i);
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++)
      values.at[j] = narrow<T>(precise::exp(widen(values.at[j]) - largest) * scale);
    walk.to(out + walk.row * p.width, i, values);
  }
}

// One pass gives a row's loss, and for its gradient a shift that keeps exp(x - shift) in range, the
// total of those, and the target's class.
template <typename T, int kTeam, bool kAligned, typename I>
inline void cross_entropy(device const T* x, device const uint* targets, device float* losses,
                          device float* shifts, device float* totals, device long* classes,
                          device int* status, constant EntropyParams& p, threadgroup float* scratch,
                          Position at) {
  enum { kAhead = 4 };
  const RowWalk<T, kTeam, kAligned, I> walk(p.rows, at);
  x += walk.row * p.rows.step;
  // The maximum stays finite, so that an infinity weighs 0 or infinity, and not NaN.
  const float kLargest = 3.402823466e38f;
  float most = -kLargest, total = 0.0f;
  for (I start = walk.first; start < walk.width; start += kAhead * walk.kStep) {
    float values[kAhead * kRowChunk], before = most, sum = 0.0f;
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const I i = start + u * walk.kStep;
      const int valid = int(lesser(I(kRowChunk), walk.width - i));
      const Chunk<T, kRowChunk> chunk = load<kRowChunk, kAligned>(x + i, 1, valid);
      NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++)
        values[u * kRowChunk + j] = j < valid ? widen(chunk.at[j]) : -infinity();
    }
    NUVEC_UNROLL for (int j = 0; j < kAhead * kRowChunk; j++)
      most = values[j] > most ? values[j] : most;
    most = lesser(most, kLargest);
    NUVEC_UNROLL for (int j = 0; j < kAhead * kRowChunk; j++)
      sum += quick_exp(values[j] - most);
    total = multiply_add(total, quick_exp(before - most), sum);
  }
  const float shift = across_team<Largest, kTeam>(most, scratch, at);
  total = across_team<Sum, kTeam>(total * precise::exp(most - shift), scratch, at);
  if (walk.first || !walk.width) return;
  device const uint* words = targets + (walk.row << p.wide_targets);
  const Row target = class_of(words[0], words[p.wide_targets], p);
  if (!target.valid) report(status, p.cell);
  losses[walk.row] = precise::log(total) + (shift - get(x + target.number));
  shifts[walk.row] = shift;
  totals[walk.row] = total;
  classes[walk.row] = target.number;
}

// A row's elements from `start` on, as many as a threadgroup holds with kCount in each thread.
// Those beyond its end are -inf.
template <typename T, int kCount, bool kAligned, int kChunk = kRowChunk>
struct HeldRow {
  int first, width;
  float held[kCount];

  HeldRow(device const T* row, long start, constant NormParams& p, Position at)
      : first(int(at.member) * kChunk),
        width(int(lesser(p.width - start, long(kCount * kThreads)))) {
    NUVEC_UNROLL for (int u = 0; u < kCount; u += kChunk) {
      const int i = first + u * kThreads;
      // Without a branch, all of a thread's loads are in flight at once.
      const Chunk<T, kChunk> values =
          kAligned ? load<kChunk, true>(row + start + lesser(i, width - kChunk), 1, kChunk)
                   : load<kChunk, false>(row + start + i, 1, width - i);
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
        held[u + j] = i + (kAligned ? 0 : j) < width ? widen(values.at[j]) : -infinity();
    }
  }
  // It is above -inf, so that such elements weigh 0. A NaN reaches the total without being it.
  float largest(threadgroup float* scratch, Position at) const {
    float most = -3.402823466e38f;
    NUVEC_UNROLL for (int i = 0; i < kCount; i++)
      most = held[i] > most ? held[i] : most;
    return across_team<Largest, kThreads>(most, scratch, at);
  }
  // Gives this thread's total.
  float exponentiate(float shift) {
    float total = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kCount; i++)
      total += held[i] = precise::exp(held[i] - shift);
    return total;
  }
  void store_scaled(device T* out, float scale) const {
    NUVEC_UNROLL for (int u = 0; u < kCount; u += kChunk) {
      const int i = first + u * kThreads;
      Chunk<T, kChunk> values;
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
        values.at[j] = narrow<T>(held[u + j] * scale);
      if (i < width) store<kAligned>(out + i, 1, kAligned ? kChunk : width - i, values);
    }
  }
};

template <typename T, int kChunks, bool kAligned>
inline void held_softmax(device const T* x, device T* out, constant NormParams& p,
                         threadgroup float* scratch, Position at) {
  enum { kCount = kChunks * kRowChunk };
  HeldRow<T, kCount, kAligned> row(x + at.group * p.step, 0, p, at);
  const float total = row.exponentiate(row.largest(scratch, at));
  row.store_scaled(out + at.group * p.width, 1.0f / across_team<Sum, kThreads>(total, scratch, at));
}

// A thread's first chunks of a row, which it loads all at once and only once. As words, 16-bit
// floats take half the registers.
template <typename T>
struct Held {
  enum { kChunks = 16 / sizeof(T) };
  device const T* row;
  Chunk<uint, sizeof(T)> at[kChunks];

  template <typename Walk>
  Held(Walk walk, device const T* first, bool wanted) : row(first) {
    NUVEC_UNROLL for (int u = 0; u < kChunks; u++) {
      if (wanted && walk.first + u * walk.kStep < walk.width)
        at[u] = walk.words(row, walk.first + u * walk.kStep);
    }
  }
  template <typename Walk, typename I>
  Chunk<uint, sizeof(T)> words(Walk walk, int u, I i) const {
    return u < kChunks ? at[u] : walk.words(row, i);
  }
  template <typename Walk, typename I>
  Chunk<T, kRowChunk> chunk(Walk walk, int u, I i) const {
    if (u >= kChunks) return walk.from(row, i);
    Chunk<T, kRowChunk> values;
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++)
      values.at[j] = element_of<T>(at[u], j);
    return values;
  }
};

// Runs the statements for each chunk of `walk`, with its position `i` and its `u` for `Held`.
#define NUVEC_EACH_CHUNK(...)                                                               \
  NUVEC_UNROLL for (int u = 0; u < Held<T>::kChunks; u++) {                                 \
    const I i = walk.first + u * walk.kStep;                                                \
    if (i < walk.width) {                                                                   \
      __VA_ARGS__                                                                           \
    }                                                                                       \
  }                                                                                         \
  for (I i = walk.first + Held<T>::kChunks * walk.kStep; i < walk.width; i += walk.kStep) { \
    const int u = Held<T>::kChunks;                                                         \
    __VA_ARGS__                                                                             \
  }

// The mean of a row's deviations from `centre`, or of their squares.
template <bool kSquared, typename T, int kTeam, bool kAligned, typename I>
inline float moment(RowWalk<T, kTeam, kAligned, I> walk, thread const Held<T>& x, float centre,
                    threadgroup float* scratch, Position at) {
  float total = 0.0f;
  NUVEC_EACH_CHUNK({
    const Chunk<T, kRowChunk> values = x.chunk(walk, u, i);
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      const float deviation = widen(values.at[j]) - centre;
      if (j < walk.valid(i)) total = multiply_add(deviation, kSquared ? deviation : 1.0f, total);
    }
  })
  return across_team<Sum, kTeam>(total, scratch, at) / float(walk.width);
}

template <typename T, typename Walk>
inline float inverse_deviation(Walk walk, thread const Held<T>& x, float mean,
                               constant NormParams& p, threadgroup float* scratch, Position at) {
  return 1.0f / precise::sqrt(moment<true>(walk, x, mean, scratch, at) + p.epsilon.value);
}

// An RMS norm is a layer norm that does not centre.
template <bool kCentre, typename T, int kTeam, bool kAligned, typename I>
inline void normalize_row(RowWalk<T, kTeam, kAligned, I> walk, thread const Held<T>& x,
                          device const T* weights, device const T* bias, device T* out,
                          constant NormParams& p, threadgroup float* scratch, Position at) {
  const Held<T> weight(walk, weights, p.has_weight);
  const float mean = kCentre ? moment<false>(walk, x, 0.0f, scratch, at) : 0.0f;
  const float scale = inverse_deviation(walk, x, mean, p, scratch, at);
  NUVEC_EACH_CHUNK({
    Chunk<T, kRowChunk> values = x.chunk(walk, u, i), factors = values, biases = values;
    if (p.has_weight) factors = weight.chunk(walk, u, i);
    if (p.has_bias) biases = walk.from(bias, i);
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++) {
      float y = (widen(values.at[j]) - mean) * scale;
      if (p.has_weight) y *= widen(factors.at[j]);
      values.at[j] = narrow<T>(p.has_bias ? y + widen(biases.at[j]) : y);
    }
    walk.to(out + walk.row * p.width, i, values);
  })
}

template <bool kCentre, typename T, int kTeam, bool kAligned, typename I>
inline void normalize(device const T* rows, device const T* weights, device const T* bias,
                      device T* out, constant NormParams& p, threadgroup float* scratch,
                      Position at) {
  const RowWalk<T, kTeam, kAligned, I> walk(p, at);
  const long line = at.member * long(128 / sizeof(T));
  if (p.has_weight && at.group == 0 && line < p.width) prefetch(weights + line);
  await_predecessor(at.beside);
  const Held<T> x(walk, rows + walk.row * p.step, true);
  normalize_row<kCentre>(walk, x, weights, bias, out, p, scratch, at);
}

// The norm of a + b, which it leaves in `sums`. That may be either of them, and all are row-major.
template <bool kCentre, typename T, int kTeam, bool kAligned, typename I>
inline void add_and_normalize(device const T* a, device const T* b, device const T* weights,
                              device const T* bias, device T* out, device T* sums,
                              constant NormParams& p, threadgroup float* scratch, Position at) {
  const RowWalk<T, kTeam, kAligned, I> walk(p, at);
  const long start = walk.row * p.width;
  Held<T> x(walk, a + start, true);
  const Held<T> right(walk, b + start, true);
  NUVEC_EACH_CHUNK({
    Chunk<T, kRowChunk> values = x.chunk(walk, u, i);
    const Chunk<T, kRowChunk> others = right.chunk(walk, u, i);
    NUVEC_UNROLL for (int j = 0; j < kRowChunk; j++)
      values.at[j] = narrow<T>(widen(values.at[j]) + widen(others.at[j]));
    walk.to(sums + start, i, values);
    if (u < Held<T>::kChunks) x.at[u % Held<T>::kChunks] = walk.as_words(values);
  })
  x.row = sums + start;
  normalize_row<kCentre>(walk, x, weights, bias, out, p, scratch, at);
}
