// A few rows times packed matrices that are tall and thin, as in a quantized KV cache.
//
// A threadgroup takes 4 rows of `x`, which it keeps side by side in its memory, and a piece of 512
// rows of a matrix.

enum { kThinPiece = 2 * kThreads, kThinWidth = 256 };
typedef Chunk<float, 4> Four;

template <typename T, int kRows>
struct ThinBlock {
  uint first_row, piece, batch;
  int rows, length;  // of `x`, and of the piece

  ThinBlock(constant QuantizedParams& p, Position at) {
    const uint sets = divide_up(uint(p.m), uint(kRows)),
               pieces = uint(divide_up(p.n, long(kThinPiece)));
    first_row = at.group % sets * kRows, piece = at.group / sets % pieces;
    batch = at.group / sets / pieces;
    rows = lesser(int(p.m - first_row), kRows);
    length = int(lesser(p.n - start(), long(kThinPiece)));
  }
  long start() const { return long(piece) * kThinPiece; }
  device const T* rows_of(device const T* x, constant QuantizedParams& p) const {
    return x + locate(p.x_batch, batch) + first_row * p.x_step;
  }

  // Asks for the piece, waits for the kernel before, and gives the first row of `x`.
  device const T* begin(Packed<T> matrix, device const T* x, constant QuantizedParams& p,
                        Position at) const {
    const int words = int(p.k * p.bits) / 32;
    NUVEC_ROLLED for (int i = int(at.member) * 32; i < length * words; i += 32 * kThreads)
      prefetch(matrix.words + start() * words + i);
    await_predecessor(at.beside);
    return rows_of(x, p);
  }

  void stage(device const T* x, int count, threadgroup Four* staged, constant QuantizedParams& p,
             Position at) const {
    NUVEC_UNROLL for (int i = 0; i < kThinPiece; i += kThreads) {
      const int own = i + int(at.member);
      Four column;
      NUVEC_UNROLL for (int r = 0; r < 4; r++)
        column.at[r] = get(x + lesser(r, rows - 1) * p.x_step + lesser(own, count - 1));
      write(staged + own, column);
    }
    barrier();
  }

  // A sum over the piece. Several pieces leave theirs in `partials`, one after the other.
  void store(float sum, int row, int column, device float* partials, device T* out,
             constant QuantizedParams& p) const {
    const long place = (batch * p.m + first_row + row) * p.k + column;
    if (p.n <= kThinPiece) return put(out + place, sum);
    partials[piece * p.batch * p.m * p.k + place] = sum;
  }
};

// Times the transposed matrix. A thread takes two of its rows.
template <typename T, int kFormat, int kBits>
inline void thin_dots(device const T* x, device const uint* w, device const uchar* scales,
                      device const T* biases, device const uint*, device float*, device T* out,
                      constant QuantizedParams& p, threadgroup Four* staged, Position at) {
  typedef Unit<kFormat, kBits> Part;
  const ThinBlock<T, 4> block(p, at);
  const Packed<T> matrix(w, scales, biases, p, block.batch);
  const int units = int(p.k) / Part::kValues, member = int(at.member);
  block.stage(block.begin(matrix, x, p, at), int(p.k), staged, p, at);
  // Each unit's sums of `x`, which its offset multiplies.
  threadgroup float* totals = reinterpret_cast<threadgroup float*>(staged + kThinWidth);
  if (kFormat == kAffine && member < 4 * units) {
    float total = 0.0f;
    NUVEC_UNROLL for (int j = 0; j < Part::kValues; j++)
      total +=
          reinterpret_cast<threadgroup float*>(staged + member / 4 * Part::kValues + j)[member % 4];
    totals[member] = total;
  }
  barrier();
  float sums[2][4] = {};
  NUVEC_ROLLED for (int unit = 0; unit < units; unit++) {
    Part parts[2];
    NUVEC_UNROLL for (int c = 0; c < 2; c++) {
      const long row = block.start() + lesser(member + c * kThreads, block.length - 1);
      parts[c].fetch(matrix, p, row * units + unit);
    }
    float dots[2][4] = {};
    NUVEC_UNROLL for (int j = 0; j < Part::kValues; j++) {
      const Four given = read(staged + unit * Part::kValues + j);
      NUVEC_UNROLL for (int i = 0; i < 8; i++)
        dots[i / 4][i % 4] = multiply_add(given.at[i % 4], parts[i / 4].raw(j), dots[i / 4][i % 4]);
    }
    NUVEC_UNROLL for (int i = 0; i < 8; i++) {
      const float base = kFormat == kAffine ? totals[4 * unit + i % 4] * parts[i / 4].offset : 0.0f;
      sums[i / 4][i % 4] += multiply_add(dots[i / 4][i % 4], parts[i / 4].factor, base);
    }
  }
  out += (block.batch * p.m + block.first_row) * p.n + block.start();
  NUVEC_UNROLL for (int i = 0; i < 8; i++) {
    const int own = member + i / 4 * kThreads;
    if (i % 4 < block.rows && own < block.length) put(out + i % 4 * p.n + own, sums[i / 4][i % 4]);
  }
}

// Times the matrix itself. A thread takes 8 columns of some of its rows.
template <typename T, int kFormat, int kBits>
inline void thin_sums(device const T* x, device const uint* w, device const uchar* scales,
                      device const T* biases, device const uint*, device float* partials,
                      device T* out, constant QuantizedParams& p, threadgroup Four* staged,
                      Position at) {
  const ThinBlock<T, 4> block(p, at);
  const Packed<T> matrix(w, scales, biases, p, block.batch);
  const int across = int(p.k) / 8, levels = kThreads / across, member = int(at.member);
  block.stage(block.begin(matrix, x, p, at) + block.start(), block.length, staged, p, at);
  Four sums[4][2] = {};
  const long first = block.start() * across + member % across;
  const int length = member < levels * across ? block.length : 0;
  NUVEC_ROLLED for (int row = member / across; row < length; row += 4 * levels) {
    NUVEC_UNROLL for (int ahead = 0; ahead < 4; ahead++) {
      const int i = row + ahead * levels, near = lesser(i, length - 1);
      const Chunk<float, 8> values =
          matrix.template eight<kFormat, kBits>(p, first + near * across);
      const Four found = read(staged + near), given = i < length ? found : Four();
      NUVEC_UNROLL for (int n = 0; n < 32; n++) {
        thread float& sum = sums[n / 8][n / 4 % 2].at[n % 4];
        sum = multiply_add(given.at[n / 8], values.at[n % 8], sum);
      }
    }
  }
  NUVEC_UNROLL for (int r = 0; r < 4; r++) {
    barrier();
    write(staged + 2 * member, sums[r][0]), write(staged + 2 * member + 1, sums[r][1]);
    barrier();
    if (r >= block.rows || member >= p.k) continue;
    float sum = 0.0f;
    NUVEC_BY_FOURS for (int i = 0; i < levels; i++)
      sum += reinterpret_cast<threadgroup float*>(staged)[i * 8 * across + member];
    block.store(sum, r, member, partials, out, p);
  }
}
