// Transposes a block, a square of elements at a time.
#pragma once
#include "common.h"

namespace nuvec {

#ifdef __AVX512F__
inline void transpose(Uints (&x)[16]) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; round++) {
    Uints y[16];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
      y[2 * i] = __builtin_shufflevector(x[i], x[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                         6, 22, 7, 23);
      y[2 * i + 1] = __builtin_shufflevector(x[i], x[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
                                             13, 29, 14, 30, 15, 31);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) x[i] = y[i];
  }
}
#else
// Each quarter of 4 × 4 by itself, and then two of them change places.
inline void transpose(Uints (&x)[kLanes]) {
#pragma GCC unroll 2
  for (int round = 0; round < 2; round++) {
    Uints y[kLanes];
#pragma GCC unroll 4
    for (int pair = 0; pair < kLanes; pair += 2) {
      const Uints a = x[pair / 4 * 4 + pair % 4 / 2], b = x[pair / 4 * 4 + pair % 4 / 2 + 2];
#ifdef __AVX2__
      y[pair] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
      y[pair + 1] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
#else
      y[pair] = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      y[pair + 1] = __builtin_shufflevector(a, b, 2, 6, 3, 7);
#endif
    }
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; i++) x[i] = y[i];
  }
#ifdef __AVX2__
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) {
    const Uints a = x[i], b = x[i + 4];
    x[i] = __builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
    x[i + 4] = __builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
  }
#endif
}
#endif

template <typename T>
void transpose_by_fours(T* to, long to_step, const char* from, long step, long rows, long columns) {
  typedef T Four __attribute__((vector_size(4 * sizeof(T))));
  for (long j = 0; j < columns; j += 4) {
    for (long c = j + 16; c < std::min(j + 20, columns); c++) {
      for (long byte = 0; byte < rows * long(sizeof(T)); byte += 64)
        __builtin_prefetch(from + c * step + byte);
      __builtin_prefetch(from + c * step + rows * sizeof(T) - 1);
    }
    long i = 0;
    for (; i + 4 <= rows && j + 4 <= columns; i += 4) {
      Four x[4], y[4];
      for (int c = 0; c < 4; c++) x[c] = read_lanes<Four>(from + (j + c) * step + i * sizeof(T));
      for (int round = 0; round < 2; round++) {
        for (int c = 0; c < 2; c++) {
          y[2 * c] = __builtin_shufflevector(x[c], x[c + 2], 0, 4, 1, 5);
          y[2 * c + 1] = __builtin_shufflevector(x[c], x[c + 2], 2, 6, 3, 7);
        }
        std::copy_n(y, 4, x);
      }
      for (int r = 0; r < 4; r++) memcpy(to + (i + r) * to_step + j, x + r, sizeof(Four));
    }
    for (; i < rows; i++) {
      for (long c = j; c < std::min(j + 4, columns); c++)
        to[i * to_step + c] = read_lanes<T>(from + c * step + i * sizeof(T));
    }
  }
}

// to[row, column] = from[column, row], where `from` has columns `step` bytes apart.
template <typename T>
void transpose(T* to, long to_step, const char* from, long step, long rows, long columns) {
  long j = 0;
#ifdef __AVX512F__
  const long whole = rows / kLanes * kLanes;
  for (; sizeof(T) == 4 && j + kLanes <= columns; j += kLanes) {
    for (long i = 0; i < whole; i += kLanes) {
      Uints x[kLanes];
#pragma GCC unroll 16
      for (long c = 0; c < kLanes; c++) {
        const char* ahead = from + (j + c + kLanes) * step + 4 * i;
        __builtin_prefetch(ahead);
        if (i + kLanes == whole) __builtin_prefetch(ahead + 63);
        x[c] = read_lanes<Uints>(from + (j + c) * step + 4 * i);
      }
      transpose(x);
#pragma GCC unroll 16
      for (long r = 0; r < kLanes; r++) memcpy(to + (i + r) * to_step + j, x + r, sizeof(Uints));
    }
  }
  if (whole < rows)
    transpose_by_fours(to + whole * to_step, to_step, from + 4 * whole, step, rows - whole, j);
#endif
  transpose_by_fours(to + j, to_step, from + j * step, step, rows, columns - j);
}

}  // namespace nuvec
