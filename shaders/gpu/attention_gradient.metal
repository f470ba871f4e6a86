// The gradient of attention, which computes the scores again block by block, without atomics.
//
// A threadgroup holds its own rows, and walks the others kWalked at a time. First the queries are
// the own rows, which gives their gradient and what is `Known` of each. Then, kByKeys, the keys
// are. A lane's elements lie as in `attention_tiled.metal`.

// A query's weights are 2^((score - shift) * log2(e) - offset), and `mean` is its result times its
// cotangent. Only a large score is a shift. In memory each is a row of a head's queries, padded to
// a multiple of 64, or of a trip's.
struct Known {
  float offset, mean, shift;
};

// The other rows of one step: the head of its queries, and the first position.
struct Trip {
  uint head;
  int from;
};

template <int kOwn, int kWalked, bool kByKeys, bool kMasked>
struct GradientBlock {
  constant GradientParams* params;
  constant AttentionParams* p;
  device const uchar* summary;
  uint batch, head, heads, last_head;
  int length, first, shift, begin, end;  // query i sees the keys up to i + shift

  GradientBlock(constant GradientParams& given, device const uchar* of_mask, uint number)
      : params(&given), p(&given.attention), summary(of_mask) {
    const int queries = int(p->queries), keys = int(p->keys);
    length = kByKeys ? keys : queries;
    heads = uint(p->heads) / (kByKeys ? uint(p->group) : 1u);
    const uint blocks = uint(divide_up(length, int(kOwn)));
    // The blocks with the most to do start first.
    first = int(kByKeys ? number % blocks : blocks - 1 - number % blocks) * kOwn;
    head = number / blocks % heads, batch = number / blocks / heads;
    last_head = kByKeys ? (head + 1) * uint(p->group) - 1 : head;
    shift = p->causal ? keys - queries : keys;
    // A query that sees no key averages them all.
    begin = kByKeys && shift >= 0 && first > shift ? (first - shift) / kWalked * kWalked : 0;
    end = kByKeys ? queries : lesser(keys, larger(first + kOwn + shift, 1));
  }

  uint kind(Trip t) const {
    return !kMasked  ? uint(kLive)
           : kByKeys ? summary_of<kWalked, kOwn>(summary, *p, batch, t.head, t.from, first)
                     : summary_of<kOwn, kWalked>(summary, *p, batch, t.head, first, t.from);
  }
  bool has(Trip t) const { return t.head <= last_head; }
  // The next trip that the mask does not hide.
  Trip after(Trip t) const {
    do {
      t.from += kWalked;
      if (t.from >= end) t.from = begin, t.head++;
    } while (kMasked && has(t) && !(kind(t) & kLive));
    return t;
  }
  Trip start() const {
    return after(Trip{kByKeys ? head * uint(p->group) : head, begin - int(kWalked)});
  }

  // Side 0 is the queries or the keys, and side 1 the cotangents or the values.
  template <typename T>
  RowSpan<T> rows(device const T* x, bool of_keys, int side, uint of, int from) const {
    constant long* strides = of_keys ? (side ? p->v : p->k) : (side ? params->g : p->q);
    return rows_of(x, strides, batch, of, from, of_keys ? p->keys : p->queries,
                   side ? p->value_width : p->width);
  }
  template <typename T>
  RowSpan<T> own(device const T* x, int side) const {
    return rows(x, kByKeys, side, head, first);
  }
  template <typename T>
  RowSpan<T> others(device const T* x, int side, Trip t) const {
    return rows(x, !kByKeys, side, kByKeys ? t.head : head / uint(p->group), t.from);
  }

  int padded() const { return (int(p->queries) + 63) & ~63; }
  long known_row(uint of, uint row) const {
    return long((batch * uint(p->heads) + of) * 3 + row) * padded();
  }
  // The i-th chunk of what is known of a trip's queries.
  device const Bits128* known(device const float* all, Trip t, uint i) const {
    return reinterpret_cast<device const Bits128*>(all + known_row(t.head, i / (kWalked / 4)) +
                                                   t.from) +
           i % (kWalked / 4);
  }
};

