// Matrices in packed form: unpacking, and matmuls with many rows, which unpack a panel at a time.
#include "amx.h"
#include "blas.h"
#include "packed.h"

namespace nuvec::quantized_kernels {
namespace {

typedef void Unpack(float*, const uchar*, const float*, const float*, long, long);

// Unpacks up to kPanel values from the `start`-th on. `words` is the first of the three buffers.
template <typename T>
void unpack_run(float* out, Unpack* unpack, const Command* command, int words, long matrix,
                long start, long count) {
  const auto& p = command->as<QuantizedParams>();
  float scales[2 * kPanel / 16];
  widen_groups(scales, kPanel / 16, p, command->buffer(words + 1), command->buffer<T>(words + 2),
               locate(p.scale_batch, matrix) + start / p.group, count / p.group);
  unpack(out, command->buffer<uchar>(words) + 4 * locate(p.w_batch, matrix) + start * p.bits / 8,
         scales, scales + kPanel / 16, p.group, count);
}

// Buffers: words, scales, biases, output.
template <typename T>
__attribute__((noinline)) const char* dequantize(const Command* command, Unpack* unpack) {
  const auto& p = command->as<QuantizedParams>();
  const long size = p.n * p.k, pieces = divide_up(size, kPanel);
  parallel_for(p.batch * pieces, 32768 / std::min(size, kPanel), [&](long first, long last) {
    float values[kPanel];
    for (long task = first; task < last; task++) {
      const long matrix = task / pieces, start = task % pieces * kPanel;
      const long count = std::min(kPanel, size - start);
      unpack_run<T>(values, unpack, command, 0, matrix, start, count);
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
  long limit = kPanel;
#ifdef NUVEC_AMX
  if (std::is_same_v<T, BFloat16> && amx::is_usable()) limit = amx::kMostRows;
#endif
  for_tiles(blas, p.batch, p.m, n, k, limit, p.transposed ? 32 : p.group, true, [&](Tile t) {
    const long matrix = p.chooses ? long(command->buffer<uint>(4)[t.batch]) : t.batch;
    auto unpacked = [&](float* panel, long done, long depth, long column, long columns) {
      column += t.column;
      const long lines = p.transposed ? columns : depth, count = p.transposed ? depth : columns;
      const long start = p.transposed ? column * p.k + done : done * p.k + column;
      for (long i = 0; i < lines; i++)
        unpack_run<T>(panel + i * count, unpack, command, 1, matrix, start + i * p.k, count);
    };
    const T* x = command->buffer<T>(0) + locate(p.x_batch, t.batch) + t.row * p.x_step;
    const Matrix<T> left = {x, p.x_step, false};
    T* out = command->buffer<T>(5) + (t.batch * p.m + t.row) * n + t.column;
#ifdef NUVEC_AMX
    if constexpr (std::is_same_v<T, BFloat16>) {
      auto part = [&](T* panel, long done, long depth, long column, long columns) {
        const long lines = p.transposed ? columns : depth, count = p.transposed ? depth : columns;
        for (long i = 0; i < lines; i++) {
          float line[kPanel];
          p.transposed ? unpacked(line, done, depth, column + i, 1)
                       : unpacked(line, done + i, 1, column, columns);
          convert_floats(panel + i * count, line, count);
        }
        return Matrix<T>{panel, count, p.transposed != 0};
      };
      static_assert(amx::kDepth <= kPanel && amx::kColumns <= kPanel);
      if (amx::is_usable()) return amx::multiply(t.rows, t.columns, k, left, part, out, n);
    }
#endif
    multiply_panels(blas, t.rows, t.columns, k, left, p.transposed, unpacked, out, n);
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
      publish({"quantized_gemm.", name, ".", dtype}, with<matrix_matrix<T>, unpack<bits, floats>>);
    });
  });
}

}  // namespace
}  // namespace nuvec::quantized_kernels
