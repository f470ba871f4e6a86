// One row of `x` times a transposed affine matrix of 4 bits, whose codes go to NVIDIA's tensor cores
// unscaled, so that nothing is rounded before the sum.
//
// A threadgroup takes some tiles of 16 rows, and its SIMD groups share out their slices. A slice is
// 8 pieces deep, and a piece is kUnits units of 32 values that share a scale. Each column of the
// right operand holds `x` for one piece, and zeros in the lanes that read another. So one right
// operand serves all steps of a slice, and each lane keeps the sums of the step with its two pieces.

struct QuantizedRowParams {
  QuantizedParams packed;
  long height, across, before, lead, guess;
};

enum { kTileRows = 16, kMostTiles = 8 };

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

template <typename T, int kUnits, int kWarps, bool kRaw, int kPrefetch, int kLoad, bool kPaired, typename Out>
inline void quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                          const uint* chosen, Out out, const QuantizedRowParams& q, float* scratch,
                          Position at) {
  const QuantizedParams& p = q.packed;
  constexpr int kSteps = 2 * kUnits, kSlice = 4 * kSteps;
  const uint lane = at.member % kSimd, warp = at.member / kSimd, quad = lane / 4, own = lane % 4;
  const uint batch = at.group / uint(q.across), first = at.group % uint(q.across) * uint(q.height);
  const uint rows = lesser(uint(q.height), uint(p.n) - first), units = uint(p.k >> 5);
  const uint per_group = kPaired ? kUnits / 2 : lowest_bit(uint(p.group) / 32), groups = units >> per_group;
  const uint tiles = divide_up(rows, uint(kTileRows)), all = tiles * divide_up(units, uint(kSlice));
  const uint from = divide_up(all * warp, uint(kWarps)), count = divide_up(all * (warp + 1), uint(kWarps)) - from;
  x += locate(p.x_batch, long(batch));

  struct Item { uint top, start; };
  auto advance = [&](Item& item) {
    item.top += kTileRows;
    if (item.top >= rows) item = {0, item.start + kSlice};
  };
  Item item = {from % tiles * kTileRows, from / tiles * kSlice}, ahead = item;
  const Bits128* words;
  const T *factors, *offsets;
  auto aim = [&](uint number) {
    const Packed<T> matrix(w, scales, biases, p, number);
    words = reinterpret_cast<const Bits128*>(matrix.words) + long(first) * units;
    factors = reinterpret_cast<const T*>(scales) + matrix.first_scale + long(first) * groups;
    offsets = biases + matrix.first_scale + long(first) * groups;
  };
  auto ask = [&] {
    const uint row = lesser(ahead.top + lane / 2, rows - 1);
    const uint unit = lesser(ahead.start + lane % 2 * (kSlice / 2), units - 1);
    if (kPrefetch < 2) prefetch(words + (row * units + unit));
    if (kPrefetch == 1) prefetch(words + (row * units + lesser(unit + 4, units - 1)));
    prefetch((lane % 2 ? factors : offsets) + (row * groups + (ahead.start >> per_group)));
    advance(ahead);
  };
  const uint guess = !p.chooses ? batch : q.guess ? *(const volatile uint*)(chosen + batch) : ~0u;
  const bool known = !p.chooses || guess < q.guess;
  uint asked = 0;
  if (known) {
    aim(guess);
    if (kPrefetch == 2 && lane == 0 && count) prefetch_bytes(words + rows * units / kWarps * warp, 16 * lesser(rows * units / kWarps, uint(q.before) * 256));
    NUVEC_ROLLED for (; asked < lesser(uint(q.before), count); asked++) ask();
  }
  float* const own_sums = scratch + warp * kMostTiles * kTileRows;
  NUVEC_UNROLL for (int i = 0; i < kMostTiles * kTileRows; i += kSimd) own_sums[i + lane] = 0.0f;
  simd_barrier();
  await_predecessor(at.beside);
  if (p.chooses) {
    const uint number = chosen[batch];
    if (number != guess || !known) aim(number), asked = 0, ahead = item;
  }
  NUVEC_ROLLED for (; asked < lesser(uint(q.lead), count); asked++) ask();

  const uint given_unit = quad * kUnits / 4 * 4 + own;
  const bool gives = given_unit / kUnits == quad;
  uint right[16];
  float totals[2];
  NUVEC_ROLLED for (uint left = count; left; left--, advance(item)) {
    const uint top = item.top + quad, start = lesser(item.start, units - kSlice);
    const uint row[2] = {lesser(top, rows - 1), lesser(top + 8, rows - 1)};
    Bits128 codes[kSteps][2];
    NUVEC_UNROLL for (int i = 0; i < 2 * kSteps; i++) {
        codes[i / 2][i % 2] = streamed<kLoad>(words + (row[i % 2] * units + start + own) + i / 2 * 4);
    }
    uint factor[2] = {}, offset[2] = {};
    NUVEC_UNROLL for (int i = 0; i < (kPaired ? 2 : 4); i++) {
      const uint unit = (2 * own + i / 2) * kUnits;
      const uint group = (row[i % 2] * groups + (start + unit >> per_group));
      if (kPaired) {
        factor[i] = read(reinterpret_cast<const uint*>(factors + group));
        offset[i] = read(reinterpret_cast<const uint*>(offsets + group));
      } else {
        factor[i % 2] |= uint(read(factors + group).bits) << i / 2 * 16;
        offset[i % 2] |= uint(read(offsets + group).bits) << i / 2 * 16;
      }
    }
    if (left == count || !item.top) {
      Bits128 given[4] = {};
      if (gives && start + given_unit >= item.start) {
        NUVEC_UNROLL for (int i = 0; i < 4; i++)
          given[i] = read(reinterpret_cast<const Bits128*>(x) + 4 * (start + given_unit) + i);
      }
      NUVEC_UNROLL for (int i = 0; i < 16; i++)
        right[i] = pick_bytes(given[i / 4].at[i % 4 / 2], given[i / 4].at[i % 4 / 2 + 2], i % 2 ? 0x7632 : 0x5410);
      const uint one = twice(narrow<T>(1 / code_scale(T()))), ones[4] = {one, one, one, one};
      float dots[4] = {};
      NUVEC_UNROLL for (int n = 0; n < 8; n++) mma(T(), dots, ones, right[2 * n], right[2 * n + 1]);
      totals[0] = dots[0], totals[1] = dots[1];
    }
    float kept[4] = {};
    NUVEC_UNROLL for (int step = 0; step < kSteps; step++) {
      float dots[4] = {};
      NUVEC_UNROLL for (int n = 0; n < 8; n++) {
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++)
          a[i] = kRaw ? codes[step][i % 2].at[n / 2] >> n % 2 * 8 & (i / 2 ? 0xf000f0 : 0xf000f) : scaled_codes(T(), codes[step][i % 2].at[n / 2] >> n % 2 * 8, i / 2);
        mma(T(), dots, a, right[2 * n], right[2 * n + 1]);
      }
      NUVEC_UNROLL for (int i = 0; i < 4; i++) kept[i] = !step || own * kUnits / 2 == step ? dots[i] : kept[i];
    }
    float sums[2] = {};
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      const int r = i / 2, shift = i % 2 * 16;
      sums[r] = multiply_add(kept[i], widen(T{ushort(factor[r] >> shift)}),
                             multiply_add(totals[i % 2], widen(T{ushort(offset[r] >> shift)}), sums[r]));
    }
    float sum = (own % 2 ? sums[1] : sums[0]) + shuffle(own % 2 ? sums[0] : sums[1], lane ^ 1);
    sum += shuffle(sum, lane ^ 2);
    if (own < 2) own_sums[top + 8 * own] += sum;
  }
  barrier();
  if (at.member >= rows) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (int g = 0; g < kWarps; g++) sum += scratch[g * kMostTiles * kTileRows + at.member];
  put(out + batch * p.n + first + at.member, sum * code_scale(T()));
}
