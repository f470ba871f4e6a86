// Matrices in packed form. `scales` holds elements of T for the affine format, and else bytes.

template <typename T>
inline float scale_at(device const uchar* scales, long i, long format) {
  if (format == kAffine) return get(reinterpret_cast<device const T*>(scales) + i);
  return byte_scale(scales[i], format);
}

// A thread unpacks 8 values, which take `bits` bytes.
template <typename T>
inline void dequantize(device const uchar* w, device const uchar* scales, device const T* biases,
                       device T* out, constant QuantizedParams& p, Position at) {
  const long task = thread_number<long>(at), per_matrix = p.n * p.k / 8;
  const long matrix = task / per_matrix, i = task % per_matrix;
  if (matrix >= p.batch) return;
  const uint bits = uint(p.bits);
  device const uchar* bytes = w + 4 * locate(p.w_batch, matrix) + i * bits;
  ulong packed = 0;
  for (uint j = 0; j < bits; j++) packed |= ulong(bytes[j]) << 8 * j;
  const long group = locate(p.scale_batch, matrix) + (8 * i >> lowest_bit(uint(p.group)));
  const float scale = scale_at<T>(scales, group, p.format);
  const float bias = p.format == kAffine ? get(biases + group) : 0.0f;
  Chunk<T, 8> values;
  NUVEC_UNROLL for (uint j = 0; j < 8; j++) {
    const uint code = uint(packed >> j * bits) & ((1u << bits) - 1);
    values.at[j] = narrow<T>(p.format == kAffine ? float(code) * scale + bias
                                                 : small_float(code, bits) * scale);
  }
  store<true>(out + 8 * task, 1, 8, values);
}

enum { kQuantizedColumns = 4 };

// One row of `x` times the transposed matrix. A SIMD group reads 4 of the matrix's rows, and a lane
// a unit of values that share a scale. Rows of `x` are neighbours in the grid, for the cache's
// sake.
template <typename T, int kFormat, int kBits>
inline void quantized_gemv(device const T* x, device const uint* w, device const uchar* scales,
                           device const T* biases, device const uint* chosen, device T* out,
                           constant QuantizedParams& p, threadgroup float* scratch, Position at) {
  enum { kUnit = kFormat == kNvfp ? 16 : 32, kWords = kUnit * kBits / 32 };
  enum {
    kLoad = kWords % 4 == 0 ? 4
    : kWords % 2 == 0       ? 2
                            : 1,
    kBand = kQuantizedColumns * kThreads / kSimd
  };
  const uint bands = uint(divide_up(p.n, long(kBand))), units = uint(p.k / kUnit);
  const long row = at.group % uint(p.m), batch = at.group / uint(p.m) / bands;
  const long first =
      long(at.group / uint(p.m) % bands) * kBand + at.member / kSimd * kQuantizedColumns;
  if (first >= p.n) return;
  const long matrix = p.chooses ? long(chosen[batch]) : batch, groups = p.k / p.group;
  const long first_scale = locate(p.scale_batch, matrix);
  const uint per_group = lowest_bit(uint(p.group) / kUnit);
  x += locate(p.x_batch, batch) + row * p.x_step;
  w += locate(p.w_batch, matrix);
  float sums[kQuantizedColumns] = {};
  NUVEC_ROLLED for (uint unit = at.member % kSimd; unit < units; unit += kSimd) {
    uint words[kQuantizedColumns][kWords + 1];
    float factors[kQuantizedColumns], offsets[kQuantizedColumns];
    NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
      const long column = lesser(first + c, p.n - 1);
      NUVEC_UNROLL for (int j = 0; j < kWords; j += kLoad) {
        const Chunk<uint, kLoad> part =
            load<kLoad, true>(w + (column * units + unit) * kWords + j, 1, kLoad);
        NUVEC_UNROLL for (int i = 0; i < kLoad; i++)
          words[c][j + i] = part.at[i];
      }
      const long group = first_scale + column * groups + (unit >> per_group);
      factors[c] = scale_at<T>(scales, group, kFormat);
      offsets[c] = kFormat == kAffine ? get(biases + group) : 0.0f;
    }
    float dots[kQuantizedColumns] = {}, total = 0.0f;
    NUVEC_UNROLL for (int piece = 0; piece < kUnit; piece += 8) {
      const Chunk<T, 8> given = load<8, true>(x + unit * kUnit + piece, 1, 8);
      NUVEC_UNROLL for (int j = 0; j < 8; j++) {
        const int word = (piece + j) * kBits / 32, shift = (piece + j) * kBits % 32;
        const float value = widen(given.at[j]);
        total += value;
        NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
          uint code = words[c][word] >> shift;
          if (shift + kBits > 32) code |= words[c][word + 1] << (32 - shift) % 32;
          code &= (1u << kBits) - 1;
          // As the top of a mantissa a code reads 1 + code / 2^bits, which needs no conversion.
          const float weight = kFormat == kAffine
                                   ? as_type<float>(code << (23 - kBits) | 0x3f800000u)
                                   : small_float(code, kBits);
          dots[c] = multiply_add(value, weight, dots[c]);
        }
      }
    }
    NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
      if (kFormat == kAffine) dots[c] = (dots[c] - total) * float(1 << kBits);
      sums[c] = multiply_add(dots[c], factors[c], sums[c]);
      if (kFormat == kAffine) sums[c] = multiply_add(total, offsets[c], sums[c]);
    }
  }
  NUVEC_UNROLL for (int c = 0; c < kQuantizedColumns; c++) {
    const float sum = across_team<Sum, kSimd>(sums[c], scratch, at);
    if (at.member % kSimd == 0 && first + c < p.n)
      put(out + (batch * p.m + row) * p.n + first + c, sum);
  }
}
