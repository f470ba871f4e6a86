// Register-blocked matmuls of a few float rows with a matrix that may be in half precision.
#pragma once
#include "common.h"

namespace nuvec {

// Calls `block(std::integral_constant<rows>, first row)` over `count` rows, at most kMost at a
// time.
template <int kMost, typename Block>
inline void by_row_blocks(long count, Block block, long row = 0) {
  // Two blocks of four are quicker than one of six and one of two.
  for (; row + kMost <= count && !(kMost == 6 && count - row == 8); row += kMost)
    block(std::integral_constant<int, kMost>(), row);
  if constexpr (kMost > 1) by_row_blocks<kMost == 6 ? 4 : kMost - 1>(count, block, row);
}

// out[rows, columns] = x[rows, depth] @ w[columns, depth].T
template <typename T>
void dot_rows(float* out, long out_step, const float* x, long x_step, long rows, const T* w,
              long w_step, long columns, long depth);

// out[rows, columns] += x[rows, depth] @ w[depth, columns]
template <typename T>
void add_rows(float* out, long out_step, const float* x, long x_step, long rows, const T* w,
              long w_step, long columns, long depth);

}  // namespace nuvec
