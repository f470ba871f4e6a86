// Some rows of `x` times a transposed packed matrix, in 16-bit floats on NVIDIA's tensor cores.
//
// A threadgroup takes 8 * kTiles rows of `x` and 32 of the matrix, and its SIMD groups share out
// the depth.

enum { kTensorColumns = 32 };

template <typename T, int kFormat, int kBits, int kTiles, typename Out>
inline void tensor_quantized(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint* chosen, Out out, const QuantizedParams& p, float* scratch,
                             Position at) {
  constexpr int kRows = 8 * kTiles, kGroups = kThreads / kSimd;
  const uint down = divide_up(uint(p.m), uint(kRows));
  const uint across = uint(divide_up(p.n, long(kTensorColumns)));
  const long row = at.group % down * kRows, batch = at.group / down / across;
  const long first = long(at.group / down % across) * kTensorColumns;
  const uint lane = at.member % kSimd, warp = at.member / kSimd;
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  const PackedWeights<T, kFormat, kBits> weights(matrix, p);
  x += locate(p.x_batch, batch);
  const T* given[kTiles];
  NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
    given[t] = x + lesser(row + 8 * t + lane / 4, p.m - 1) * p.x_step;
  float sums[2][kTiles][4] = {};
  NUVEC_ROLLED for (uint start = 4 * warp; start < weights.units; start += 4 * kGroups)
    add_units<1>(sums, weights, first, p.n, given, start, lane);
  NUVEC_UNROLL for (int n = 0; n < 8 * kTiles; n++) {
    const int t = n / 8, tile = n / 4 % 2, i = n % 4;
    const int place = (warp * kRows + 8 * t + lane % 4 * 2 + i % 2) * kTensorColumns;
    scratch[place + 16 * tile + i / 2 * 8 + lane / 4] = sums[tile][t][i];
  }
  barrier();
  NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
    float sum = 0.0f;
    NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
      sum += scratch[(g * kRows + 8 * t + warp) * kTensorColumns + lane];
    if (row + 8 * t + warp < p.m && first + lane < p.n)
      put(out + (batch * p.m + row + 8 * t + warp) * p.n + first + lane, sum);
  }
}

enum { kRowColumns = 16 };

// The 4-bit codes at bits 0 and 16, over `code_scale`. In float16 they are subnormal as they stand.
// A base that was added to them would drown small terms of the sum beside a large one.
inline uint scaled_codes(Float16, uint word) { return word & 0xf000f; }
inline uint scaled_codes(BFloat16, uint word) { return code_pair(BFloat16(), word); }
inline float code_scale(Float16) { return 16777216.0f; }
inline float code_scale(BFloat16) { return 1.0f; }

// One row of `x` times 16 rows of an affine matrix of 4 bits, whose codes go to the tensor cores as
// they are. In each of four steps, each of four neighbouring lanes has its own unit of the matrix.
// That unit's halves of `x` fill two columns of the right operand, which move on with the step, so
// that every lane loads one half. The lane that gets those columns' sums has the unit's scale.
template <typename T, typename Out>
inline void tensor_quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                                 const uint* chosen, Out out, const QuantizedParams& p,
                                 float* scratch, Position at) {
  constexpr int kGroups = kThreads / kSimd, kAhead = 4, kStep = 4 * kGroups;
  const uint across = uint(divide_up(p.n, long(kRowColumns))), units = uint(p.k / 32);
  const long batch = at.group / across, first = long(at.group % across) * kRowColumns;
  const uint lane = at.member % kSimd, warp = at.member / kSimd;
  if (p.chooses) await_predecessor(at.beside);
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  x += locate(p.x_batch, batch);
  const uint per_group = lowest_bit(uint(p.group) / 32);
  const Bits128* const words = reinterpret_cast<const Bits128*>(matrix.words) + first * units;
  const long first_scale = matrix.first_scale + (first * units >> per_group);
  const T *const own_scales = reinterpret_cast<const T*>(scales) + first_scale, *const own_biases =
                                                                                    biases +
                                                                                    first_scale;
  uint rows[2];
  NUVEC_UNROLL for (int r = 0; r < 2; r++) {
    rows[r] = uint(lesser(long(8 * r + lane / 4), p.n - 1 - first)) * units;
    const uint line = 8 * (2 * warp + lane % 2);
    if (lane % 4 < 2 && line < units) prefetch(words + rows[r] + line);
    if (lane % 4 >= 2 && warp == 0)
      prefetch((lane % 2 ? own_scales : own_biases) + (rows[r] >> per_group));
  }
  if (!p.chooses) await_predecessor(at.beside);
  float sums[2] = {};
  const uint quarter = lane % 4, own_step = (lane / 8 - quarter) % 4, own_half = lane / 4 % 2;
  NUVEC_ROLLED for (uint start = 4 * warp; start < units; start += kAhead * kStep) {
    Bits128 codes[kAhead][2], given[2];
    T factors[kAhead][2], offsets[kAhead][2];
    NUVEC_UNROLL for (int i = 0; i < 2 * kAhead; i++) {
      const uint u = i / 2, r = i % 2, from = start + u * kStep;
      const uint group = (rows[r] + lesser(from + (quarter - u) % 4, units - 1)) >> per_group;
      codes[u][r] = read(words + (rows[r] + lesser(from + quarter, units - 1)));
      factors[u][r] = read(own_scales + group);
      offsets[u][r] = read(own_biases + group);
    }
    const uint unit = start + own_step * kStep + quarter;
    uint right[8];
    float total = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < 2; i++)
      given[i] = unit < units
                     ? read(reinterpret_cast<const Bits128*>(x) + 4 * unit + 2 * own_half + i)
                     : Bits128();
    NUVEC_UNROLL for (int i = 0; i < 8; i++) {
      const uint low = given[i / 4].at[i % 4 / 2], high = given[i / 4].at[i % 4 / 2 + 2];
      right[i] = i % 2 ? low >> 16 | (high & 0xffff0000) : (low & 0xffff) | high << 16;
      total += widen(T{ushort(right[i])}) + widen(T{ushort(right[i] >> 16)});
    }
    total += shuffle(total, lane ^ 4);
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      float dots[4] = {};
      NUVEC_UNROLL for (int n = 0; n < 8; n++) {
        const bool gives = own_step == u && own_half == n / 4;
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++)
          a[i] = scaled_codes(T(), codes[u][i % 2].at[n / 2] >> (n % 2 * 8 + i / 2 * 4));
        mma(T(), dots, a, gives ? right[n % 4 * 2] : 0, gives ? right[n % 4 * 2 + 1] : 0);
      }
      const float sum = shuffle(total, 8 * quarter + (quarter - u) % 4);
      NUVEC_UNROLL for (int r = 0; r < 2; r++) {
        const float dot = (dots[2 * r] + dots[2 * r + 1]) * code_scale(T());
        sums[r] = multiply_add(dot, widen(factors[u][r]),
                               multiply_add(sum, widen(offsets[u][r]), sums[r]));
      }
    }
  }
  NUVEC_UNROLL for (int r = 0; r < 2; r++) {
    sums[r] += shuffle(sums[r], lane ^ 1);
    sums[r] += shuffle(sums[r], lane ^ 2);
    if (lane % 4 == 0) scratch[warp * kRowColumns + 8 * r + lane / 4] = sums[r];
  }
  barrier();
  if (at.member >= kRowColumns || first + at.member >= p.n) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
    sum += scratch[g * kRowColumns + at.member];
  put(out + batch * p.n + first + at.member, sum);
}
