// Attention on Hopper, with warp specialization: one warpgroup copies, and two multiply and weigh.
// A threadgroup stays for many blocks of queries, so that the copies for one overlap the end of
// another.

// Matrices of 128 rows pass from the warpgroup that copies to the others through a ring of slots.
template <typename Rows, int kSlots>
struct Ring {
  enum { kMatrix = 128 * Rows::kStep, kSignals = 2 * kSlots };
  Bits128* const slots;
  Signal* const signals;  // per slot: that it is full, and that it is empty
  uint slot = 0, lap = 0;

  explicit Ring(Bits128* scratch)
      : slots(scratch), signals(reinterpret_cast<Signal*>(scratch + kSlots * kMatrix)) {}

  void open() const {
    for (int i = 0; i < kSignals; i++) open_signal(signals + i, i % 2 ? 256 / kSimd : 128);
  }
  uint advance() {
    const uint taken = slot++;
    if (slot == kSlots) slot = 0, lap ^= 1;
    return taken;
  }
  Bits128* matrix(uint taken) const { return slots + taken * kMatrix; }

  uint next_empty() { return await_signal(signals + 2 * slot + 1, lap ^ 1), advance(); }
  void filled(uint taken) const { publish_rows(), give_signal(signals + 2 * taken); }
  uint next_full() { return await_signal(signals + 2 * slot, lap), advance(); }
  void emptied(uint taken, uint member) const {
    if (member % kSimd == 0) give_signal(signals + 2 * taken + 1);
  }
};

// Threadgroups take blocks in turn, forwards and then backwards, which evens out a causal mask.
template <typename Work>
inline void for_each_block(const AttentionParams& p, Position at, Work work) {
  const uint count = uint(p.batch * p.heads) * divide_up(uint(p.queries), 128u);
  NUVEC_ROLLED for (uint round = 0;; round++) {
    const uint number = round * gridDim.x + (round % 2 ? gridDim.x - 1 - at.group : at.group);
    if (number >= count) return;
    work(QueryBlock<128>(p, number));
  }
}

// The order of a block's matrices: queries, keys, then keys and the values before them, values.
template <typename T, int kWidth, typename Slots>
inline void copy_blocks(const T* q, const T* k, const T* v, const AttentionParams& p, Slots ring,
                        Position at) {
  int pending = -1;
  auto send = [&](RowSpan<T> rows) {
    const uint taken = ring.next_empty();
    stage_rows<WarpgroupRows<T, kWidth, 1>, 128>(ring.matrix(taken), rows, at.member);
    commit_copies();
    await_commits<1>();
    if (pending >= 0) ring.filled(pending);
    pending = taken;
  };
  for_each_block(p, at, [&](QueryBlock<128> block) {
    send(block.queries(q));
    NUVEC_ROLLED for (int key = 0; key - 128 < block.end; key += 128) {
      if (key < block.end) send(block.keys(k, key));
      if (key) send(block.values(v, key - 128));
    }
  });
  await_copies();
  ring.filled(pending);
}

// A warpgroup starts its matmuls with one block of values and the next of keys, and then weighs
// those keys. The two warpgroups start theirs in ping-pong, so that one multiplies while the other
// weighs.
template <typename T, int kWidth, typename Slots>
inline void attend_blocks(const float* sinks, T* out, const AttentionParams& p, Slots ring,
                          Signal* ping_pong, Position at) {
  typedef WarpgroupRows<T, kWidth, 2> Rows;
  const uint warpgroup = shuffle(at.member / 128, 0);
  uint phase = warpgroup ^ 1;
  auto begin_turn = [&] {
    await_signal(ping_pong + warpgroup, phase);
    phase ^= 1;
    Rows::begin();
  };
  auto pass_turn = [&] {
    commit_wgmma();
    if (at.member % kSimd == 0) give_signal(ping_pong + (warpgroup ^ 1));
  };
  for_each_block(p, at, [&](QueryBlock<128> block) {
    RunningSoftmax<T, 128, 2, 128, false> softmax(block, nullptr, sinks, at.member);
    LaneSums<1, kWidth> lane;
    float scores[1][16][4], shrink[2];
    uint queries[Rows::kChunks / 2][4], weights[8][4];
    auto round_weights = [&] {
      NUVEC_UNROLL for (int n = 0; n < 8; n++)
        as_operand<T>(weights[n], scores[0], n);
      settle(lane.sums[0]);
    };
    const uint own = ring.next_full();
    NUVEC_UNROLL for (int d = 0; d < Rows::kChunks; d += 2) {
      const int row = at.member / kSimd * 16 + at.member % 16, chunk = d + at.member % kSimd / 16;
      load_matrices<false>(queries[d / 2], ring.matrix(own) + Rows::place(128, row, chunk));
    }
    uint keys = ring.next_full();
    begin_turn();
    Rows::dots(scores, queries, ring.matrix(keys));
    pass_turn();
    await_wgmma<0>();
    settle(scores[0]);
    ring.emptied(own, at.member);
    ring.emptied(keys, at.member);
    softmax.weigh(scores, 0, shrink);
    round_weights();

    NUVEC_ROLLED for (int key = 128; key < block.end; key += 128) {
      keys = ring.next_full();
      const uint values = ring.next_full();
      begin_turn();
      Rows::dots(scores, queries, ring.matrix(keys));
      commit_wgmma();
      Rows::add(lane.sums, weights, ring.matrix(values));
      pass_turn();
      await_wgmma<1>();
      settle(scores[0]);
      ring.emptied(keys, at.member);
      softmax.weigh(scores, key, shrink);
      await_wgmma<0>();
      settle(lane.sums[0]);
      ring.emptied(values, at.member);
      if (softmax.shrinks(shrink)) lane.scale(shrink);
      round_weights();
    }
    const uint values = ring.next_full();
    Rows::begin();
    Rows::add(lane.sums, weights, ring.matrix(values));
    Rows::finish(lane.sums);
    ring.emptied(values, at.member);
    softmax.store(lane, out);
  });
}

template <typename T, int kWidth, int kSlots>
inline void hopper_attention(const T* q, const T* k, const T* v, const uchar*, const float* sinks,
                             T* out, const AttentionParams& p, Bits128* scratch, Position at) {
  typedef WarpgroupRows<T, kWidth, 2> Rows;
  const Ring<Rows, kSlots> ring(Rows::start(scratch));
  Signal* const ping_pong = ring.signals + ring.kSignals;
  if (at.member == 0) {
    ring.open();
    for (int warpgroup = 0; warpgroup < 2; warpgroup++)
      open_signal(ping_pong + warpgroup, 128 / kSimd);
  }
  barrier();
  if (shuffle(at.member / 128, 0) == 0) {
    keep_registers<40>();
    copy_blocks<T, kWidth>(q, k, v, p, ring, at);
  } else {
    keep_registers<232>();
    attend_blocks<T, kWidth>(sinks, out, p, ring, ping_pong,
                             {at.group, at.member - 128, at.beside});
  }
}
