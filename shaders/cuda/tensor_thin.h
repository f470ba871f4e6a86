// `quantized_thin.metal` on tensor cores, for 8 rows of 16-bit floats and affine matrices of
// kWidth.
//
// The matrix is the left operand, in tiles of 16 of its rows, and is unpacked two values at a time.

enum { kThinTeam = 128, kThinTiles = kThinTeam / 2 };  // threads, and the rows that they take

// Code j of each half of a word, times its scale plus its bias, rounded once. A byte is the end of
// a float16 from 1,024 on, and of a bfloat16 from 0 on, where the steps are 2^-133.
template <int kBits>
inline uint unpacked(Float16, uint word, int j, uint scales, uint biases) {
  const int shift = j * kBits % 8;
  const uint codes = masked_or(word >> j * kBits / 8 * 8, 0x10001 * ((1 << kBits) - 1) << shift,
                               0x64006400);
  const uint whole =
      pair_fma(Float16(), codes, 0x4000400 * (15 - shift), 0x80008000 | 0x4000400 * (25 - shift));
  return pair_fma(Float16(), whole, scales, biases);
}
template <int kBits>
inline uint unpacked(BFloat16, uint word, int j, uint scales, uint biases) {
  const int shift = j * kBits % 8;
  const uint codes = word >> j * kBits / 8 * 8 & 0x10001 * ((1 << kBits) - 1) << shift;
  const uint sixty_fourths = pair_fma(BFloat16(), codes, 0x800080u * (254 - shift), 0);
  return pair_fma(BFloat16(), sixty_fourths, pair_fma(BFloat16(), scales, 0x42804280, 0), biases);
}

// A threadgroup's piece of the matrix, of which a lane reads runs of kValues that share a scale.
template <typename T, int kBits, int kWidth, int kValues>
struct ThinPiece {
  enum { kWords = kValues * kBits / 32, kLoad = kWords < 4 ? kWords : 4, kPairs = 16 / kBits };
  // The tiles that a SIMD group reads at once.
  enum { kAhead = kWidth * kBits < 1024 ? 4 : 2048 / (kWidth * kBits) };
  enum { kRound = kAhead * kThinTiles };
  struct Run {
    uint words[kWords], scale, bias;
  };
  const uint* words;
  const ushort *scales, *biases;
  int length, shift;

  ThinPiece(Packed<T> matrix, ThinBlock<T, 8> block, const QuantizedParams& p)
      : length(block.length), shift(lowest_bit(uint(p.group))) {
    const long first = block.start() * kWidth, group = matrix.first_scale + (first >> shift);
    words = matrix.words + first * kBits / 32;
    scales = reinterpret_cast<const ushort*>(matrix.scales) + group;
    biases = reinterpret_cast<const ushort*>(matrix.biases) + group;
  }

  // Asks the cache for the first round's rows.
  void request(Position at) const {
    const int end = lesser(int(kRound), length) * kWidth, group = at.member * 16;
    NUVEC_ROLLED for (int i = at.member * 32; i < end * kBits / 32; i += kThinTeam * 32)
      prefetch(words + i);
    if (group < end >> shift) prefetch(scales + group), prefetch(biases + group);
  }

  // The rows past the last are that one again.
  void fetch(Run& run, int row, int column) const {
    const uint value = lesser(row, length - 1) * kWidth + column;
    NUVEC_UNROLL for (int j = 0; j < kWords; j += kLoad) {
      const Chunk<uint, kLoad> some = load<kLoad, true>(words + value / (32 / kBits) + j, 1, kLoad);
      NUVEC_UNROLL for (int i = 0; i < kLoad; i++)
        run.words[j + i] = some.at[i];
    }
    run.scale = scales[value >> shift], run.bias = biases[value >> shift];
  }
};

