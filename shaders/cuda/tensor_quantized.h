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
