// Matrices in packed form: unpacking, and matmuls with many rows, which unpack a part at a time.
#include "few_rows.h"
#include "gemm.h"
#include "packed.h"

namespace nuvec::quantized_kernels {
namespace {

typedef void Unpack(float*, const uchar*, const float*, const float*, long, long);

constexpr long kRun = 512;  // the values that are unpacked at once

#ifdef __AVX512F__
// Affine values of 4 bits, which each group looks up among its 16.
void look_up(BFloat16* out, const uchar* bytes, const float* scales, const float* biases,
             long group, long count) {
  const Floats codes = FloatLanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (const BFloat16* end = out + count; out < end;) {
    const Floats values = codes * *scales++ + *biases++;
    const __m512i table = to_bfloats(values, values);
    for (long i = 0; i < group; i += 32, out += 32, bytes += 16) {
      const Uints pairs = (Uints)_mm512_cvtepu8_epi32(read_lanes<__m128i>(bytes));
      _mm512_storeu_si512(out, _mm512_permutexvar_epi16((__m512i)(pairs | pairs << 12), table));
    }
  }
}
#endif

// One matrix of a stack. `words` is the first of the three buffers.
template <typename C, typename T>
struct Packed : Source<C> {
  const QuantizedParams& p;
  Unpack* unpack;
  const uchar* bytes;
  const char* scales;
  const T* biases;
  long first_group;

  Packed(const Command* command, Unpack* how, int words, long matrix)
      : Source<C>(command->as<QuantizedParams>().transposed),
        p(command->as<QuantizedParams>()),
        unpack(how),
        bytes(command->buffer<uchar>(words) + 4 * locate(p.w_batch, matrix)),
        scales(command->buffer(words + 1)),
        biases(command->buffer<T>(words + 2)),
        first_group(locate(p.scale_batch, matrix)) {}

  // Up to kRun values from the `start`-th on.
  void run(C* out, long start, long count) const {
    constexpr long kGap = kRun / 16 + kLanes;
    const int shift = __builtin_ctzl(p.group);
    float factors[2 * kGap];
    widen_groups(factors, kGap, p, scales, biases, first_group + (start >> shift), count >> shift);
    const uchar* const from = bytes + start / 8 * p.bits;
    if constexpr (std::is_same_v<C, float>) {
      unpack(out, from, factors, factors + kGap, p.group, count);
    } else if (p.format == kAffine && p.bits == 4 && p.group >= 32) {
      look_up(out, from, factors, factors + kGap, p.group, count);
    } else {
      float values[kRun];
      unpack(values, from, factors, factors + kGap, p.group, count);
      narrow_run(out, values, count);
    }
  }

  Lines<C> read(const Part& part, C* room, long step) const override {
    for (long i = 0; i < part.lines; i++) {
      const long start = (part.line + i) * p.k + part.first;
      for (long j = 0; j < part.count; j += kRun)
        run(room + i * step + j, start + j, std::min(kRun, part.count - j));
    }
    return {room, step};
  }

