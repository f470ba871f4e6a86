// Some rows of `x` times a transposed packed matrix, in 16-bit floats on NVIDIA's tensor cores.
//
// A threadgroup takes 8 * kTiles rows of `x` and 32 of the matrix, and its SIMD groups share out
// the depth. The matrix is the left operand. A sum does not mind the order of its terms, so each
// lane unpacks whole units, and reads the same places of `x`.

enum { kTensorColumns = 32 };

template <typename T, int kFormat, int kBits, int kTiles>
inline void tensor_quantized(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint* chosen, T* out, const QuantizedParams& p, float* scratch,
                             Position at) {
  typedef Unit<kFormat, kBits> Part;
  constexpr int kRows = 8 * kTiles, kGroups = kThreads / kSimd;
  const uint down = divide_up(uint(p.m), uint(kRows)), units = uint(p.k / Part::kValues);
  const uint across = uint(divide_up(p.n, long(kTensorColumns)));
  const long row = at.group % down * kRows, batch = at.group / down / across;
  const long first = long(at.group / down % across) * kTensorColumns;
  const uint lane = at.member % kSimd, team = at.member / kSimd;
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  x += locate(p.x_batch, batch);
  float sums[2][kTiles][4] = {};
  NUVEC_ROLLED for (uint start = 4 * team; start < units; start += 4 * kGroups) {
    const bool inside = start + lane % 4 < units;
    const uint unit = inside ? start + lane % 4 : start;
    Part parts[4];
    NUVEC_UNROLL for (int c = 0; c < 4; c++)
      parts[c].fetch(matrix, p, lesser(first + 8 * c + lane / 4, p.n - 1) * units + unit);
    NUVEC_UNROLL for (int piece = 0; piece < Part::kValues; piece += 8) {
      Bits128 given[kTiles];
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
        const T* mine = x + lesser(row + 8 * t + lane / 4, p.m - 1) * p.x_step;
        given[t] = inside
                       ? read(reinterpret_cast<const Bits128*>(mine + unit * Part::kValues + piece))
                       : Bits128();
      }
      NUVEC_UNROLL for (int step = 0; step < 4; step++) {
        const int tile = step % 2, half = step / 2;
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++) {
          const Part& part = parts[2 * tile + i % 2];
          const int j = piece + 4 * half + i / 2 * 2;
          a[i] = paired(T(), multiply_add(part.raw(j), part.factor, part.offset),
                        multiply_add(part.raw(j + 1), part.factor, part.offset));
        }
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
          add_product(T(), sums[tile][t], a, given[t].at[2 * half], given[t].at[2 * half + 1]);
      }
    }
  }
  NUVEC_UNROLL for (int n = 0; n < 8 * kTiles; n++) {
    const int t = n / 8, tile = n / 4 % 2, i = n % 4;
    const int place = (team * kRows + 8 * t + lane % 4 * 2 + i % 2) * kTensorColumns;
    scratch[place + 16 * tile + i / 2 * 8 + lane / 4] = sums[tile][t][i];
  }
  barrier();
  NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
    float sum = 0.0f;
    NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
      sum += scratch[(g * kRows + 8 * t + team) * kTensorColumns + lane];
    if (row + 8 * t + team < p.m && first + lane < p.n)
      put(out + (batch * p.m + row + 8 * t + team) * p.n + first + lane, sum);
  }
}
