// Takes the place of `BySimdGroups` in `staged_quantized.h`, on Hopper.

struct ByWarpgroups {
  enum { kBatch = 4 };
  static void publish() { publish_rows(); }
  template <typename T, int kTiles>
  static void add(T, float (&sums)[kTiles][4], const uint (&a)[kBatch][4], const Bits128* x,
                  int place, int) {
    begin_wgmma();
    NUVEC_UNROLL for (int b = 0; b < kBatch; b++)
      wgmma<true, true>(T(), sums, a[b], x, 1, place + b * 64 * kTiles);
    commit_wgmma();
    await_wgmma<1>();
  }
  template <int kTiles>
  static void finish(float (&sums)[kTiles][4]) {
    await_wgmma<0>();
    settle(sums);
  }
};
