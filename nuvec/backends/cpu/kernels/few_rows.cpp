#include "few_rows.h"

namespace nuvec {
namespace {

template <int kRows, int kColumns, typename T>
inline void dot_block(float* out, long out_step, const float* x, long x_step, const T* w,
                      long w_step, long gap, long depth) {
  Floats sums[kRows][kColumns];
  for (auto& row : sums) std::fill_n(row, kColumns, Floats(0.0f));
  auto step = [&](long k, long valid) {
    for (int j = 0; j < kColumns; j++) {
      __builtin_prefetch(w + j * gap * w_step + k + 1024 / sizeof(T));
      Floats weights = load(w + j * gap * w_step + k, valid);
      for (int i = 0; i < kRows; i++)
        sums[i][j] = multiply_add(load(x + i * x_step + k, valid), weights, sums[i][j]);
    }
  };
  long k = 0;
  for (; k + kLanes <= depth; k += kLanes) step(k, kLanes);
  if (k < depth) step(k, depth - k);
  for (int i = 0; i < kRows; i++) {
    for (int j = 0; j < kColumns; j++) out[i * out_step + j * gap] = sum_lanes(sums[i][j]);
  }
}

template <int kRows, int kVectors, typename T>
inline void add_block(float* out, long out_step, const float* x, long x_step, const T* w,
                      long w_step, long depth, long valid) {
  Floats sums[kRows][kVectors];
  for (int i = 0; i < kRows; i++) {
    for (int j = 0; j < kVectors; j++) sums[i][j] = load(out + i * out_step + j * kLanes, valid);
  }
#pragma GCC unroll 2
  for (long k = 0; k < depth; k++) {
    Floats weights[kVectors];
    for (int j = 0; j < kVectors; j++) weights[j] = load(w + k * w_step + j * kLanes, valid);
    for (int i = 0; i < kRows; i++) {
      const Floats factor = x[i * x_step + k];
      for (int j = 0; j < kVectors; j++) sums[i][j] = multiply_add(factor, weights[j], sums[i][j]);
    }
  }
  for (int i = 0; i < kRows; i++) {
    for (int j = 0; j < kVectors; j++) store(out + i * out_step + j * kLanes, sums[i][j], valid);
  }
}

}  // namespace

template <typename T>
void dot_rows(float* out, long out_step, const float* x, long x_step, long rows, const T* w,
              long w_step, long columns, long depth) {
  by_row_blocks<4>(rows, [&](auto block, long row) {
    constexpr int kRows = block, kColumns = kLanes == 16 || kRows <= 2 ? 4 : 2;
    // A block's rows of `w` lie `gap` apart, so that memory is read as a few long streams.
    const long gap = columns / kColumns;
    for (long j = 0; j < gap; j++) {
      dot_block<kRows, kColumns>(out + row * out_step + j, out_step, x + row * x_step, x_step,
                                 w + j * w_step, w_step, gap, depth);
    }
    for (long j = gap * kColumns; j < columns; j++) {
      dot_block<kRows, 1>(out + row * out_step + j, out_step, x + row * x_step, x_step,
                          w + j * w_step, w_step, 0, depth);
    }
  });
}

template <typename T>
void add_rows(float* out, long out_step, const float* x, long x_step, long rows, const T* w,
              long w_step, long columns, long depth) {
  by_row_blocks<6>(rows, [&](auto block, long row) {
    constexpr int kRows = block, kVectors = kLanes == 16 || kRows <= 2 ? 4 : 2;
    long j = 0;
    for (; j + kVectors * kLanes <= columns; j += kVectors * kLanes) {
      add_block<kRows, kVectors>(out + row * out_step + j, out_step, x + row * x_step, x_step,
                                 w + j, w_step, depth, kLanes);
    }
    for (; j < columns; j += kLanes) {
      add_block<kRows, 1>(out + row * out_step + j, out_step, x + row * x_step, x_step, w + j,
                          w_step, depth, columns - j);
    }
  });
}

#define INSTANTIATE(T)                                                                        \
  template void dot_rows(float*, long, const float*, long, long, const T*, long, long, long); \
  template void add_rows(float*, long, const float*, long, long, const T*, long, long, long);
INSTANTIATE(float)
INSTANTIATE(Float16)
INSTANTIATE(BFloat16)

}  // namespace nuvec
