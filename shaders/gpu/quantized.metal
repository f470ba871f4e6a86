// Unpacking matrices, and the GEMV that reads them in packed form.

// A thread unpacks 8 values from each of kUnpacked places, which lie a threadgroup's width apart.
enum { kUnpacked = 4 };

template <typename T, int kFormat, int kBits>
inline void dequantize(device const uint* w, device const uchar* scales, device const T* biases,
                       device T* out, constant QuantizedParams& p, Position at) {
  const long count = p.n * p.k / 8;
  const uint groups = uint(divide_up(count, long(kUnpacked * kThreads)));
  const Packed<T> matrix(w, scales, biases, p, at.group / groups);
  const long first = long(at.group % groups) * kUnpacked * kThreads + at.member;
  Chunk<float, 8> values[kUnpacked];
  const long gap = p.x_step * 4 / kBits - p.k / 8;  // between the rows of a panel
  NUVEC_UNROLL for (int i = 0; i < kUnpacked; i++) {
    long place = lesser(first + i * kThreads, count - 1);
    if (gap) place += uint(place) / uint(p.k / 8) * gap;
    values[i] = matrix.template eight<kFormat, kBits>(p, place);
  }
  out += 8 * (at.group / groups * count + first);
  NUVEC_UNROLL for (int i = 0; i < kUnpacked; i++) {
    if (first + i * kThreads < count) store_rounded(out + 8 * i * kThreads, values[i]);
  }
}

enum { kQuantizedColumns = 2 };

// One row of `x` times the transposed matrix. A SIMD group reads 2 of the matrix's rows, and a lane
// a unit of each. Rows of `x` are neighbours in the grid, for the cache's sake.
template <typename T, int kFormat, int kBits, typename Out>
inline void quantized_gemv(device const T* x, device const uint* w, device const uchar* scales,
                           device const T* biases, device const uint* chosen, Out out,
                           constant QuantizedParams& p, threadgroup float* scratch, Position at) {
  typedef Unit<kFormat, kBits> Part;
  enum { kStripe = kQuantizedColumns * kThreads / kSimd };
  const uint stripes = uint(divide_up(p.n, long(kStripe))), units = uint(p.k / Part::kValues);
  const long row = at.group % uint(p.m), batch = at.group / uint(p.m) / stripes;
  const long first =
      long(at.group / uint(p.m) % stripes) * kStripe + at.member / kSimd * kQuantizedColumns;
  if (first >= p.n) return;
  if (p.chooses) await_predecessor(at.beside);
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  x += locate(p.x_batch, batch) + row * p.x_step;
  prefetch_start(matrix.words + first * units * Part::kWords, long(units * Part::kWords), at);
  if (!p.chooses) await_predecessor(at.beside);
  float sums[kQuantizedColumns] = {};
  NUVEC_ROLLED for (uint unit = at.member % kSimd; unit < units; unit += kSimd) {
    Part parts[kQuantizedColumns];
    NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++)
      parts[c].fetch(matrix, p, lesser(first + c, p.n - 1) * units + unit);
    float dots[kQuantizedColumns] = {}, total = 0.0f;
    NUVEC_UNROLL for (int piece = 0; piece < Part::kValues; piece += 8) {
      const Chunk<T, 8> given = load<8, true>(x + unit * Part::kValues + piece, 1, 8);
      NUVEC_UNROLL for (int j = 0; j < 8; j++) {
        const float value = widen(given.at[j]);
        total += value;
        NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++)
          dots[c] = multiply_add(value, parts[c].raw(piece + j), dots[c]);
      }
    }
    NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
      dots[c] *= parts[c].factor;
      sums[c] += kFormat == kAffine ? multiply_add(total, parts[c].offset, dots[c]) : dots[c];
    }
  }
  NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
    const float sum = across_team<Sum, kSimd>(sums[c], scratch, at);
    if (at.member % kSimd == 0 && first + c < p.n)
      put(out + (batch * p.m + row) * p.n + first + c, sum);
  }
}