  Region region(const Part& part) const override {
    const long step = p.k / 8 * p.bits;
    return {bytes + part.line * step + part.first / 8 * p.bits, step, part.lines,
            part.count / 8 * p.bits};
  }
};

// Buffers: words, scales, biases, output.
template <typename T>
__attribute__((noinline)) const char* dequantize(const Command* command, Unpack* unpack) {
  const auto& p = command->as<QuantizedParams>();
  const long size = p.n * p.k, pieces = divide_up(size, kRun);
  parallel_for(p.batch * pieces, 32768 / std::min(size, kRun), [&](long first, long last) {
    float values[kRun];
    for (long task = first; task < last; task++) {
      const long matrix = task / pieces, start = task % pieces * kRun;
      const long count = std::min(kRun, size - start);
      Packed<float, T>(command, unpack, 0, matrix).run(values, start, count);
      convert_floats(command->buffer<T>(3) + matrix * size + start, values, count);
    }
  });
  return nullptr;
}

// Buffers: x, words, scales, biases, choices, output.
template <typename T>
__attribute__((noinline)) const char* matrix_matrix(const Command* command, Unpack* unpack) {
  const auto& p = command->as<QuantizedParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const long n = p.transposed ? p.n : p.k, k = p.transposed ? p.k : p.n;
  for_gemm_tiles<T>(blas, p.batch, p.m, n, k, p.transposed ? 32 : p.group, [&](auto gemm) {
    typedef typename decltype(gemm)::Element C;
    const long batch = gemm.tile.batch;
    const long matrix = p.chooses ? long(command->buffer<uint>(4)[batch]) : batch;
    gemm(Dense<C, T>(command->buffer<T>(0) + locate(p.x_batch, batch), p.x_step, true),
         Packed<C, T>(command, unpack, 1, matrix),
         Result<C, T>(command->buffer<T>(5) + batch * p.m * n, n));
  });
  return nullptr;
}

// The same buffers, for a few rows and matrices with short rows. A task takes a whole matrix or,
// times its transpose, a piece.
template <typename T>
__attribute__((noinline)) const char* thin(const Command* command, Unpack* unpack) {
  constexpr long kBlock = 32;
  const auto& p = command->as<QuantizedParams>();
  const long piece = p.transposed ? 16 * kBlock : p.n, pieces = divide_up(p.n, piece);
  parallel_for(p.batch * pieces, 65536 / (piece * p.k), [&](long first, long last) {
    // Of `x` and the result, one has rows along the matrix's, and the other across them.
    float* const matrix = work_space<float>((kBlock + p.m) * p.k + p.m * kBlock);
    float *const along = matrix + kBlock * p.k, *const across = along + p.m * p.k;
    for (long task = first; task < last; task++) {
      const long batch = task / pieces, end = std::min(p.n, (task % pieces + 1) * piece);
      const Packed<float, T> packed(command, unpack, 1, batch);
      const T* x = command->buffer<T>(0) + locate(p.x_batch, batch);
      T* out = command->buffer<T>(5) + batch * p.m * (p.transposed ? p.n : p.k);
      std::fill_n(along, p.m * p.k, 0.0f);
      for (long i = 0; i < p.m && p.transposed; i++)
        convert_floats(along + i * p.k, x + i * p.x_step, p.k);
      for (long row = task % pieces * piece; row < end; row += kBlock) {
        const long count = std::min(kBlock, end - row);
        for (long j = 0; j < count * p.k; j += kRun)
          packed.run(matrix + j, row * p.k + j, std::min(kRun, count * p.k - j));
        if (p.transposed) dot_rows(across, kBlock, along, p.k, p.m, matrix, p.k, count, p.k);
        for (long i = 0; i < p.m; i++) {
          if (p.transposed)
            convert_floats(out + i * p.n + row, across + i * kBlock, count);
          else
            convert_floats(across + i * kBlock, x + i * p.x_step + row, count);
        }
        if (!p.transposed) add_rows(along, p.k, across, kBlock, p.m, matrix, p.k, p.k, count);
      }
      if (!p.transposed) convert_floats(out, along, p.m * p.k);
    }
  });
  return nullptr;
}

template <const char* kKernel(const Command*, Unpack*), Unpack* kUnpack>
const char* with(const Command* command) {
  return kKernel(command, kUnpack);
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* dtype) {
    typedef typename decltype(type)::type T;
    for_packings([&](auto bits, auto floats, const char* name) {
      publish({"dequantize.", name, ".", dtype}, with<dequantize<T>, unpack<bits, floats>>);
      publish({"quantized_thin.", name, ".", dtype}, with<thin<T>, unpack<bits, floats>>);
      publish({"quantized_gemm.", name, ".", dtype}, with<matrix_matrix<T>, unpack<bits, floats>>);
    });
  });
}

}  // namespace
}  // namespace nuvec::quantized_kernels
