// Warp specialization for attention on Hopper: one warpgroup copies, and two multiply and weigh.
// A threadgroup stays for many blocks, so that the copies for one overlap the end of another.

// Matrices of 128 rows pass from the warpgroup that copies to the others through a ring of slots.
template <typename T, int kWidth, int kSlots>
struct Ring {
  typedef WarpgroupRows<T, kWidth, 2> Rows;
  enum { kMatrix = 128 * Rows::kStep, kSignals = 2 * kSlots };
  Bits128* const slots;
  Signal* const signals;  // per slot: that it is full, and that it is empty
  uint slot = 0, lap = 0;

  explicit Ring(Bits128* scratch)
      : slots(Rows::start(scratch)), signals(reinterpret_cast<Signal*>(matrix(kSlots))) {}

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
  // The slot is full when these copies end.
  void send(RowSpan<T> rows, uint member) {
    const uint taken = next_empty();
    stage_rows<WarpgroupRows<T, kWidth, 1>, 128>(matrix(taken), rows, member);
    signal_copies(signals + 2 * taken);
  }

  uint next_full() { return await_signal(signals + 2 * slot, lap), advance(); }
  // Starts matmuls on the full slots. In the writer this fence would wait for all its copies.
  static void begin() { publish_rows(), begin_wgmma(); }
  void emptied(uint taken, uint member) const {
    if (member % kSimd == 0) give_signal(signals + 2 * taken + 1);
  }
  // A SIMD group's 16 rows of the next matrix, as left operands.
  void take(uint (&rows)[Rows::kChunks / 2][4], uint member) {
    const uint taken = next_full(), row = member / kSimd * 16 + member % 16;
    NUVEC_UNROLL for (int d = 0; d < Rows::kChunks; d += 2)
      load_matrices<false>(rows[d / 2], matrix(taken) + Rows::place(128, row, d + member / 16 % 2));
    emptied(taken, member);
  }
};

// Threadgroups take blocks in turn, forwards and then backwards, which evens out a causal mask.
template <typename Work>
inline void in_turns(uint count, Position at, Work work) {
  NUVEC_ROLLED for (uint round = 0;; round++) {
    const uint number = round * gridDim.x + (round % 2 ? gridDim.x - 1 - at.group : at.group);
    if (number >= count) return;
    work(number);
  }
}

// Each role is given the ring, a block's number, and the thread's place among those of its role.
template <typename Slots, typename Copy, typename Multiply>
inline void specialize(Slots ring, uint blocks, Position at, Copy copy, Multiply multiply) {
  if (at.member == 0) ring.open();
  barrier();
  if (shuffle(at.member / 128, 0) == 0) {
    keep_registers<Slots::kMatrix == 1024 ? 56 : 40>();
    in_turns(blocks, at, [&](uint number) { copy(ring, number, at.member); });
    await_copies();
  } else {
    keep_registers<Slots::kMatrix == 1024 ? 224 : 232>();
    in_turns(blocks, at, [&](uint number) { multiply(ring, number, at.member - 128); });
  }
}
