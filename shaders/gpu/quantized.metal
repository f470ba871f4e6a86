// Unpacking matrices, and matmuls that read them in packed form.

// A thread unpacks 8 values.
template <typename T>
inline void dequantize(device const uint* w, device const uchar* scales, device const T* biases,
                       device T* out, constant QuantizedParams& p, Position at) {
  const long task = thread_number<long>(at), per_matrix = p.n * p.k / 8;
  if (task / per_matrix >= p.batch) return;
  const Chunk<float, 8> values =
      Packed<T>(w, scales, biases, p, task / per_matrix).eight(p, task % per_matrix);
  Chunk<T, 8> rounded;
  NUVEC_UNROLL for (int j = 0; j < 8; j++)
    rounded.at[j] = narrow<T>(values.at[j]);
  store<true>(out + 8 * task, 1, 8, rounded);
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

// Many rows of `x`, a block at a time. Each thread unpacks 8 values of a panel.
template <typename T, bool kTransposed>
inline void quantized_gemm(device const T* x, device const uint* w, device const uchar* scales,
                           device const T* biases, device const uint* chosen, device T* out,
                           constant QuantizedParams& p, threadgroup float* scratch, Position at) {
  const long n = kTransposed ? p.n : p.k, depth = kTransposed ? p.k : p.n;
  const uint across = uint(divide_up(n, long(kBlock))), down = uint(divide_up(p.m, long(kBlock)));
  const long row = long(at.group % down) * kBlock, column = long(at.group / down % across) * kBlock;
  const long batch = at.group / down / across;
  const Packed<T> matrix(w, scales, biases, p, p.chooses ? long(chosen[batch]) : batch);
  const Window<T, long> left = {x + locate(p.x_batch, batch) + row * p.x_step, p.x_step, p.m - row,
                                depth};
  const uint i = kTransposed ? at.member % 2 * 8 : at.member / 8,
             j = kTransposed ? at.member / 2 : at.member % 8 * 8;
  threadgroup float* right = scratch + kBlock * kLeftStep;
  Tile<float> tile;
  tile.clear();
  NUVEC_ROLLED for (long k = 0; k < depth; k += kDepth) {
    Chunk<float, 8> values = {};
    if (k + i < depth && column + j < n)
      values = matrix.eight(
          p, (kTransposed ? (column + j) * p.k + k + i : (k + i) * p.k + column + j) / 8);
    barrier();
    stage<kBlock, kDepth, false>(scratch, kLeftStep, left, 0l, k, at);
    NUVEC_UNROLL for (int v = 0; v < 8; v++)
      right[i * kRightStep + j + v * (kTransposed ? kRightStep : 1)] = values.at[v];
    barrier();
    tile.add(scratch + tile_row(at) * kLeftStep, kLeftStep, right + tile_column(at), kRightStep,
             at.member % kSimd);
  }
  write_block(tile, scratch, out + (batch * p.m + row) * n + column, n, p.m - row, n - column, at);
}
