// One row of `x` times a transposed affine matrix of 4 bits, whose codes go to NVIDIA's tensor
// cores without their scales, so that nothing is rounded before the sum.
//
// A threadgroup takes some tiles of 16 rows, and its SIMD groups share out their slices. A slice is
// 8 pieces deep, and a piece is kUnits units of 32 values that share a scale. Each column of the
// right operand holds `x` for one piece, and zeros in the lanes that read another. So one right
// operand serves all steps of a slice, and a lane keeps the sums of the step with its two pieces.

struct QuantizedRowParams {
  QuantizedParams packed;
  long height, across;  // the rows of a threadgroup, and the threadgroups of a matrix
};

enum { kSliceRows = 16, kMostTiles = 8 };

// The 4-bit codes at bits 0 and 16, or if `high` at 4 and 20, over `code_scale`. As they stand they
// are subnormal. A base that was added to them would drown small terms beside a large one.
inline float code_scale(Float16) { return 512.0f; }
inline float code_scale(BFloat16) { return 64.0f; }
inline uint top_power(Float16, bool high) { return high ? 0x68006800 : 0x78007800; }
inline uint top_power(BFloat16, bool high) { return high ? 0x7d007d00 : 0x7f007f00; }
template <typename T>
inline uint scaled_codes(T, uint word, bool high) {
  return pair_fma(T(), word & (high ? 0xf000f0 : 0xf000f), top_power(T(), high), 0x80008000);
}

// Reads 16 bytes of weights that nothing will ask for soon. They are the first to leave the
// second-level cache, so that a large matrix does not evict what the next kernels need.
inline Bits128 read_once(const Bits128* p) {
#ifdef __CUDA_ARCH__
  ulong policy;
  Bits128 words;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(p), "l"(policy));
  return words;
#else
  return read(p);
#endif
}

// The right operand, from a unit of `x` in the order of `scaled_codes` or else from zeros, and the
// sums of this lane's two pieces over `code_scale`.
template <typename T>
inline void take_unit(uint (&right)[16], float (&totals)[2], const T* unit, bool gives) {
  Bits128 given[4] = {};
  NUVEC_UNROLL for (int i = 0; i < 4; i++)
    if (gives) given[i] = read(reinterpret_cast<const Bits128*>(unit) + i);
  NUVEC_UNROLL for (int i = 0; i < 16; i++) {
    const uint* const words = given[i / 4].at + i % 4 / 2;
    right[i] = pick_bytes(words[0], words[2], i % 2 ? 0x7632 : 0x5410);
  }
  const uint one = twice(narrow<T>(1 / code_scale(T()))), ones[4] = {one, one, one, one};
  float sums[4] = {};
  NUVEC_UNROLL for (int n = 0; n < 8; n++)
    mma(T(), sums, ones, right[2 * n], right[2 * n + 1]);
  totals[0] = sums[0], totals[1] = sums[1];
}

