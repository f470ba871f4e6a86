// One row of `x` times a transposed affine matrix of 4 bits, whose codes go to NVIDIA's tensor cores
// unscaled, so that nothing is rounded before the sum.
//
// A threadgroup takes some tiles of 16 rows, and its SIMD groups share out their slices. A slice is
// 8 pieces deep, and a piece is kUnits units of 32 values that share a scale. Each column of the
// right operand holds `x` for one piece, and zeros in the lanes that read another. So one right
// operand serves all steps of a slice, and each lane keeps the sums of the step with its two pieces.

struct QuantizedRowParams {
  QuantizedParams packed;
  long height, across;  // the rows of a threadgroup, and the threadgroups of a matrix
  long before, lead, guess;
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

template <int kMode>
inline Bits128 streamed(const Bits128* p) {
#ifdef __CUDA_ARCH__
  Bits128 v;
  if (kMode == 1) {
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3]) : "l"(p));
    return v;
  }
  if (kMode == 2) {
    ulong policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;" : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3]) : "l"(p), "l"(policy));
    return v;
  }
#endif
  return read(p);
}
inline void prefetch_bytes(const void* p, uint n) {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p), "r"(n));
#endif
}

// A threadgroup's rows of a matrix, which is at least a slice deep.
template <typename T>
struct PackedRows {
  const Bits128* words;
  const T *scales, *biases;

  PackedRows(Packed<T> matrix, long first, uint units, uint groups)
      : words(reinterpret_cast<const Bits128*>(matrix.words) + first * units),
        scales(reinterpret_cast<const T*>(matrix.scales) + matrix.first_scale + first * groups),
        biases(matrix.biases + matrix.first_scale + first * groups) {}
};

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

