// The counterpart of `WarpRows` for Hopper.

template <typename T, int kWidth, int kWarpgroups>
struct WarpgroupRows {
  enum { kThreads = 128 * kWarpgroups, kTiles = 1, kChunks = kWidth / 8, kStep = kChunks };
  enum { kOwn = 64 * kWarpgroups };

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
  static void begin() { begin_wgmma(); }
  static void commit() { commit_wgmma(); }
  // Waits for all but the last kLeft commits.
  template <int kLeft, typename Sums>
  static void finish(Sums& sums) {
    await_wgmma<kLeft>();
    settle(sums[0]);
  }

  template <int kParts>
  static void dots(float (&out)[1][kParts][4], const Bits128* own, const Bits128* others,
                   Position at) {
    own += shuffle(at.member / 128, 0) * 64 * 8;
    wgmma_staged<false>(T(), out[0], own, others);
    NUVEC_UNROLL for (int d = 2; d < kChunks; d += 2)
      wgmma_staged<true>(T(), out[0], own + place(kOwn, 0, d), others + place(8 * kParts, 0, d));
  }

  // The same with the own rows in registers, which halves the reads of threadgroup memory.
  template <int kParts>
  static void dots(float (&out)[1][kParts][4], const uint (&own)[kChunks / 2][4],
                   const Bits128* others) {
    wgmma<false, true>(T(), out[0], own[0], others, 1);
    NUVEC_UNROLL for (int d = 2; d < kChunks; d += 2)
      wgmma<true, true>(T(), out[0], own[d / 2], others + place(8 * kParts, 0, d), 1);
  }

  template <int kColumns, int kSteps>
  static void add(float (&sums)[1][kColumns][4], const uint (&weights)[kSteps][4],
                  const Bits128* others) {
    NUVEC_UNROLL for (int n = 0; n < kSteps; n++)
      wgmma<true, false>(T(), sums[0], weights[n], others + 16 * 8 * n, 16 * 8 * kSteps);
  }
  template <int kColumns, int kParts>
  static void add(float (&sums)[1][kColumns][4], const float (&weights)[1][kParts][4],
                  const Bits128* others, Position) {
    uint rounded[kParts / 2][4];
    NUVEC_UNROLL for (int n = 0; n < kParts / 2; n++)
      as_operand<T>(rounded[n], weights[0], n);
    settle(sums[0]);
    begin_wgmma();
    add(sums, rounded, others);
  }
};
