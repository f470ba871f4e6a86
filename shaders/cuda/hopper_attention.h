// Attention with warp specialization.

// The order of a block's matrices: queries, keys, then keys and the values before them, values.
template <typename T, typename Slots, typename Queries>
inline void copy_block(const T* q, const T* k, const T* v, Slots& ring, Queries block,
                       uint member) {
  ring.send(block.queries(q), member);
  int key = block.begin(), before = -1;
  NUVEC_ROLLED for (; before < block.end; before = key, key = block.live(key + 128)) {
    if (key < block.end) ring.send(block.keys(k, key), member);
    if (before >= 0) ring.send(block.values(v, before), member);
  }
}

// The two warpgroups start their matmuls in ping-pong, so that one multiplies while the other
// weighs.
struct PingPong {
  Signal* const signals;
  const uint warpgroup;
  uint phase = warpgroup ^ 1;

  void begin_turn() {
    publish_rows();
    await_signal(signals + warpgroup, phase);
    phase ^= 1;
    begin_wgmma();
  }
  void pass_turn(uint member) const {
    commit_wgmma();
    if (member % kSimd == 0) give_signal(signals + (warpgroup ^ 1));
  }
};

// A warpgroup starts its matmuls with one block of values and the next of keys, and then weighs
// those keys. No matmul is left running at the end of the loop: ptxas 13.0 would then give the
// registers of `queries` away.
template <int kWidth, typename T, typename Slots, typename Softmax>
inline void attend_block(Slots& ring, PingPong& turns, Softmax softmax, Attended<T> results,
                         uint member) {
  typedef typename Slots::Rows Rows;
  LaneSums<1, kWidth> sums;
  float scores[1][16][4], shrink[2];
  uint queries[Rows::kChunks / 2][4], weights[8][4];
  auto round_weights = [&] {
    NUVEC_UNROLL for (int n = 0; n < 8; n++)
      as_operand<T>(weights[n], scores[0], n);
    settle(sums.at[0]);
  };
  int key = softmax.block.begin();
  sums.clear();
  ring.take(queries, member);
  uint keys = ring.next_full();
  turns.begin_turn();
  Rows::dots(scores, queries, ring.matrix(keys));
  turns.pass_turn(member);
  Rows::template finish<0>(scores);
  ring.emptied(keys, member);
  softmax.weigh(scores, key, shrink);
  round_weights();

  NUVEC_ROLLED while ((key = softmax.block.live(key + 128)) < softmax.block.end) {
    keys = ring.next_full();
    const uint values = ring.next_full();
    turns.begin_turn();
    Rows::dots(scores, queries, ring.matrix(keys));
    Rows::commit();
    Rows::add(sums.at, weights, ring.matrix(values));
    turns.pass_turn(member);
    Rows::template finish<1>(scores);
    ring.emptied(keys, member);
    softmax.weigh(scores, key, shrink);
    settle(scores[0]);
    Rows::template finish<0>(sums.at);
    ring.emptied(values, member);
    if (softmax.shrinks(shrink)) sums.scale(shrink);
    round_weights();
  }
  const uint values = ring.next_full();
  ring.begin();
  Rows::add(sums.at, weights, ring.matrix(values));
  Rows::commit();
  Rows::template finish<0>(sums.at);
  ring.emptied(values, member);
  softmax.template store<kWidth, true, false>(sums, results, 0);
}

template <typename T, int kWidth, int kSlots, bool kMasked>
inline void hopper_attention(const T* q, const T* k, const T* v, const uchar* mask,
                             const float* sinks, const uchar* summary, T* out,
                             Statistics* statistics, float* partials, const AttentionParams& p,
                             Bits128* scratch, Position at) {
  typedef RunningSoftmax<T, 128, 2, 128, kMasked> Softmax;
  typedef typename Softmax::Queries Queries;
  const Ring<T, kWidth, kSlots> slots(scratch);
  PingPong turns = {slots.signals + slots.kSignals, shuffle(at.member / 256, 0)};
  if (at.member < 2) open_signal(turns.signals + at.member, 128 / kSimd);
  specialize(
      slots, uint(p.batch * p.heads) * divide_up(uint(p.queries), 128u), at,
      [&](auto& ring, uint number, uint member) {
        copy_block(q, k, v, ring, Queries(p, summary, number), member);
      },
      [&](auto& ring, uint number, uint member) {
        attend_block<kWidth>(ring, turns, Softmax(Queries(p, summary, number), mask, sinks, member),
                             Attended<T>{out, statistics, partials}, member);
      });
}
