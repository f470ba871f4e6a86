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

// One row of `x` times kStripes × 16 rows of an affine matrix of 4 bits, whose codes go to the
// tensor cores unscaled. In each of four steps, each of four neighbouring lanes has its own unit of
// the matrix. That unit's halves of `x` fill two columns of the right operand, which move on with
// the step, so that every lane loads one half. The lane that gets those columns' sums has the
// unit's scale.
template <typename T, int kStripes, typename Out>
inline void tensor_quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                                 const uint* chosen, Out out, const QuantizedParams& p,
                                 float* scratch, Position at) {
  constexpr int kGroups = kThreads / kSimd, kAhead = 4, kStep = 4 * kGroups;
  constexpr int kColumns = kStripes * kRowColumns;
  const uint across = uint(divide_up(p.n, long(kColumns))), units = uint(p.k / 32);
  const long batch = at.group / across, first = long(at.group % across) * kColumns;
  const uint lane = at.member % kSimd, warp = at.member / kSimd;
  const uint last = uint(lesser(long(kColumns), p.n - first)) - 1;
  if (p.chooses) await_predecessor(at.beside);
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  x += locate(p.x_batch, batch);
  const uint per_group = lowest_bit(uint(p.group) / 32);
  const Bits128* const words = reinterpret_cast<const Bits128*>(matrix.words) + first * units;
  const long first_scale = matrix.first_scale + (first * units >> per_group);
  const T* const own_scales = reinterpret_cast<const T*>(scales) + first_scale;
  const T* const own_biases = biases + first_scale;
  auto prefetch_trip = [&](uint stripe, uint from) {
    const uint row = lesser(kRowColumns * stripe + at.member / 16, last) * units;
    const uint line = from + 8 * (at.member % 16);
    if (line >= units) return;
    prefetch(words + (row + line));
    if (at.member % 16 < 2)
      prefetch((lane % 2 ? own_scales : own_biases) + ((row + from) >> per_group));
  };
  prefetch_trip(0, 0);
  if (!p.chooses) await_predecessor(at.beside);
  const uint quarter = lane % 4, own_step = (lane / 8 - quarter) % 4, own_half = lane / 4 % 2;
  NUVEC_ROLLED for (uint stripe = 0; stripe < kStripes; stripe++) {
    uint rows[2];
    NUVEC_UNROLL for (int r = 0; r < 2; r++)
      rows[r] = lesser(kRowColumns * stripe + 8 * r + lane / 4, last) * units;
    float sums[2] = {};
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
      const uint unit = start + own_step * kStep + quarter,
                 next = start - 4 * warp + kAhead * kStep;
      uint right[8];
      float total = 0.0f;
      NUVEC_UNROLL for (int i = 0; i < 2; i++)
        given[i] = unit < units
                       ? read(reinterpret_cast<const Bits128*>(x) + 4 * unit + 2 * own_half + i)
                       : Bits128();
      if (next < units || stripe + 1 < kStripes)
        prefetch_trip(stripe + (next >= units), next < units ? next : 0);
      NUVEC_UNROLL for (int i = 0; i < 8; i++) {
        const uint low = given[i / 4].at[i % 4 / 2], high = given[i / 4].at[i % 4 / 2 + 2];
        right[i] = pick_bytes(low, high, i % 2 ? 0x7632 : 0x5410);
        total += widen(T{ushort(right[i])}) + widen(T{ushort(right[i] >> 16)});
      }
      total += shuffle(total, lane ^ 4);
      NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
        float dots[2][4] = {};  // each half's are right in its own column
        NUVEC_UNROLL for (int n = 0; n < 8; n++) {
          const int half = n % 2, j = n / 2;
          uint a[4];
          NUVEC_UNROLL for (int i = 0; i < 4; i++)
            a[i] =
                scaled_codes(T(), codes[u][i % 2].at[2 * half + j / 2] >> (j % 2 * 8 + i / 2 * 4));
          mma(T(), dots[half], a, own_step == u ? right[2 * j] : 0,
              own_step == u ? right[2 * j + 1] : 0);
        }
        const float sum = shuffle(total, 8 * quarter + (quarter - u) % 4);
        NUVEC_UNROLL for (int r = 0; r < 2; r++) {
          const float dot = (dots[0][2 * r] + dots[1][2 * r + 1]) * code_scale(T());
          sums[r] = multiply_add(dot, widen(factors[u][r]),
                                 multiply_add(sum, widen(offsets[u][r]), sums[r]));
        }
      }
    }
    NUVEC_UNROLL for (int r = 0; r < 2; r++) {
      const float sum = across_team<Sum, 4>(sums[r], scratch, at);
      if (!quarter) scratch[warp * kColumns + kRowColumns * stripe + 8 * r + lane / 4] = sum;
    }
  }
  barrier();
  if (at.member > last) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
    sum += scratch[g * kColumns + at.member];
  put(out + batch * p.n + first + at.member, sum);
}
