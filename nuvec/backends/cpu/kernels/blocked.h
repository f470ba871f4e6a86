// Large GEMMs with AVX-512: in float32, and in bfloat16 where that is faster.
//
// Both work on words, which hold one float, or two bfloat16 that are neighbours in depth. A block
// of `b` is arranged in strips and stays in the second-level cache. Six rows of `a` stay in the
// first, while they pass all its strips.
#pragma once
#ifdef __AVX512F__
#include "blas.h"
#include "transpose.h"

namespace nuvec {
namespace blocked {

constexpr long kStrip = 4 * kLanes, kColumns = 4 * kStrip, kWords = 512, kRows = 48;

// Intel's processors have the instruction too, but are faster with floats.
inline bool multiplies_bfloat() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
}

inline void add_products(float, FloatLanes& sums, Uints a, Uints b) {
  sums = multiply_add(from_bits(a), from_bits(b), sums).v;
}
// As an instruction, so that the rest of the library needs no such processor.
inline void add_products(BFloat16, FloatLanes& sums, Uints a, Uints b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}

// Up to a vector of the `n` elements from `p` on, with zeros after them.
inline Uints words_of(const float* p, long n) {
  return (Uints)_mm512_maskz_loadu_ps((1u << std::clamp(n, 0l, 16l)) - 1, p);
}
inline Uints words_of(const BFloat16* p, long n) {
  return (Uints)_mm512_maskz_loadu_epi16((1ul << std::clamp(n, 0l, 32l)) - 1, p);
}

// One word for each of `n` columns, from the first of `rows` rows on.
inline Uints words_across(const float* p, long, long rows, long n) {
  return words_of(p, rows > 0 ? n : 0);
}
inline Uints words_across(const BFloat16* p, long step, long rows, long n) {
  const __mmask16 valid = (1u << std::clamp(n, 0l, 16l)) - 1;
  auto row = [&](long i) {
    return (Uints)_mm512_cvtepu16_epi32(
        _mm256_maskz_loadu_epi16(i < rows ? valid : 0, p + i * step));
  };
  return row(0) | row(1) << 16;
}

// Strip after strip, each [kWords, kStrip], with zeros up to whole vectors of the depth's words and
// of the columns.
template <long kStrip, long kWords, typename T>
void arrange_right(uint* to, Matrix<T> b, long depth, long columns) {
  constexpr long kEach = 4 / sizeof(T);
  auto put = [&](long word, long column, Uints x) {
    memcpy(to + (column / kStrip * kWords + word) * kStrip + column % kStrip, &x, sizeof x);
  };
  if (!b.transposed) {
    for (long k = 0; k < divide_up(depth, kEach * kLanes) * kEach * kLanes; k += kEach) {
      for (long j = 0; j < columns; j += kLanes) {
        const T* first = b.from(k, j).first;
        for (long i = 0; i < kEach; i++) __builtin_prefetch(first + (8 + i) * b.step);
        put(k / kEach, j, words_across(first, b.step, depth - k, columns - j));
      }
    }
    return;
  }
  for (long j = 0; j < columns; j += kLanes) {
    for (long k = 0; k < depth; k += kEach * kLanes) {
      Uints x[kLanes];
#pragma GCC unroll 16
      for (long c = 0; c < kLanes; c++) {
        const T* first = b.from(k, j + c).first;
        __builtin_prefetch(first + kLanes * b.step, 0, 2);
        x[c] = words_of(first, j + c < columns ? depth - k : 0);
      }
      transpose(x);
#pragma GCC unroll 16
      for (long i = 0; i < kLanes; i++) put(k / kEach + i, j, x[i]);
    }
  }
}

// The odd line keeps rows from competing for the same cache sets.
constexpr long kLeftStep = kWords + kLanes;

// Up to kRows rows of words, kLeftStep apart.
template <long kLeftStep, typename T>
void arrange_left(uint* to, Matrix<T> a, long rows, long depth) {
  constexpr long kEach = 4 / sizeof(T);
  auto put = [&](long row, long k, Uints x) {
    memcpy(to + row * kLeftStep + k / kEach, &x, sizeof x);
  };
  for (long i = 0; i < rows; i += a.transposed ? kLanes : 1) {
    for (long k = 0; k < depth; k += kEach * kLanes) {
      if (!a.transposed) {
        put(i, k, words_of(a.from(i, k).first, depth - k));
        continue;
      }
      Uints x[kLanes];
#pragma GCC unroll 16
      for (long w = 0; w < kLanes; w++) {
        const T* first = a.from(i, k + w * kEach).first;
        __builtin_prefetch(first + kRows, 0, 2);
        x[w] = words_across(first, a.step, depth - k - w * kEach, rows - i);
      }
      transpose(x);
#pragma GCC unroll 16
      for (long r = 0; r < kLanes; r++) put(i + r, k, x[r]);
    }
  }
}

// Where a block's sums come from and go to. Those of half precision wait as floats until the last.
template <typename T>
struct Target {
  T* out;
  float* sums;
  long out_step, sums_step;
  bool first, last;
};

// Meanwhile it asks for two rows of as many words: at `coming`, and `apart` bytes on.
template <int kHeight, int kVectors, typename T>
__attribute__((noinline)) void multiply_strip(const uint* left, long left_step, const uint* strip,
                                              long words, const Target<T>& to, long row,
                                              long column, long columns, const char* coming,
                                              long apart) {
  FloatLanes sums[kHeight][kVectors] = {};
  float* const held = to.sums + row * to.sums_step + column;
  for (int n = 0; n < kHeight * kVectors; n++)
    __builtin_prefetch(held + n / kVectors * to.sums_step + n % kVectors * kLanes, 1, 2);
#pragma GCC unroll 2
  for (long k = 0; k < words; k++, strip += kStrip) {
    Uints right[kVectors];
    if (k % 8 == 0) __builtin_prefetch(coming + k / 16 * 64 + k / 8 % 2 * apart, 0, 2);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; j++) right[j] = read_lanes<Uints>(strip + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kHeight; i++) {
      const Uints word = Uints{} + read_lanes<uint>(left + i * left_step + k);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; j++) add_products(T(), sums[i][j], word, right[j]);
    }
  }