// The matrix is at least a slice deep. With kPaired, a piece is a group, and each lane's two scales
// fill a word.
template <typename T, int kUnits, bool kPaired, typename Out>
inline void quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                          const uint* chosen, Out out, const QuantizedRowParams& q, float* scratch,
                          Position at) {
  constexpr uint kSteps = 2 * kUnits, kSlice = 4 * kSteps, kGroups = kThreads / kSimd;
  constexpr uint kSums = kMostTiles * kSliceRows;
  const QuantizedParams& p = q.packed;
  const uint lane = at.member % kSimd, warp = at.member / kSimd, quad = lane / 4, own = lane % 4;
  const uint batch = at.group / uint(q.across), first = at.group % uint(q.across) * uint(q.height);
  const uint rows = lesser(uint(q.height), uint(p.n) - first), units = uint(p.k >> 5);
  const uint per_group = kPaired ? kUnits / 2 : lowest_bit(uint(p.group) / 32);
  const uint groups = units >> per_group, tiles = divide_up(rows, uint(kSliceRows));
  const uint slices = tiles * divide_up(units, kSlice), from = divide_up(slices * warp, kGroups);
  const uint count = divide_up(slices * (warp + 1), kGroups) - from;
  float* const own_sums = scratch + warp * kSums;
  NUVEC_UNROLL for (uint i = 0; i < kSums; i += kSimd)
    own_sums[i + lane] = 0.0f;
  simd_barrier();
  uint top = from % tiles * kSliceRows, fresh = from / tiles * kSlice;
  x += locate(p.x_batch, long(batch));

  if (p.chooses) await_predecessor(at.beside);
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? chosen[batch] : batch);
  const Bits128* const words = reinterpret_cast<const Bits128*>(matrix.words) + long(first) * units;
  const long first_scale = matrix.first_scale + long(first) * groups;
  const T* const own_scales = reinterpret_cast<const T*>(scales) + first_scale;
  const T* const own_biases = biases + first_scale;
  auto pair_at = [&](const T* place) {
    if (kPaired) return read(reinterpret_cast<const uint*>(place));
    return read(place).bits | uint(read(place + (kUnits >> per_group)).bits) << 16;
  };
  if (!p.chooses) await_predecessor(at.beside);

  uint right[16];
  float totals[2];
  NUVEC_ROLLED for (uint left = count; left; left--) {
    // A row's last slice overlaps the one before it, and a row beyond the end repeats the last.
    const uint start = lesser(fresh, units - kSlice);
    const uint row[2] = {lesser(top + quad, rows - 1), lesser(top + quad + 8, rows - 1)};
    Bits128 codes[kSteps][2];
    uint factors[2], offsets[2];
    NUVEC_UNROLL for (uint i = 0; i < 2 * kSteps; i++)
      codes[i / 2][i % 2] = read_once(words + (row[i % 2] * units + start + own) + i / 2 * 4);
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const uint group = row[r] * groups + ((start + 2 * own * kUnits) >> per_group);
      factors[r] = pair_at(own_scales + group), offsets[r] = pair_at(own_biases + group);
    }
    if (left == count || top == 0) {
      const uint place = quad * kUnits / 4 * 4 + own, unit = start + place;
      take_unit(right, totals, x + 32 * long(unit), place / kUnits == quad && unit >= fresh);
    }
    float kept[4], sums[2] = {};
    NUVEC_UNROLL for (uint step = 0; step < kSteps; step++) {
      float dots[4] = {};
      NUVEC_UNROLL for (int n = 0; n < 8; n++) {
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++)
          a[i] = scaled_codes(T(), codes[step][i % 2].at[n / 2] >> n % 2 * 8, i / 2);
        mma(T(), dots, a, right[2 * n], right[2 * n + 1]);
      }
      NUVEC_UNROLL for (int i = 0; i < 4; i++)
        if (step == 0 || step == own * kUnits / 2) kept[i] = dots[i];
    }
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      auto of = [&](uint pair) { return widen(T{ushort(pair >> i % 2 * 16)}); };
      sums[i / 2] = multiply_add(totals[i % 2], of(offsets[i / 2]), sums[i / 2]);
      sums[i / 2] = multiply_add(kept[i], of(factors[i / 2]), sums[i / 2]);
    }
    float sum = (own % 2 ? sums[1] : sums[0]) + shuffle(own % 2 ? sums[0] : sums[1], lane ^ 1);
    sum += shuffle(sum, lane ^ 2);
    if (own < 2) own_sums[top + 8 * own + quad] += sum;
    // The next slice lies below, where it meets the same part of `x`.
    top += kSliceRows;
    if (top >= rows) top = 0, fresh += kSlice;
  }
  barrier();
  if (at.member >= rows) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (uint g = 0; g < kGroups; g++)
    sum += scratch[g * kSums + at.member];
  put(out + batch * p.n + first + at.member, sum * code_scale(T()));
}
