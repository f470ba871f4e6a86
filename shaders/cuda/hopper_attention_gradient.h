// The gradient of attention with warp specialization. The 128 own rows stay in registers.
//
// The order of a block's matrices: both sides of the own rows, and by the queries their result.
// Then each trip has one, with 64 rows of either side.

template <typename T, int kWidth, int kSlots, bool kByKeys, bool kMasked>
inline void hopper_attention_gradient(const T* q, const T* k, const T* v, const uchar* mask,
                                      const float* sinks, const T* g, const T* result,
                                      const Statistics* statistics, const uchar* summary,
                                      float* known, T* out, T* by_values, float* by_sinks,
                                      const GradientParams& params, Bits128* scratch, Position at) {
  typedef SoftmaxSlopes<T, 128, 1, 64, kByKeys, kMasked> Softmax;
  typedef typename Softmax::Place Place;
  typedef Ring<T, kWidth, kSlots> Slots;
  typedef typename Slots::Rows Rows;
  constexpr int kLower = Slots::kMatrix / 2, kKnown = 3 * 64 / 4;
  const AttentionParams& p = params.attention;
  const Slots slots(scratch);
  Bits128* const walked = reinterpret_cast<Bits128*>(slots.signals + slots.kSignals);

  auto copy = [&](Slots& ring, uint number, uint member) {
    const Place block(params, summary, number);
    ring.send(block.own(kByKeys ? k : q, 0), member);
    ring.send(block.own(kByKeys ? v : g, 1), member);
    if (!kByKeys) {
      ring.send(
          rows_of(result, p.out, block.batch, block.head, block.first, p.queries, p.value_width),
          member);
    }
    NUVEC_ROLLED for (Trip trip = block.start(); block.has(trip); trip = block.after(trip)) {
      const uint slot = ring.next_empty();
      ring.template copy<64>(ring.matrix(slot), block.others(kByKeys ? q : k, 0, trip), member);
      ring.template copy<64>(ring.matrix(slot) + kLower, block.others(kByKeys ? g : v, 1, trip),
                             member);
      if (kByKeys && member < kKnown)
        copy_later(walked + slot * kKnown + member, block.known(known, trip, member), true);
      ring.sent();
    }
  };

  auto multiply = [&](Slots& ring, uint number, uint member) {
    const Place block(params, summary, number);
    Softmax softmax(block, mask, member);
    uint own[2][Rows::kChunks / 2][4];
    Statistics given[2];
    NUVEC_UNROLL for (int r = 0; r < 2 && !kByKeys; r++)
      given[r] = statistics[softmax.number(r)];
    ring.take(own[0], member);
    ring.take(own[1], member);
    if (!kByKeys) {
      uint results[Rows::kChunks / 2][4];
      float means[2] = {};
      ring.take(results, member);
      NUVEC_UNROLL for (int i = 0; i < 4 * Rows::kChunks; i++) {
        const T a = {ushort(own[1][i / 8][i / 2 % 4] >> i % 2 * 16)},
                b = {ushort(results[i / 8][i / 2 % 4] >> i % 2 * 16)};
        means[i / 2 % 2] = multiply_add(widen(a), widen(b), means[i / 2 % 2]);
      }
      NUVEC_UNROLL for (int r = 0; r < 2; r++)
        softmax.learn(r, means[r], given[r], sinks, known, by_sinks, true);
    }
    LaneSums<1, kWidth> sums, of_values;
    sums.clear(), of_values.clear();
    int before = -1;
    // The sums of one trip are still being added when the next starts.
    NUVEC_ROLLED for (Trip trip = block.start(); block.has(trip); trip = block.after(trip)) {
      const uint slot = ring.next_full();
      const float* theirs = reinterpret_cast<const float*>(walked + slot * kKnown);
      const Bits128* const others = ring.matrix(slot);
      typename Softmax::Scores scores, slopes;
      Rows::begin();
      Rows::dots(scores, own[0], others);
      Rows::commit();
      Rows::dots(slopes, own[1], others + kLower);
      Rows::commit();
      Rows::template finish<1>(scores);
      if (before >= 0) ring.emptied(before, member);
      before = slot;
      softmax.weigh(scores, trip, theirs);
      Rows::template finish<0>(slopes);
      softmax.differentiate(slopes, scores, theirs);
      uint rounded[2][4][4];
      NUVEC_UNROLL for (int n = 0; n < 4; n++)
        as_operand<T>(rounded[0][n], slopes[0], n), as_operand<T>(rounded[1][n], scores[0], n);
      Rows::begin();
      Rows::add(sums.at, rounded[0], others);
      if (kByKeys) Rows::add(of_values.at, rounded[1], others + kLower);
      Rows::commit();
    }
    Rows::template finish<0>(sums.at);
    if (kByKeys) settle(of_values.at[0]);
    if (before >= 0) ring.emptied(before, member);
    softmax.template store<kWidth, true>(sums, out, 0, 0);
    if (kByKeys) softmax.template store<kWidth, true>(of_values, by_values, 1, 0);
  };

  const uint heads = uint(p.heads) / (kByKeys ? uint(p.group) : 1u);
  specialize(slots, uint(p.batch) * heads * divide_up(uint(kByKeys ? p.keys : p.queries), 128u), at,
             copy, multiply);
}