// A lane's part in the softmax's derivative. It has at most 32 scores of a trip.
template <typename T, int kOwn, int kTiles, int kWalked, bool kByKeys, bool kMasked>
struct SoftmaxSlopes {
  typedef float Scores[kTiles][kWalked / 8][4];
  typedef GradientBlock<kOwn, kWalked, kByKeys, kMasked> Place;
  enum { kRows = 2 * kTiles, kEach = kWalked / 4 };
  Place block;
  constant AttentionParams* p;
  device const uchar* mask;
  int lane, row, column;
  Known own[kRows];
  bool shifted;    // whether any of the own queries is
  uint constants;  // a bit for each score that the mask has replaced

  SoftmaxSlopes(Place place, device const uchar* masks, uint member)
      : block(place), p(place.p), mask(masks), lane(int(member % kSimd)), shifted(false) {
    row = block.first + int(member / kSimd) * 8 * kRows + lane / 4;
    column = lane % 4 * 2;
  }

  int nearest(int r) const { return lesser(row + 8 * r, block.length - 1); }
  long number(int r) const { return Attended<T>::number(*p, block.batch, block.head, nearest(r)); }

  // The lane's part of a query's mean.
  template <bool kAligned>
  float part_of_mean(int r, device const T* g, device const T* result) const {
    g += offset_of(block.params->g, block.batch, block.head, nearest(r));
    result += offset_of(p->out, block.batch, block.head, nearest(r));
    const int width = int(p->value_width);
    float mean = 0.0f;
    NUVEC_BY_FOURS for (int d = lane % 4 * 8; d < width; d += 32) {
      const Chunk<T, 8> x = load<8, kAligned>(g + d, 1, kAligned ? 8 : width - d),
                        y = load<8, kAligned>(result + d, 1, kAligned ? 8 : width - d);
      NUVEC_UNROLL for (int j = 0; j < 8; j++)
        mean = multiply_add(widen(x.at[j]), widen(y.at[j]), mean);
    }
    return mean;
  }

  // Finds what is known of an own query, and with `stores` leaves that and its sink's gradient.
  void learn(int r, float mean, Statistics given, device const float* sinks, device float* known,
             device float* by_sinks, bool stores) {
    mean += shuffle(mean, lane ^ 1);
    mean += shuffle(mean, lane ^ 2);
    const float shift = is_large(given.most) ? given.most : 0.0f;
    own[r] = Known{(given.most - shift) * log2_e() + precise::log2(given.total), mean, shift};
    shifted |= shift != 0.0f;
    const int query = row + 8 * r, part = lane % 4;
    // The padding gives no weight.
    const Known kept = query < block.length ? own[r] : Known{infinity(), 0.0f, 0.0f};
    if (stores && part < 3 && query < block.padded()) {
      known[block.known_row(block.head, part) + query] = part == 0   ? kept.offset
                                                         : part == 1 ? kept.mean
                                                                     : kept.shift;
    }
    if (stores && part == 3 && query < block.length && p->has_sinks) {
      by_sinks[(block.batch * p->queries + query) * p->heads + block.head] =
          -mean * quick_exp(sink_of(sinks, *p, block.head, query) - given.most) / given.total;
    }
  }

  // Of the query of score j, in one of a trip's rows of what is known.
  float of_other(threadgroup const float* known, int j) const {
    return read(reinterpret_cast<threadgroup const Chunk<float, 2>*>(known + column) + j / 2 * 4)
        .at[j % 2];
  }

