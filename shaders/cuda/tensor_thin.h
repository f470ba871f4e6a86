// `quantized_thin.metal` on tensor cores, for 8 rows of 16-bit floats and affine matrices of
// kWidth.
//
// The matrix is the left operand, 16 of its rows at a time. A lane unpacks four eighths of rows.

template <typename T, int kBits, int kWidth>
struct Eighth {
  enum { kValues = kWidth / 8, kWords = kValues * kBits / 32, kLoad = kWords < 4 ? kWords : 4 };
  uint words[kWords];
  float factor, offset;

  // The piece's rows past the last are that one again.
  void fetch(Packed<T> matrix, ThinBlock<T, 8> block, int row, int eighth,
             const QuantizedParams& p) {
    const uint number = lesser(row, block.length - 1) * 8 + eighth,
               shift = lowest_bit(uint(p.group));
    const uint* first = matrix.words + block.start() * 8 * kWords;
    NUVEC_UNROLL for (int j = 0; j < kWords; j += kLoad) {
      const Chunk<uint, kLoad> some = load<kLoad, true>(first + number * kWords + j, 1, kLoad);
      NUVEC_UNROLL for (int i = 0; i < kLoad; i++)
        words[j + i] = some.at[i];
    }
    const long groups = matrix.first_scale + (block.start() * kWidth >> shift);
    const uint group = number * kValues >> shift;
    factor = widen((reinterpret_cast<const T*>(matrix.scales) + groups)[group]) * (1 << kBits);
    offset = widen((matrix.biases + groups)[group]) - factor;
  }
  // As in `Unit`, a code is the top of a mantissa.
  float operator[](int j) const {
    const int top = 23 - kBits, place = j * kBits % 32;
    const uint word = words[j * kBits / 32],
               moved = place < top ? word << top - place : word >> place - top;
    return multiply_add(as_type<float>(masked_or(moved, (1u << 23) - (1u << top), 0x3f800000)),
                        factor, offset);
  }
};

template <typename T, int kBits, int kWidth>
inline void tensor_thin_dots(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint*, float*, T* out, const QuantizedParams& p, Bits128*,
                             Position at) {
  constexpr int kEach = kWidth / 8;
  const ThinBlock<T, 8> block(p, at);
  const Packed<T> matrix(w, scales, biases, p, block.batch);
  const int side = at.member % kSimd / 4, quarter = at.member % 4;
  x = block.begin(matrix, x, p, at) + lesser(side, block.rows - 1) * p.x_step + 2 * kEach * quarter;
  uint given[kEach];
  NUVEC_UNROLL for (int j = 0; j < kEach; j++)
    given[j] = read(reinterpret_cast<const Bits128*>(x) + j / 4).at[j % 4];
  out += (block.batch * p.m + block.first_row + 2 * quarter) * p.n + block.start();
  NUVEC_UNROLL for (int tile = 0; tile < kThinPiece; tile += kThreads / 2) {
    const int row = tile + at.member / kSimd * 16 + side;
    Eighth<T, kBits, kWidth> held[4];
    NUVEC_UNROLL for (int i = 0; i < 4; i++)
      held[i].fetch(matrix, block, row + i % 2 * 8, 2 * quarter + i / 2, p);
    float sums[4] = {};
    NUVEC_UNROLL for (int j = 0; j < 2 * kEach; j += 4) {
      uint a[4];
      NUVEC_UNROLL for (int i = 0; i < 4; i++) {
        const auto& own = held[j / kEach * 2 + i % 2];
        a[i] = paired(T(), own[j % kEach + i / 2 * 2], own[j % kEach + i / 2 * 2 + 1]);
      }
      mma(T(), sums, a, given[j / 2], given[j / 2 + 1]);
    }
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      if (2 * quarter + i % 2 < block.rows && row + i / 2 * 8 < block.length)
        put(out + i % 2 * p.n + row + i / 2 * 8, sums[i]);
    }
  }
}

template <typename T, int kBits, int kWidth>
inline void tensor_thin_sums(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint*, float* partials, T* out, const QuantizedParams& p,
                             Bits128* scratch, Position at) {
  constexpr int kEach = kWidth / 8, kGroups = kThreads / kSimd, kStep = kWidth + 4;
  const ThinBlock<T, 8> block(p, at);
  const Packed<T> matrix(w, scales, biases, p, block.batch);
  const int side = at.member % kSimd / 4, quarter = at.member % 4, warp = at.member / kSimd;
  x = block.begin(matrix, x, p, at) + lesser(side, block.rows - 1) * p.x_step + block.start();
  float sums[kEach / 2][4] = {};
  NUVEC_ROLLED for (int tile = 0; tile < kThinPiece; tile += kThreads / 2) {
    const int row = tile + 16 * warp + 4 * quarter;
    Eighth<T, kBits, kWidth> held[4];
    uint given[2] = {};
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      held[i].fetch(matrix, block, row + i, side, p);
      const uint bits = x[lesser(row + i, block.length - 1)].bits;
      given[i / 2] |= (row + i < block.length ? bits : 0) << i % 2 * 16;
    }
    NUVEC_UNROLL for (int j = 0; j < kEach; j += 2) {
      uint a[4];
      NUVEC_UNROLL for (int i = 0; i < 4; i++)
        a[i] = paired(T(), held[i / 2 * 2][j + i % 2], held[i / 2 * 2 + 1][j + i % 2]);
      mma(T(), sums[j / 2], a, given[0], given[1]);
    }
  }
  float* const left = reinterpret_cast<float*>(scratch);
  NUVEC_UNROLL for (int i = 0; i < 2 * kEach; i++)
    left[(8 * warp + 2 * quarter + i % 2) * kStep + i / 2 * 8 + side] = sums[i / 4][i % 4];
  barrier();
  for (int n = at.member; n < block.rows * kWidth; n += kThreads) {
    float sum = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kGroups; i++)
      sum += left[(8 * i + n / kWidth) * kStep + n % kWidth];
    block.store(sum, n / kWidth, n % 8 * kEach + n % kWidth / 8, partials, out, p);
  }
}
