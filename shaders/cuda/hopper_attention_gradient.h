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
      ring.sent(slot);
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
    // A trip's dot products start together with the sums of the one before it. No matmul is left
    // running at the end of the loop: ptxas 13.0 then gives the registers of `own` away.
    typename Softmax::Scores scores, slopes;
    uint rounded[2][4][4];
    auto dots = [&](uint slot) {
      Rows::dots(scores, own[0], ring.matrix(slot));
      Rows::commit();
      Rows::dots(slopes, own[1], ring.matrix(slot) + kLower);
      Rows::commit();
    };
    auto add = [&](uint slot) {
      Rows::add(sums.at, rounded[0], ring.matrix(slot));
      if (kByKeys) Rows::add(of_values.at, rounded[1], ring.matrix(slot) + kLower);
      Rows::commit();
    };
    auto release = [&](uint slot) {
      Rows::template finish<0>(sums.at);
      if (kByKeys) settle(of_values.at[0]);
      ring.emptied(slot, member);
    };
    auto known_in = [&](uint slot) {
      return reinterpret_cast<const float*>(walked + slot * kKnown);
    };
    auto round = [&] {
      NUVEC_UNROLL for (int n = 0; n < 4; n++)
        as_operand<T>(rounded[0][n], slopes[0], n), as_operand<T>(rounded[1][n], scores[0], n);
    };
    if (Trip trip = block.start(); block.has(trip)) {
      uint slot = ring.next_full();
      ring.begin();
      dots(slot);
      Rows::template finish<1>(scores);
      softmax.weigh(scores, trip, known_in(slot));
      Rows::template finish<0>(slopes);
      softmax.differentiate(slopes, scores, known_in(slot));
      round();
      NUVEC_ROLLED while (block.has(trip = block.after(trip))) {
        const uint before = slot;
        slot = ring.next_full();
        ring.begin();
        dots(slot);
        add(before);
        Rows::template finish<2>(scores);
        softmax.weigh(scores, trip, known_in(slot));
        Rows::template finish<1>(slopes);
        softmax.differentiate(slopes, scores, known_in(slot));
        release(before);
        round();
      }
      Rows::begin();
      add(slot);
      release(slot);
    }
    softmax.template store<kWidth, true>(sums, out, 0, 0);
    if (kByKeys) softmax.template store<kWidth, true>(of_values, by_values, 1, 0);
  };

  const uint heads = uint(p.heads) / (kByKeys ? uint(p.group) : 1u);
  specialize(slots, uint(p.batch) * heads * divide_up(uint(kByKeys ? p.keys : p.queries), 128u), at,
             copy, multiply);
}
