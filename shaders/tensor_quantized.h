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

enum { kRowColumns = 16 };

// Two 4-bit codes, 16 bits apart, become this number plus each code, with no conversion.
inline uint code_base(Float16) { return 0x64006400; }   // 1,024
inline uint code_base(BFloat16) { return 0x43004300; }  // 128

// One row of `x` times 16 rows of an affine matrix of 4 bits, whose codes go to the tensor cores as
// they are. Each of four neighbouring lanes has its own unit, and puts that part of `x` into its
// own column of the right operand. So it gets back the sums that its own scales belong to.
template <typename T>
inline void tensor_quantized_row(const T* x, const uint* w, const uchar* scales, const T* biases,
                                 const uint* chosen, T* out, const QuantizedParams& p,
                                 float* scratch, Position at) {
  constexpr int kGroups = kThreads / kSimd, kAhead = 4, kStep = 4 * kGroups;
  const uint across = uint(divide_up(p.n, long(kRowColumns))), units = uint(p.k / 32);
  const long batch = at.group / across, first = long(at.group % across) * kRowColumns;
  const uint lane = at.member % kSimd, team = at.member / kSimd, base = code_base(T());
  if (p.chooses) take_turn(at.beside);
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  x += locate(p.x_batch, batch);
  long rows[2];
  NUVEC_UNROLL for (int r = 0; r < 2; r++) {
    rows[r] = lesser(first + 8 * r + lane / 4, p.n - 1) * units;
    if (lane % 4 == 0 && 8 * team < units) prefetch(matrix.words + 4 * (rows[r] + 8 * team));
  }
  if (!p.chooses) take_turn(at.beside);
  float sums[2] = {};
  NUVEC_ROLLED for (uint start = 4 * team; start < units; start += kAhead * kStep) {
    Unit<kAffine, 4> parts[kAhead][2];
    NUVEC_UNROLL for (int i = 0; i < 2 * kAhead; i++)
      parts[i / 2][i % 2].fetch(matrix, p,
                                rows[i % 2] + lesser(start + i / 2 * kStep + lane % 4, units - 1));
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      if (start + u * kStep >= units) break;
      const uint unit = start + u * kStep + lane % 4, bases[4] = {base, base, base, base};
      const bool gives = lane / 4 == lane % 4 * 2 && unit < units;
      float dots[4] = {}, offsets[4] = {};
      NUVEC_UNROLL for (int word = 0; word < 4; word++) {
        const Bits128 given =
            gives ? read(reinterpret_cast<const Bits128*>(x + 32 * unit) + word) : Bits128();
        NUVEC_UNROLL for (int half = 0; half < 2; half++) {
          uint a[4];
          NUVEC_UNROLL for (int i = 0; i < 4; i++)
            a[i] = masked_or(parts[u][i % 2].words[word] >> (8 * half + i / 2 * 4), 0xf000f, base);
          const uint low = given.at[half], high = given.at[half + 2];
          const uint b0 = (low & 0xffff) | high << 16, b1 = low >> 16 | (high & 0xffff0000);
          add_product(T(), dots, a, b0, b1);
          add_product(T(), offsets, bases, b0, b1);
        }
      }
      const float total = offsets[0] * (1.0f / widen(T{ushort(base)}));
      NUVEC_UNROLL for (int r = 0; r < 2; r++) {
        const float factor = parts[u][r].factor, bias = parts[u][r].offset + factor;
        sums[r] = multiply_add(dots[2 * r] - offsets[0], factor * 0.0625f,
                               multiply_add(total, bias, sums[r]));
      }
    }
  }
  NUVEC_UNROLL for (int r = 0; r < 2; r++) {
    sums[r] += shuffle(sums[r], lane ^ 1);
    sums[r] += shuffle(sums[r], lane ^ 2);
    if (lane % 4 == 0) scratch[team * kRowColumns + 8 * r + lane / 4] = sums[r];
  }
  barrier();
  if (at.member >= kRowColumns || first + at.member >= p.n) return;
  float sum = 0.0f;
  NUVEC_UNROLL for (int g = 0; g < kGroups; g++)
    sum += scratch[g * kRowColumns + at.member];
  put(out + batch * p.n + first + at.member, sum);
}