#pragma GCC unroll 24
  for (int n = 0; n < kHeight * kVectors; n++) {
    const long i = n / kVectors, j = n % kVectors * kLanes;
    const __mmask16 valid = (1u << std::clamp(columns - j, 0l, 16l)) - 1;
    FloatLanes sum = sums[i][n % kVectors];
    if (!to.first) sum += (FloatLanes)_mm512_maskz_loadu_ps(valid, held + i * to.sums_step + j);
    if (sizeof(T) == 4 || !to.last) {
      _mm512_mask_storeu_ps(held + i * to.sums_step + j, valid, sum);
    } else {
      T narrowed[kLanes];
      store(narrowed, sum);
      _mm256_mask_storeu_epi16(to.out + (row + i) * to.out_step + column + j, valid,
                               read_lanes<__m256i>(narrowed));
    }
  }
}

// out[m, n] = a[m, k] @ b[k, n]
template <typename T>
void multiply(long m, long n, long k, Matrix<T> a, Matrix<T> b, T* out, long out_step) {
  constexpr long kEach = 4 / sizeof(T), kDepth = kEach * kWords;
  const long waiting = sizeof(T) == 2 && k > kDepth ? m * kColumns : 0;
  uint* const right = work_space<uint>(kWords * kColumns + kRows * kLeftStep + waiting);
  uint* const left = right + kWords * kColumns;
  // A transposed `a` is transposed in squares, and otherwise copied just before its use.
  const long at_once = a.transposed ? kRows : 6;
  for (long column = 0; column < n; column += kColumns) {
    const long columns = std::min(kColumns, n - column);
    for (long done = 0; done < k; done += kDepth) {
      const long depth = std::min(kDepth, k - done), words = divide_up(depth, kEach);
      Target<T> to = {out + column, reinterpret_cast<float*>(left + kRows * kLeftStep),
                      out_step,     waiting ? kColumns : 0,
                      !done,        done + depth == k};
      if constexpr (sizeof(T) == 4) to.sums = to.out, to.sums_step = out_step;
      arrange_right<kStrip, kWords>(right, b.from(done, column), depth, columns);
      for (long top = 0; top < m; top += at_once) {
        const long rows = std::min(at_once, m - top);
        // Floats that pass only one strip are not worth copying.
        const bool in_place = sizeof(T) == 4 && !a.transposed && columns <= kStrip;
        const uint* const first =
            in_place ? reinterpret_cast<const uint*>(a.from(top, done).first) : left;
        const long step = in_place ? a.step : kLeftStep;
        if (!in_place) arrange_left<kLeftStep>(left, a.from(top, done), rows, depth);
        by_row_blocks<6>(rows, [&](auto height, long row) {
          for (long j = 0; j < columns; j += kStrip) {
            const auto kernel = columns - j > 2 * kLanes ? multiply_strip<height, 4, T>
                                                         : multiply_strip<height, 2, T>;
            const T* coming = a.from(a.transposed ? top : top + 6 + j / kStrip * 2, done).first;
            kernel(first + row * step, step, right + j * kWords, words, to, top + row, j,
                   columns - j, reinterpret_cast<const char*>(coming), a.step * sizeof(T));
          }
        });
      }
    }
  }
}

}  // namespace blocked
}  // namespace nuvec
#endif
