// The tile of Hopper's wgmma, held by two warpgroups, and its main loop of asynchronous copies.

// As `wgmma.h` describes it.
template <int kSide>
struct WgmmaLayout : StoredLayout<WgmmaLayout<kSide>> {
  enum { kSize = kSide * 8 };

  template <typename Shape>
  static int at(int line, int chunk) {
    return (chunk / 8 * Shape::kLines + line) * 8 + ((chunk ^ line) & 7);
  }
};

template <typename T, int kHeight, int kWidth, int kPanelDepth, int kPanels>
struct WgmmaTile {
  static_assert(kPanelDepth == 64, "a line along the depth is one swizzle of 128 bytes");
  typedef T Stored;
  typedef WgmmaLayout<kHeight> Left;
  typedef WgmmaLayout<kWidth> Right;
  enum { kRows = kHeight, kColumns = kWidth, kDepth = kPanelDepth, kStages = kPanels };
  enum { kTeam = 256, kDown = kHeight / 128, kStrips = 2 * kDown, kStripColumns = kWidth };
  float sums[kDown][kWidth / 8][4];

  static int row(int strip, int i, uint member) {
    return strip / 2 * 128 + member / kSimd * 16 + strip % 2 * 8 + i;
  }
  static int column(uint) { return 0; }

  void clear() {
    NUVEC_UNROLL for (int n = 0; n < kDown * kWidth / 2; n++)
      sums[n / (kWidth / 2)][n / 4 % (kWidth / 8)][n % 4] = 0.0f;
  }

  // 64 positions of a side take 512 chunks, whichever way they lie.
  template <typename A, typename B>
  void add(A, B, const Bits128* left, const Bits128* right, uint warpgroup) {
    begin_wgmma();
    NUVEC_UNROLL for (int n = 0; n < 4 * kDown; n++) {
      const int i = n % kDown, k = n / kDown;
      wgmma_staged<true, !A::kAlong, !B::kAlong>(
          T(), sums[i], left + (2 * i + warpgroup) * 512 + k * (A::kAlong ? 2 : 128),
          right + k * (B::kAlong ? 2 : 128), 512);
    }
    commit_wgmma();
  }

  void settle_sums() {
    NUVEC_UNROLL for (int i = 0; i < kDown; i++)
      settle(sums[i]);
  }

  void spill(int strip, float* to, int step, uint lane) const {
    spill_half(sums[strip / 2], strip % 2, to, step, lane);
  }
};

// Any other loader keeps a panel ahead in its registers.
template <typename Layout, typename Other>
inline void send(Other& loader, Bits128* panel, int k) {
  if (k == 0) loader.fetch(0);
  loader.stage(Layout(), panel);
  loader.fetch(k + 64);
}

// With four stages or more, the matmuls of one are still running when those of the next start.
// With three, a second threadgroup on the core fills that gap.
template <typename T, int kHeight, int kWidth, int kStages, typename Left, typename Right>
inline void main_loop(WgmmaTile<T, kHeight, kWidth, 64, kStages>& tile, Left& left, Right& right,
                      int depth, Bits128* scratch, Position at) {
  constexpr int kRunning = kStages > 3, kAhead = kStages - 1 - kRunning;
  constexpr int kLeft = WgmmaLayout<kHeight>::kSize, kStage = kLeft + WgmmaLayout<kWidth>::kSize;
  scratch += (0 - reinterpret_cast<ulong>(scratch)) % 1024 / 16;
  auto start = [&](uint trip) {
    if (int(trip) * 64 < depth) {
      send<WgmmaLayout<kHeight>>(left, scratch + trip % kStages * kStage, trip * 64);
      send<WgmmaLayout<kWidth>>(right, scratch + trip % kStages * kStage + kLeft, trip * 64);
    }
    commit_copies();
  };
  const uint warpgroup = shuffle(at.member / 128, 0);
  NUVEC_ROLLED for (uint trip = 0; trip < kAhead; trip++)
    start(trip);
  tile.settle_sums();
  NUVEC_ROLLED for (uint trip = 0; int(trip) * 64 < depth; trip++) {
    await_commits<kAhead - 1>();
    publish_rows();
    barrier();
    const Bits128* held = scratch + trip % kStages * kStage;
    tile.add(typename Left::Form(), typename Right::Form(), held, held + kLeft, warpgroup);
    start(trip + kAhead);
    await_wgmma<kRunning>();
  }
  await_wgmma<0>();
  tile.settle_sums();
}
