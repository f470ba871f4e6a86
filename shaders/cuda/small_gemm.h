// A GEMM in float32 that is too small to fill the GPU with large blocks.
//
// A threadgroup takes 32 × 32 results. Its SIMD groups each sum all of them over a part of every
// stage, so that a lane still has 8 × 4 sums to spend its reads on.

enum { kSide = 32, kStageDepth = 128, kStageChunks = kSide * (kStageDepth / 4 + 1) };

// One operand's part of a stage, which lies in memory along the depth or across it.
template <bool kAlong, int kOwn>
struct StagedSide {
  typedef StageRows<(kAlong ? kStageDepth : kSide) / 4, kAlong> Rows;

  static void stage(Bits128* target, const float* x, int step, int length, int k, int depth,
                    uint member) {
    const RowSpan<float> along = {x + k, step, length, depth - k},
                         across = {x + long(k) * step, step, depth - k, length};
    stage_rows<Rows, kAlong ? kSide : kStageDepth>(target, kAlong ? along : across, member);
  }

  // The i-th of the kOwn rows or columns of a lane that is `rank` among those that differ in them.
  static int own(int rank, int i) { return kAlong ? rank + kSide / kOwn * i : kOwn * rank + i; }

  // Those at four depths from k on.
  static void fetch(float (&values)[4][kOwn], const Bits128* held, int rank, int k) {
    NUVEC_UNROLL for (int n = 0; n < kOwn; n++) {
      const Bits128 four =
          read(held + (kAlong ? Rows::place(0, own(rank, n), k / 4)
                              : Rows::place(0, k + n % 4, own(rank, 0) / 4 + n / 4)));
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        (kAlong ? values[j][n] : values[n % 4][n / 4 * 4 + j]) = as_type<float>(four.at[j]);
    }
  }
};

template <bool kLeftTransposed, bool kRightTransposed, int kStages, typename Out>
inline void small_gemm(const float* a, const float* b, Out out, const SplitGemmParams& p,
                       Bits128* scratch, Position at) {
  typedef StagedSide<!kLeftTransposed, 8> Left;
  typedef StagedSide<kRightTransposed, 4> Right;
  constexpr int kParts = kThreads / kSimd, kPartDepth = kStageDepth / kParts;
  const int lane = at.member % kSimd, part = at.member / kSimd, depth = int(p.k);
  const uint across = divide_up(uint(p.n), uint(kSide));
  const long top = at.group / across * kSide, first = at.group % across * kSide;
  const int rows = int(p.m - top), columns = int(p.n - first);
  a += top * (kLeftTransposed ? 1 : p.a_step);
  b += first * (kRightTransposed ? p.b_step : 1);

  float sums[8][4] = {};
  auto stage = [&](Bits128* held, int k) {
    Left::stage(held, a, int(p.a_step), rows, k, depth, at.member);
    Right::stage(held + kStageChunks, b, int(p.b_step), columns, k, depth, at.member);
  };
  in_stages<kStages, kStageDepth>(
      scratch, 2 * kStageChunks, depth, stage, [&](const Bits128* held) {
        NUVEC_UNROLL for (int k = 0; k < kPartDepth; k += 4) {
          float left[4][8], right[4][4];
          Left::fetch(left, held, lane / 8, part * kPartDepth + k);
          Right::fetch(right, held + kStageChunks, lane % 8, part * kPartDepth + k);
          NUVEC_UNROLL for (int n = 0; n < 4 * 32; n++) {
            float& sum = sums[n / 4 % 8][n % 4];
            sum = multiply_add(left[n / 32][n / 4 % 8], right[n / 32][n % 4], sum);
          }
        }
      });

  constexpr int kWide = kSide + (kLeftTransposed ? 1 : 8);  // spreads a write over the banks
  float* const parts = reinterpret_cast<float*>(scratch);
  NUVEC_UNROLL for (int n = 0; n < 32; n++) {
    const int row = Left::own(lane / 8, n / 4), column = Right::own(lane % 8, n % 4);
    parts[(part * kSide + row) * kWide + column] = sums[n / 4][n % 4];
  }
  join_parts<kParts, kSide, kSide, kWide>(parts, out + top * p.n + first, p.n, rows, columns, at);
}
