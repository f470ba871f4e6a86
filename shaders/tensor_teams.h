// The counterpart of `WarpRows` for Hopper, and the attention that overlaps its products.

template <typename T, int kWidth, int kTeams>
struct TeamRows {
  enum { kThreads = 128 * kTeams, kTiles = 1, kChunks = kWidth / 8, kStep = kChunks };
  enum { kOwn = 64 * kTeams };

  static Bits128* start(Bits128* scratch) {
    return scratch + (0 - reinterpret_cast<ulong>(scratch)) % 1024 / 16;
  }
  static int place(int rows, int row, int chunk) {
    return (chunk / 8 * rows + row) * 8 + (chunk ^ row) % 8;
  }
  static void arrive() {
    await_copies();
    publish_rows();
    barrier();
  }
  static void begin() { begin_products(); }
  template <typename... Sums>
  static void finish(Sums&... sums) {
    commit_products();
    await_products<0>();
    (settle(sums[0]), ...);
  }

  template <int kParts>
  static void dots(float (&out)[1][kParts][4], const Bits128* own, const Bits128* others,
                   Position at) {
    own += shuffle(at.member / 128, 0) * 64 * 8;
    team_dots<false>(T(), out[0], own, others);
    NUVEC_UNROLL for (int d = 2; d < kChunks; d += 2)
      team_dots<true>(T(), out[0], own + place(kOwn, 0, d), others + place(8 * kParts, 0, d));
  }

  // The same with the own rows in registers, which halves the reads of threadgroup memory.
  template <int kParts>
  static void dots(float (&out)[1][kParts][4], const uint (&own)[kChunks / 2][4],
                   const Bits128* others) {
    team_product<false, true>(T(), out[0], own[0], others, 1);
    NUVEC_UNROLL for (int d = 2; d < kChunks; d += 2)
      team_product<true, true>(T(), out[0], own[d / 2], others + place(8 * kParts, 0, d), 1);
  }

  template <int kSteps>
  static void add(float (&sums)[1][kChunks][4], const uint (&weights)[kSteps][4],
                  const Bits128* others) {
    NUVEC_UNROLL for (int n = 0; n < kSteps; n++)
      team_product<true, false>(T(), sums[0], weights[n], others + 16 * 8 * n, 16 * 8 * kSteps);
  }
  template <int kParts>
  static void add(float (&sums)[1][kChunks][4], const float (&weights)[1][kParts][4],
                  const Bits128* others, Position) {
    uint rounded[kParts / 2][4];
    NUVEC_UNROLL for (int n = 0; n < kParts / 2; n++)
      as_operand<T>(rounded[n], weights[0], n);
    settle(sums[0]);
    begin_products();
    add(sums, rounded, others);
  }
};

// A turn has two halves: a team starts its products with one block of values and the next of keys,
// and then weighs those keys. The second team is half a turn behind, so that one multiplies while
// the other weighs. That takes three blocks in threadgroup memory.
template <typename T, int kWidth, int kTeams, int kKeys>
inline void team_attention(const T* q, const T* k, const T* v, const uchar* mask,
                           const float* sinks, T* out, const AttentionParams& p, Bits128* scratch,
                           Position at) {
  typedef TeamRows<T, kWidth, kTeams> Rows;
  constexpr int kMatrix = kKeys * Rows::kStep;
  QueryBlock<T, Rows, kKeys, false> block(k, v, mask, sinks, p, at);
  Bits128* const held_q = Rows::start(scratch);
  auto held = [&](uint turn) { return held_q + Rows::kOwn * Rows::kStep + turn % 3 * 2 * kMatrix; };
  auto stage = [&](int turn) {
    block.stage_keys(held(turn), turn * kKeys);
    if (turn && (turn - 1) * kKeys < block.end)
      block.stage_values(held(turn) + kMatrix, (turn - 1) * kKeys);
  };
  const bool behind = at.member >= 128;
  float scores[1][kKeys / 8][4], shrink[2];
  uint weights[kKeys / 16][4];
  auto round_weights = [&] {
    NUVEC_UNROLL for (int n = 0; n < kKeys / 16; n++)
      as_operand<T>(weights[n], scores[0], n);
    settle(block.sums[0]);
    if (kTeams > 1) barrier();
  };
  block.stage_queries(held_q, q);
  stage(0);
  Rows::arrive();
  stage(1);
  uint queries[Rows::kChunks / 2][4];
  NUVEC_UNROLL for (int d = 0; d < Rows::kChunks; d += 2) {
    const int row = at.member / kSimd * 16 + at.member % 16, chunk = d + at.member % kSimd / 16;
    load_matrices<false>(queries[d / 2], held_q + Rows::place(Rows::kOwn, row, chunk));
  }
  if (behind) Rows::arrive();
  Rows::begin();
  Rows::dots(scores, queries, held(0));
  Rows::finish(scores);
  Rows::arrive();
  stage(2);
  block.weigh(scores, 0, shrink);
  round_weights();

  int turn = 1;
  for (; turn * kKeys < block.end; turn++) {
    Rows::begin();
    Rows::dots(scores, queries, held(turn));
    commit_products();
    Rows::add(block.sums, weights, held(turn) + kMatrix);
    commit_products();
    Rows::arrive();
    stage(turn + 2);
    await_products<1>();
    settle(scores[0]);
    block.weigh(scores, turn * kKeys, shrink);
    await_products<0>();
    settle(block.sums[0]);
    block.rescale(shrink);
    round_weights();
  }
  Rows::begin();
  Rows::add(block.sums, weights, held(turn) + kMatrix);
  if (kTeams > 1 && !behind) barrier();
  Rows::finish(block.sums);
  block.store(out);
}