// A lane has a quarter of two rows of a tile.
template <typename T, int kBits, int kWidth>
inline void tensor_thin_dots(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint*, float*, T* out, const QuantizedParams& p, Bits128*,
                             Position at) {
  constexpr int kEach = kWidth / 4, kValues = kEach < 32 ? kEach : 32, kRuns = kEach / kValues;
  typedef ThinPiece<T, kBits, kWidth, kValues> Piece;
  constexpr int kPairs = Piece::kPairs;
  const ThinBlock<T, 8> block(p, at);
  const Piece piece(Packed<T>(w, scales, biases, p, block.batch), block, p);
  const int side = at.member % kSimd / 4, quarter = at.member % 4;
  piece.request(at);
  x = block.rows_of(x, p) + lesser(side, block.rows - 1) * p.x_step + kEach * quarter;
  out += (block.batch * p.m + block.first_row + 2 * quarter) * p.n + block.start();
  T* const targets[2] = {out, out + p.n};
  await_predecessor(at.beside);
  // In the pairs that a word's halves give.
  uint given[kEach / 2];
  NUVEC_UNROLL for (int j = 0; j < kEach / 2; j++) {
    const int low = j / kPairs * 2 * kPairs + j % kPairs, high = low + kPairs;
    const Bits128 chunk = read(reinterpret_cast<const Bits128*>(x) + low / 8);
    given[j] = pick_bytes(chunk.at[low % 8 / 2], chunk.at[high % 8 / 2], j % 2 ? 0x7632 : 0x5410);
  }
  NUVEC_ROLLED for (int round = 0; round < block.length; round += Piece::kRound) {
    const int first = round + at.member / kSimd * 16 * Piece::kAhead + side;
    typename Piece::Run held[2 * Piece::kAhead][kRuns];
    NUVEC_UNROLL for (int i = 0; i < 2 * Piece::kAhead * kRuns; i++)
      piece.fetch(held[i / kRuns][i % kRuns], first + i / kRuns * 8,
                  kEach * quarter + i % kRuns * kValues);
    simd_barrier();  // or the compiler delays loads, to save registers
    NUVEC_UNROLL for (int tile = 0; tile < Piece::kAhead; tile++) {
      float sums[4] = {};
      NUVEC_UNROLL for (int j = 0; j < kEach / 2; j += 2) {
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++) {
          const auto& run = held[2 * tile + i % 2][2 * j / kValues];
          a[i] = unpacked<kBits>(T(), run.words[j / kPairs % Piece::kWords], j % kPairs + i / 2,
                                 run.scale * 0x10001, run.bias * 0x10001);
        }
        mma(T(), sums, a, given[j], given[j + 1]);
      }
      NUVEC_UNROLL for (int i = 0; i < 4; i++) {
        const int ahead = 16 * tile + i / 2 * 8;
        if (2 * quarter + i % 2 < block.rows && first + ahead < block.length)
          put(targets[i % 2] + first + ahead, sums[i]);
      }
    }
  }
}

// A lane has an eighth of four rows of a tile.
template <typename T, int kBits, int kWidth>
inline void tensor_thin_sums(const T* x, const uint* w, const uchar* scales, const T* biases,
                             const uint*, float* partials, T* out, const QuantizedParams& p,
                             Bits128* scratch, Position at) {
  constexpr int kEach = kWidth / 8, kStep = kWidth + 4;
  typedef ThinPiece<T, kBits, kWidth, kEach> Piece;
  constexpr int kPairs = Piece::kPairs;
  const ThinBlock<T, 8> block(p, at);
  const Piece piece(Packed<T>(w, scales, biases, p, block.batch), block, p);
  const int side = at.member % kSimd / 4, quarter = at.member % 4, warp = at.member / kSimd;
  piece.request(at);
  x = block.rows_of(x, p) + lesser(side, block.rows - 1) * p.x_step + block.start();
  await_predecessor(at.beside);
  float sums[kEach / 2][4] = {};
  NUVEC_ROLLED for (int round = 0; round < block.length; round += Piece::kRound) {
    const int first = round + warp * 16 * Piece::kAhead + quarter;
    typename Piece::Run held[4 * Piece::kAhead];
    uint given[4 * Piece::kAhead];
    NUVEC_UNROLL for (int i = 0; i < 4 * Piece::kAhead; i++) {
      piece.fetch(held[i], first + 4 * i, kEach * side);
      given[i] = first + 4 * i < block.length ? (x + first)[4 * i].bits : 0;
    }
    simd_barrier();  // or the compiler delays loads, to save registers
    NUVEC_UNROLL for (int row = 0; row < 4 * Piece::kAhead; row += 4) {
      NUVEC_UNROLL for (int j = 0; j < kEach; j += 2) {
        uint a[4];
        NUVEC_UNROLL for (int i = 0; i < 4; i++) {
          const auto &low = held[row + i / 2 * 2], &high = held[row + i / 2 * 2 + 1];
          const int word = j / kPairs / 2;
          a[i] = unpacked<kBits>(
              T(), pick_bytes(low.words[word], high.words[word], j / kPairs % 2 ? 0x7632 : 0x5410),
              j % kPairs + i % 2, low.scale + (high.scale << 16), low.bias + (high.bias << 16));
        }
        mma(T(), sums[j / 2], a, given[row] + (given[row + 1] << 16),
            given[row + 2] + (given[row + 3] << 16));
      }
    }
  }
  float* const left = reinterpret_cast<float*>(scratch);
  NUVEC_UNROLL for (int i = 0; i < 2 * kEach; i++)
    left[(8 * warp + 2 * quarter + i % 2) * kStep + side * kEach + i / 2] = sums[i / 4][i % 4];
  barrier();
  NUVEC_ROLLED for (uint n = at.member; n < block.rows * kWidth; n += kThinTeam) {
    float sum = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kThinTeam / kSimd; i++)
      sum += left[(8 * i + n / kWidth) * kStep + n % kWidth];
    block.store(sum, n / kWidth, n % kWidth, partials, out, p);
  }
}
