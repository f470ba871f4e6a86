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

template <typename T, int kUnits, int kWarps, bool kRaw, int kPipe, int kPrefetch, int kLoad, bool kPaired, typename Out>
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
  Bits128 codes[kSteps][2];
  uint next_factor[2], next_offset[2];
  auto row_of = [&](Item item, int r) { return lesser(item.top + quad + 8 * r, rows - 1); };
  auto start_of = [&](Item item) { return lesser(item.start, units - kSlice); };
  auto fetch_codes = [&](Item item, int step) {
    NUVEC_UNROLL for (int r = 0; r < 2; r++)
      codes[step][r] = streamed<kLoad>(words + (row_of(item, r) * units + start_of(item) + own) + 4 * step);
  };
  auto fetch_scales = [&](Item item) {
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const uint unit = start_of(item) + 2 * own * kUnits, group = row_of(item, r) * groups + (unit >> per_group);
      auto pair = [&](const T* table) {
        if (kPaired) return read(reinterpret_cast<const uint*>(table + group));
        return read(table + group).bits | uint(read(table + group + (kUnits >> per_group)).bits) << 16;
      };
      next_factor[r] = pair(factors), next_offset[r] = pair(offsets);
    }
  };
  auto fetch = [&](Item item) {
    NUVEC_UNROLL for (int step = 0; step < kSteps; step++) fetch_codes(item, step);
    fetch_scales(item);
  };
  if (kPipe && count) fetch(item);
  NUVEC_ROLLED for (uint left = count; left; left--, advance(item)) {
    const uint top = item.top + quad, start = start_of(item);
    if (!kPipe) fetch(item);
    const uint factor[2] = {next_factor[0], next_factor[1]}, offset[2] = {next_offset[0], next_offset[1]};
    Item next = item;
    advance(next);
    Bits128 held[kSteps][2];
    NUVEC_UNROLL for (int i = 0; i < 2 * kSteps; i++) held[i / 2][i % 2] = codes[i / 2][i % 2];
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
    if (kPipe == 2) {
      if (left > 1) fetch(next);
      simd_barrier();
    }
    float kept[4] = {};
    NUVEC_UNROLL for (int step = 0; step < kSteps; step++) {
      float dots[4] = {};
      NUVEC_UNROLL for (int n = 0; n < 8; n++) {
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++)
          a[i] = kRaw ? held[step][i % 2].at[n / 2] >> n % 2 * 8 & (i / 2 ? 0xf000f0 : 0xf000f) : scaled_codes(T(), held[step][i % 2].at[n / 2] >> n % 2 * 8, i / 2);
        mma(T(), dots, a, right[2 * n], right[2 * n + 1]);
      }
      NUVEC_UNROLL for (int i = 0; i < 4; i++) kept[i] = !step || own * kUnits / 2 == step ? dots[i] : kept[i];
      if (kPipe == 1 && left > 1) fetch_codes(next, step);
    }
    if (kPipe == 1 && left > 1) fetch_scales(next);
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
