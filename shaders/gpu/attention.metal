// What attention's kernels share: masks, the statistics of a softmax, and where results go.

// A masked score. It is finite, so that a query without any key averages all and gives no NaN.
inline float masked() { return -3.0e38f; }

// Such a maximum is subtracted from the scores before they are scaled to base 2, which would round
// the two apart. A smaller one shares a multiply-add with that scaling.
inline bool is_large(float most) { return fabs(most) > 1024.0f; }

// A query's largest score, and the sum of exp(score - most).
struct alignas(8) Statistics {
  float most, total;
};

inline long offset_of(constant long* strides, long batch, long head, long position) {
  return batch * strides[0] + head * strides[1] + position * strides[2];
}

inline float sink_of(device const float* sinks, constant AttentionParams& p, long head,
                     long query) {
  return p.has_sinks ? larger(sinks[head * p.sinks[0] + query * p.sinks[1]], masked()) : masked();
}

// A row of a mask, or a column. kMasking is as in the params.
template <typename T, int kMasking>
struct MaskLine {
  device const uchar* first;
  int step;

  MaskLine(device const uchar* mask, long place, long stride)
      : first(mask + place * long(kMasking == 2 ? sizeof(T) : 1)), step(int(stride)) {}

  float applied(float score, int i) const {
    if (kMasking == 1) return first[long(i) * step] ? score : masked();
    return larger(score + get(reinterpret_cast<device const T*>(first) + long(i) * step), masked());
  }
};

// A mask's summary has a byte for each 64 × 64 scores: whether any has a weight, and whether the
// mask changes any.
enum { kSummarized = 64, kLive = 1, kAltered = 2 };

// The same for a block of another size, which starts at a multiple of that size.
template <int kQueries, int kKeys>
inline uint summary_of(device const uchar* summary, constant AttentionParams& p, uint batch,
                       uint head, int query, int key) {
  if (!p.summarized) return p.masking ? uint(kLive | kAltered) : uint(kLive);
  uint kind = 0;
  NUVEC_UNROLL for (int i = 0; i < kQueries; i += kSummarized) {
    const long row = offset_of(p.summary, batch, head,
                               uint(lesser(query + i, int(p.queries) - 1)) / kSummarized);
    NUVEC_UNROLL for (int j = 0; j < kKeys; j += kSummarized)
      kind |= summary[row + uint(lesser(key + j, int(p.keys) - 1)) / kSummarized * p.summary[3]];
  }
  return kind;
}

inline uint kind_of(uchar keeps) { return keeps ? uint(kLive) : uint(kAltered); }
template <typename T>
inline uint kind_of(T stored) {
  const float bias = widen(stored);
  return (bias <= masked() ? 0u : uint(kLive)) | (bias == 0.0f ? 0u : uint(kAltered));
}

struct SummaryParams {
  long heads, queries, keys, mask[4];  // a length is 1 where the mask is broadcast
};

// A threadgroup takes 64 queries, a SIMD group a block, and a lane 8 keys of every fourth query.
template <typename M, bool kAligned>
inline void summarize_mask(device const M* mask, device uchar* summary, constant SummaryParams& p,
                           threadgroup uint* scratch, Position at) {
  const int down = divide_up(int(p.queries), int(kSummarized)),
            across = divide_up(int(p.keys), int(kSummarized)), lane = int(at.member % kSimd);
  const int first = int(at.group % down) * kSummarized + lane / 8, last = int(p.keys) - 1;
  mask += offset_of(p.mask, at.group / down / uint(p.heads), at.group / down % uint(p.heads), 0);
  summary += long(at.group) * across;
  uint seeing = 0;  // a bit for each of the lane's queries
  NUVEC_ROLLED for (int block = int(at.member / kSimd); block < across; block += kThreads / kSimd) {
    const int key = block * kSummarized + lane % 8 * 8;
    uint kind = 0;
    // Past an edge the last elements are read again, so that no branch keeps loads apart.
    NUVEC_BY_FOURS for (int i = 0; i < 16; i++) {
      device const M* row = mask + lesser(first + 4 * i, int(p.queries) - 1) * p.mask[2];
      Chunk<M, 8> part;
      if (kAligned) part = load<8, true>(row + lesser(key, last - 7), 1, 8);
      uint own = 0;
      NUVEC_UNROLL for (int j = 0; j < 8; j++)
        own |= kind_of(kAligned ? part.at[j] : read(row + lesser(key + j, last) * p.mask[3]));
      kind |= own;
      seeing |= (own & kLive) << i;
    }
    kind =
        (ballot(kind & kLive) ? uint(kLive) : 0u) | (ballot(kind & kAltered) ? uint(kAltered) : 0u);
    if (lane == 0) summary[block] = uchar(kind);
  }
  scratch[at.member] = seeing;
  barrier();
  NUVEC_UNROLL for (int other = 0; other < kThreads; other += kSimd)
    seeing |= scratch[other + lane];
  NUVEC_UNROLL for (int gap = 1; gap < 8; gap *= 2)
    seeing |= shuffle(seeing, lane ^ gap);
  // A query that sees no key averages them all.
  if (!ballot(seeing != 0xffff) || lane) return;
  for (int block = int(at.member / kSimd); block < across; block += kThreads / kSimd)
    summary[block] |= uchar(kLive);
}