  // Scales and masks the scores. kMasking is as in the params.
  template <int kMasking>
  void hide(thread Scores& scores, Trip t) const {
    const int first = t.from + column, present = int(kByKeys ? p->queries : p->keys) - first;
    const long step = p->mask[kByKeys ? 2 : 3];
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const int mine = nearest(r);
      const long place = offset_of(p->mask, block.batch, t.head, 0) +
                         mine * p->mask[kByKeys ? 3 : 2] + first * step;
      const MaskLine<T, kMasking> line(mask, place, step);
      NUVEC_UNROLL for (int j = 0; j < kEach; j++) {
        const int ahead = j / 2 * 8 + j % 2;
        float score = scores[r / 2][j / 2][r % 2 * 2 + j % 2] * p->scale.value;
        if (kMasking)
          score = line.applied(score, lesser(ahead, present - 1));
        else if (kByKeys ? ahead < mine - first - block.shift : ahead > mine - first + block.shift)
          score = masked();
        scores[r / 2][j / 2][r % 2 * 2 + j % 2] = kByKeys || ahead < present ? score : -infinity();
      }
    }
  }

  // Only a query that sees no key gives weight to a masked score, and that is a large one.
  void subtract_shifts(thread Scores& scores, threadgroup const float* walked) {
    NUVEC_UNROLL for (int i = 0; i < kRows * kEach; i++) {
      const int r = i / kEach, j = i % kEach;
      thread float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
      const float shift = kByKeys ? of_other(walked + 2 * kWalked, j) : own[r].shift;
      constants |= uint(score == masked()) << i;
      // The forward pass may have rounded a large score another way.
      if (shift != 0.0f) score = smaller(score - shift, 0.0f);
    }
  }

  // Turns the scores into weights.
  void weigh(thread Scores& scores, Trip t, threadgroup const float* walked) {
    const int top = row - lane / 4;
    const int farthest = kByKeys ? top + 8 * kRows - 1 - t.from : t.from + kWalked - 1 - top;
    bool shifts = shifted;
    NUVEC_UNROLL for (int i = 0; i < (kByKeys ? int(kWalked) : 0); i += kSimd)
      shifts |= walked[2 * kWalked + (i + lane) % kWalked] != 0.0f;
    // Where all is seen, the scale waits for the subtraction that it can share.
    float factor = log2_e();
    constants = 0, shifts = ballot(shifts) != 0;
    if (block.kind(t) & kAltered)
      p->masking == 1 ? hide<1>(scores, t) : hide<2>(scores, t);
    else if (shifts || farthest > block.shift || (!kByKeys && t.from + kWalked > p->keys))
      hide<0>(scores, t);
    else
      factor *= p->scale.value;
    if (shifts) subtract_shifts(scores, walked);
    NUVEC_UNROLL for (int i = 0; i < kRows * kEach; i++) {
      const int r = i % kRows, j = i / kRows;
      thread float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
      score =
          quick_exp2(multiply_add(score, factor, kByKeys ? -of_other(walked, j) : -own[r].offset));
    }
  }

  // Turns the cotangents of the weights into those of the scores.
  void differentiate(thread Scores& slopes, thread const Scores& weights,
                     threadgroup const float* walked) const {
    NUVEC_UNROLL for (int i = 0; i < kRows * kEach; i++) {
      const int r = i % kRows, j = i / kRows;
      thread float& slope = slopes[r / 2][j / 2][r % 2 * 2 + j % 2];
      slope -= kByKeys ? of_other(walked + kWalked, j) : own[r].mean;
      slope *= weights[r / 2][j / 2][r % 2 * 2 + j % 2];
    }
    if (!constants) return;
    NUVEC_UNROLL for (int i = 0; i < kRows * kEach; i++) {
      const int r = i / kEach, j = i % kEach;
      if (constants >> i & 1) slopes[r / 2][j / 2][r % 2 * 2 + j % 2] = 0.0f;
    }
  }

  // kSlab columns from `first` on, of a side's gradient, which is [batch, length, heads, width].
  template <int kSlab, bool kAligned>
  void store(thread const LaneSums<kTiles, kSlab>& sums, device T* out, int side, int first) const {
    const int width = int(side ? p->value_width : p->width);
    NUVEC_UNROLL for (int r = 0; r < kRows; r++) {
      const long place =
          (long(block.batch) * block.length + row + 8 * r) * block.heads + block.head;
      store_row<kSlab, kAligned>(sums, r, side ? 1.0f : p->scale.value, out + place * width + first,
                                 row + 8 * r < block.length ? width - first : 0, lane);
    }
  }
};

