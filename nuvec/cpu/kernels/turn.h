// Transposes a block, four by four elements at a time.
#pragma once
#include "common.h"

namespace nuvec {

// to[row, column] = from[column, row], where `from` has columns `step` bytes apart.
template <typename T>
void turn(T* to, long to_step, const char* from, long step, long rows, long columns) {
  typedef T Four __attribute__((vector_size(4 * sizeof(T))));
  for (long j = 0; j < columns; j += 4) {
    for (long c = j + 16; c < std::min(j + 20, columns); c++) {
      for (long byte = 0; byte < rows * long(sizeof(T)); byte += 64)
        __builtin_prefetch(from + c * step + byte);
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

}  // namespace nuvec