// Where the keys are split, each span leaves its sums in `partials`, and then its statistics.
template <typename T>
struct Attended {
  device T* out;
  device Statistics* statistics;
  device float* partials;

  static long number(constant AttentionParams& p, long batch, long head, long query) {
    return (batch * p.heads + head) * p.queries + query;
  }
  device float* partial(constant AttentionParams& p, long number, uint span) const {
    return partials + (number * p.spans + span) * (p.value_width + 2);
  }
  void keep(constant AttentionParams& p, long number, uint span, float most, float total) const {
    if (p.spans == 1 && p.has_statistics) write(statistics + number, Statistics{most, total});
    if (p.spans == 1) return;
    device float* end = partial(p, number, span) + p.value_width;
    end[0] = most, end[1] = total;
  }
};

// A column's sum over some spans, with their statistics.
struct Joined {
  float most, total, sum;

  template <int N>
  static Joined of(thread const Joined (&parts)[N]) {
    Joined all = {masked(), 0.0f, 0.0f};
    NUVEC_UNROLL for (int i = 0; i < N; i++)
      all.most = fmax(all.most, parts[i].most);
    NUVEC_UNROLL for (int i = 0; i < N; i++) {
      const float share = quick_exp(parts[i].most - all.most);
      all.total = multiply_add(parts[i].total, share, all.total);
      all.sum = multiply_add(parts[i].sum, share, all.sum);
    }
    return all;
  }
};

// A threadgroup takes 32 columns of one query, and its SIMD groups share out the spans.
template <typename T>
inline void attention_join(device const float* partials, device T* out,
                           device Statistics* statistics, constant AttentionParams& p,
                           threadgroup float* scratch, Position at) {
  enum { kGroups = kThreads / kSimd, kAhead = 5 };
  const uint width = uint(p.value_width), step = width + 2, spans = uint(p.spans),
             parts = larger(divide_up(width, uint(kSimd)), 1u), number = at.group / parts,
             column = at.group % parts * kSimd + at.member % kSimd, head = number / uint(p.queries);
  partials += long(number) * spans * step;
  out += offset_of(p.out, head / uint(p.heads), head % uint(p.heads), number % uint(p.queries));
  await_predecessor(at.beside);
  const Joined none = {masked(), 0.0f, 0.0f};
  Joined own = none;
  NUVEC_ROLLED for (uint first = at.member / kSimd; first < spans; first += kAhead * kGroups) {
    Joined some[kAhead + 1];
    NUVEC_UNROLL for (uint i = 0; i < kAhead; i++) {
      device const float* row = partials + lesser(first + i * kGroups, spans - 1) * step;
      const Joined found = {row[width], row[width + 1], row[lesser(column, width)]};
      some[i] = first + i * kGroups < spans ? found : none;
    }
    some[kAhead] = own;
    own = Joined::of(some);
  }
  scratch += 3 * at.member;
  scratch[0] = own.most, scratch[1] = own.total, scratch[2] = own.sum;
  barrier();
  if (at.member >= kSimd) return;
  Joined each[kGroups];
  NUVEC_UNROLL for (int i = 0; i < kGroups; i++, scratch += 3 * kSimd)
    each[i] = Joined{scratch[0], scratch[1], scratch[2]};
  own = Joined::of(each);
  if (column == 0 && p.has_statistics) write(statistics + number, Statistics{own.most, own.total});
  if (column < width) put(out + column, own.sum / own.total);
}