// With kPaired, a piece is a group, and each lane's two scales fill a word.
template <typename T, int kUnits, bool kPaired, int kWarps, int kPipe, int kLoad, int kBulk, typename Out>
inline void quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                          const uint* chosen, Out out, const QuantizedRowParams& q, float* scratch,
                          Position at) {
  constexpr uint kSteps = 2 * kUnits, kSlice = 4 * kSteps, kGroups = kWarps;
  constexpr uint kSums = kMostTiles * kSliceRows;
  const QuantizedParams& p = q.packed;
  const uint lane = at.member % kSimd, warp = at.member / kSimd, quad = lane / 4, own = lane % 4;
  const uint batch = at.group / uint(q.across), first = at.group % uint(q.across) * uint(q.height);
  const uint rows = lesser(uint(q.height), uint(p.n) - first), units = uint(p.k >> 5);
  const uint per_group = kPaired ? kUnits / 2 : lowest_bit(uint(p.group) / 32);
  const uint groups = units >> per_group, tiles = divide_up(rows, uint(kSliceRows));
  const uint slices = tiles * divide_up(units, kSlice), from = divide_up(slices * warp, kGroups);
  const uint count = divide_up(slices * (warp + 1), kGroups) - from;
  x += locate(p.x_batch, long(batch));

  // The next slice lies below, where it meets the same part of `x`. A row's last overlaps the one
  // before it, and a row beyond the end repeats the last.
  struct Slice {
    uint top, unit;
  } slice = {from % tiles * kSliceRows, from / tiles * kSlice};
  auto after = [&](Slice s) {
    return s.top + kSliceRows < rows ? Slice{s.top + kSliceRows, s.unit} : Slice{0, s.unit + kSlice};
  };
  auto start_of = [&](Slice s) { return lesser(s.unit, units - kSlice); };
  auto row_of = [&](Slice s, uint row) { return lesser(s.top + row, rows - 1); };
  auto rows_of = [&](uint matrix) {
    return PackedRows<T>(Packed<T>(w, scales, biases, p, matrix), first, units, groups);
  };
  auto prefetch_from = [&](PackedRows<T> matrix, uint skip, uint most) {
    Slice s = slice;
    if (kBulk && lane == 0 && most > skip && !skip) prefetch_bytes(matrix.words + rows * units / kWarps * warp, 16 * lesser(rows * units / kWarps, most * 256));
    NUVEC_ROLLED for (uint i = 0; i < lesser(most, count); i++, s = after(s)) {
      const uint row = row_of(s, lane / 2), start = start_of(s);
      if (i < skip) continue;
      if (!kBulk) prefetch(matrix.words + (row * units + start + lane % 2 * (kSlice / 2)));
      prefetch((lane % 2 ? matrix.scales : matrix.biases) + (row * groups + (start >> per_group)));
    }
  };

  float* const own_sums = scratch + warp * kSums;
  NUVEC_UNROLL for (uint i = 0; i < kSums; i += kSimd)
    own_sums[i + lane] = 0.0f;
  simd_barrier();
  if (p.chooses && q.guess) {
    const uint guess = *(const volatile uint*)(chosen + batch);
    if (guess < q.guess) prefetch_from(rows_of(guess), 0, q.before);
  }
  if (p.chooses) await_predecessor(at.beside);
  const PackedRows<T> matrix = rows_of(p.chooses ? chosen[batch] : batch);
  if (!p.chooses) {
    prefetch_from(matrix, 0, q.before);
    await_predecessor(at.beside);
  }
  if (q.lead) prefetch_from(matrix, p.chooses ? 1 : q.before, q.lead);

  Bits128 codes[kSteps][2];
  uint right[16], factors[2], offsets[2];
  float totals[2];
  auto fetch_codes = [&](Slice s, uint step) {
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const uint unit = row_of(s, 8 * r + quad) * units + start_of(s) + own;
      codes[step][r] = streamed<kLoad>(matrix.words + unit + 4 * step);
    }
  };
  auto fetch_scales = [&](Slice s) {
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const uint unit = start_of(s) + 2 * own * kUnits;
      const uint group = row_of(s, 8 * r + quad) * groups + (unit >> per_group);
      auto pair = [&](const T* at) {
        if (kPaired) return read(reinterpret_cast<const uint*>(at));
        return read(at).bits | uint(read(at + (kUnits >> per_group)).bits) << 16;
      };
      factors[r] = pair(matrix.scales + group), offsets[r] = pair(matrix.biases + group);
    }
  };
  auto fetch = [&](Slice s) {
    NUVEC_UNROLL for (uint step = 0; step < kSteps; step++)
      fetch_codes(s, step);
    fetch_scales(s);
  };
  if (kPipe && count) fetch(slice);
  NUVEC_ROLLED for (uint left = count; left; left--, slice = after(slice)) {
    if (!kPipe) fetch(slice);
    if (left == count || slice.top == 0) {
      const uint place = quad * kUnits / 4 * 4 + own, unit = start_of(slice) + place;
      take_unit(right, totals, x + 32 * long(unit), place / kUnits == quad && unit >= slice.unit);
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
      if (kPipe && left > 1) fetch_codes(after(slice), step);
    }
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      auto of = [&](uint pair) { return widen(T{ushort(pair >> i % 2 * 16)}); };
      sums[i / 2] = multiply_add(totals[i % 2], of(offsets[i / 2]), sums[i / 2]);
      sums[i / 2] = multiply_add(kept[i], of(factors[i / 2]), sums[i / 2]);
    }
    if (kPipe && left > 1) fetch_scales(after(slice));
    float sum = (own % 2 ? sums[1] : sums[0]) + shuffle(own % 2 ? sums[0] : sums[1], lane ^ 1);
    sum += shuffle(sum, lane ^ 2);
    if (own < 2) own_sums[slice.top + 8 * own + quad] += sum;
  }
  barrier();
  if (at.member >= rows) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (uint g = 0; g < kGroups; g++)
    sum += scratch[g * kSums + at.member];
  put(out + batch * p.n + first + at.member, sum * code_scale(T()));
}
