// Up to kRows rows of `x` times a transposed affine matrix of 4 bits, on NVIDIA's tensor cores.
//
// A threadgroup takes 32 * kBlocks rows of the matrix. The codes, their scales and `x` pass through
// threadgroup memory in stages, and a SIMD group multiplies 32 of each stage's depth. `x` is most
// of a stage, so the codes are also prefetched far ahead. A row has an even number of scales.

// `stage` starts the copies from a depth on, and `use` gets them. A stage has `size` chunks.
template <int kStages, int kDepth, typename Stage, typename Use>
inline void in_stages(Bits128* scratch, int size, int depth, Stage stage, Use use) {
  auto start = [&](uint trip) {
    if (int(trip) * kDepth < depth) stage(scratch + trip % kStages * size, trip * kDepth);
    commit_copies();
  };
  NUVEC_UNROLL for (int trip = 0; trip < kStages - 1; trip++)
    start(trip);
  NUVEC_ROLLED for (uint trip = 0; int(trip) * kDepth < depth; trip++) {
    await_commits<kStages - 2>();
    barrier();
    start(trip + kStages - 1);
    use(scratch + trip % kStages * size);
  }
  barrier();
}

template <typename T, int kRows, int kBlocks, int kStages, typename Out>
inline void staged_quantized(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint*, Out out, const QuantizedParams& p, Bits128* scratch,
                             Position at) {
  constexpr int kColumns = 32 * kBlocks, kParts = kThreads / kSimd, kDepth = 32 * kParts;
  constexpr int kLead = kParts * kDepth;
  // In chunks of 16 bytes: padded rows of codes, then 8 scales and 8 biases for each, and then the
  // rows of `x`, of which the odd ones have their runs of 64 bytes exchanged in pairs.
  constexpr int kCodeStep = kParts + 1, kScales = kColumns * kCodeStep;
  constexpr int kGiven = kScales + 2 * kColumns, kStage = kGiven + kRows * kDepth / 8;
  const int lane = at.member % kSimd, part = at.member / kSimd, depth = int(p.k);
  const long first = long(at.group) * kColumns;
  const int rows = int(p.m), columns = int(lesser(p.n - first, long(kColumns)));
  const int per_group = lowest_bit(uint(p.group)), groups = depth >> per_group;

  // What this thread copies of each stage. A row beyond the end repeats the last.
  const int own_row = at.member / kParts, own = at.member % kParts;
  const uint *codes[kBlocks], *scalings[kBlocks];
  const T* given[kRows / 8];
  NUVEC_UNROLL for (int b = 0; b < kBlocks; b++) {
    const long row = first + lesser(32 * b + own_row, columns - 1);
    const T* const table = own < 4 ? reinterpret_cast<const T*>(scales) : biases;
    codes[b] = w + row * (depth / 8) + 4 * own;
    scalings[b] = reinterpret_cast<const uint*>(table + row * groups) + own % 4;
  }
  NUVEC_UNROLL for (int t = 0; t < kRows / 8; t++)
    given[t] = x + lesser(8 * t + part, rows - 1) * p.x_step + 8 * lane;
  auto prefetch_from = [&](int k) {
    NUVEC_UNROLL for (int b = 0; b < kBlocks; b++) {
      if (k + own * kDepth < depth) prefetch(codes[b] + (k + own * (kDepth - 32)) / 8);
      if (own % 4 == 0 && k < depth) prefetch(scalings[b] + (k >> per_group) / 2);
    }
  };
  prefetch_from(0);
  await_predecessor(at.beside);

  auto stage = [&](Bits128* held, uint k) {
    const uint left = depth - k, pair = k >> per_group >> 1;
    NUVEC_UNROLL for (int b = 0; b < kBlocks; b++) {
      copy_later(held + (32 * b + own_row) * kCodeStep + own, codes[b] + k / 8, 32 * own < left);
      copy_word_later(reinterpret_cast<uint*>(held + kScales) + kThreads * b + at.member,
                      scalings[b] + pair, own % 4 * 2 < left >> per_group);
    }
    NUVEC_UNROLL for (int t = 0; t < kRows / 8; t++)
      copy_later(held + kGiven + (8 * t + part) * kSimd + (lane ^ part % 2 * 4), given[t] + k,
                 8 * lane < left);
    if (k % kLead == 2 * kDepth) prefetch_from(k - 2 * kDepth + kLead);
  };
  float sums[2 * kBlocks][kRows / 8][4] = {};
  in_stages<kStages, kDepth>(scratch, kStage, depth, stage, [&](const Bits128* held) {
    const T* const table =
        reinterpret_cast<const T*>(held + kScales + lane / 4 * 2) + (32 * part >> per_group);
    Bits128 right[kRows / 8];
    NUVEC_UNROLL for (int t = 0; t < kRows / 8; t++)
      right[t] = read(held + kGiven + (8 * t + lane / 4) * kSimd + (4 * part ^ lane % 8));
    NUVEC_UNROLL for (int b = 0; b < kBlocks; b++) {
      uint words[4], a[4];
      T factors[4], offsets[4];
      load_matrices<false>(words, held + (32 * b + lane) * kCodeStep + part);
      NUVEC_UNROLL for (int r = 0; r < 4; r++) {
        factors[r] = read(table + 16 * (32 * b + 8 * r));
        offsets[r] = read(table + 16 * (32 * b + 8 * r) + 8);
      }
      NUVEC_UNROLL for (int step = 0; step < 4; step++) {
        const int stripe = step % 2, half = step / 2;
        NUVEC_UNROLL for (int j = 0; j < 4; j++) {
          const int r = 2 * stripe + j % 2;
          a[j] = affine_pair(words[r], 4 * half + j / 2 * 2, factors[r], offsets[r]);
        }
        NUVEC_UNROLL for (int t = 0; t < kRows / 8; t++)
          mma(T(), sums[2 * b + stripe][t], a, right[t].at[2 * half], right[t].at[2 * half + 1]);
      }
    }
  });

  constexpr int kWide = 32 + 4;  // spreads a write over all banks
  float* const parts = reinterpret_cast<float*>(scratch);
  NUVEC_UNROLL for (int b = 0; b < kBlocks; b++) {
    if (b) barrier();
    NUVEC_UNROLL for (int n = 0; n < kRows; n++) {
      const int t = n / 8, stripe = n / 4 % 2, i = n % 4;
      const int row = 8 * t + lane % 4 * 2 + i % 2, column = 16 * stripe + i / 2 * 8 + lane / 4;
      parts[(part * kRows + row) * kWide + column] = sums[2 * b + stripe][t][i];
    }
    barrier();
    NUVEC_UNROLL for (int t = 0; t < kRows / 8; t++) {
      const int row = 8 * t + part, column = 32 * b + lane;
      float sum = 0.0f;
      NUVEC_UNROLL for (int i = 0; i < kParts; i++)
        sum += parts[(i * kRows + row) * kWide + lane];
      if (row < rows && column < columns) put(out + row * p.n + first + column, sum);
    }
  }
}