// A threadgroup gives kSlab columns of `out`, the gradient by its own rows, and kByKeys of
// `by_values`. `by_sinks` is [batch, queries, heads].
template <typename T, typename Tiles, bool kByKeys, bool kMasked>
inline void attention_gradient(device const T* q, device const T* k, device const T* v,
                               device const uchar* mask, device const float* sinks,
                               device const T* g, device const T* result,
                               device const Statistics* statistics, device const uchar* summary,
                               device float* known, device T* out, device T* by_values,
                               device float* by_sinks, constant GradientParams& params,
                               threadgroup Bits128* scratch, Position at) {
  enum { kWalked = Tiles::kWalked, kSlab = Tiles::kSlab };
  typedef SoftmaxSlopes<T, Tiles::kOwn, Tiles::kTiles, kWalked, kByKeys, kMasked> Softmax;
  constant AttentionParams& p = params.attention;
  const uint slabs =
      divide_up(larger(uint(p.width), kByKeys ? uint(p.value_width) : 0u), uint(kSlab));
  const int column = int(at.group % slabs) * kSlab, member = int(at.member);
  const typename Softmax::Place block(params, summary, at.group / slabs);
  Softmax softmax(block, mask, at.member);
  Tiles tiles(scratch, block.own(kByKeys ? k : q, 0), block.own(kByKeys ? v : g, 1), at);
  device const T* upper = kByKeys ? q : k;
  device const T* lower = kByKeys ? g : v;
  Trip trip = block.start();
  const bool carries = kByKeys && member < 3 * kWalked / 4;
  Bits128 coming = {};
  if (block.has(trip)) {
    tiles.stage(block.others(upper, 0, trip), block.others(lower, 1, trip));
    if (carries) coming = read(block.known(known, trip, at.member));
  }
  NUVEC_UNROLL for (int r = 0; r < (kByKeys ? 0 : int(Softmax::kRows)); r++) {
    softmax.learn(r, softmax.template part_of_mean<Tiles::kAligned>(r, g, result),
                  read(statistics + softmax.number(r)), sinks, known, by_sinks, column == 0);
  }
  LaneSums<Tiles::kTiles, kSlab> sums, of_values;
  sums.clear(), of_values.clear();

  NUVEC_ROLLED for (int turn = 0; block.has(trip); turn ^= 1) {
    const Trip next = block.after(trip);
    threadgroup float* walked = tiles.spare() + turn * 3 * kWalked;
    if (carries) write(reinterpret_cast<threadgroup Bits128*>(walked) + member, coming);
    tiles.arrive();
    typename Softmax::Scores scores, slopes;
    tiles.dots(scores, 0);
    tiles.dots(slopes, 1);
    if (block.has(next)) {
      tiles.stage(block.others(upper, 0, next), block.others(lower, 1, next));
      if (carries) coming = read(block.known(known, next, at.member));
    }
    tiles.template finish<1>(scores);
    softmax.weigh(scores, trip, walked);
    tiles.template finish<0>(slopes);
    softmax.differentiate(slopes, scores, walked);
    if (kByKeys) tiles.add(of_values.at, scores, 1, column);
    tiles.add(sums.at, slopes, 0, column);
    tiles.template finish<0>(sums.at);
    if (kByKeys) tiles.template finish<0>(of_values.at);
    trip = next;
  }
  softmax.template store<kSlab, Tiles::kAligned>(sums, out, 0, column);
  if (kByKeys) softmax.template store<kSlab, Tiles::kAligned>(of_values, by_values, 1, column);
}
