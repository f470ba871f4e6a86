// The innermost loops of our own GEMM: what a micro-kernel is given, and the one for vectors.
#pragma once
#include "arrange.h"
#include "few_rows.h"

namespace nuvec::blocked {

// Asks for a region a few cache lines at a time, so that it arrives while a kernel computes.
class Prefetch {
 public:
  void start(Region region, long steps) {
    left_ = region, at_ = credit_ = 0;
    rate_ = region.lines ? divide_up(16 * region.lines * divide_up(region.bytes, 64), steps) : 0;
  }
  __attribute__((always_inline)) void step() {
    for (credit_ += rate_; credit_ >= 16; credit_ -= 16) {
      const char* line = static_cast<const char*>(left_.first);
      __builtin_prefetch(line + at_, 0, 2);
      if ((at_ += 64) < left_.bytes) continue;
      at_ = 0, left_.first = line + left_.step;
      if (!--left_.lines) rate_ = 0, credit_ = 16;
    }
  }

 private:
  Region left_;
  long at_ = 0, rate_ = 0, credit_ = 0;  // the last two in sixteenths of a cache line
};

// sums[rows, columns] (+)= left[rows, words] @ right[words, columns], in whole vectors.
struct Block {
  const uint *left, *right;
  float* sums;
  long left_step, sums_step, rows, columns, words;
  bool first;
  Prefetch next_left, result;

  __attribute__((always_inline)) void prefetch() { next_left.step(), result.step(); }
};

// Its sums are vector registers.
template <typename C>
struct Vectors {
  static constexpr int kVectors = kLanes == 16 ? 4 : 2;
  // A strip's width. A step of the prefetches covers kHeight × kWidth sums and kStep words.
  static constexpr long kStrip = kVectors * kLanes, kHeight = 6, kWidth = kStrip, kStep = 64;
  // A block's columns, the words of a run and of a block, and the most rows that wait for a block.
  static constexpr long kColumns = 256, kWords = 256, kBlock = kLanes << 13, kRows = 1024;
  static constexpr long kFewRows = 128;  // they are better off as columns

  static bool reads_in_place(long, long columns) { return sizeof(C) == 4 || columns <= 2 * kStrip; }

  static void multiply(Block& b) {
    by_row_blocks<kHeight>(b.rows, [&](auto height, long row) {
      for (long j = 0; j < b.columns; j += kStrip) strip<height, kVectors>(b, row, j);
    });
  }

 private:
  static void add_products(FloatLanes& sums, Uints a, Uints b) {
    if constexpr (sizeof(C) == 4) {
      sums = multiply_add(from_bits(a), from_bits(b), sums).v;
    } else {
#ifdef __x86_64__
      // As an instruction, so that the rest of the library needs no such processor.
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
    }
  }

  template <int kTall, int kWide>
  __attribute__((noinline)) static void strip(Block& b, long row, long column) {
    if constexpr (kWide > 1) {
      if (b.columns - column <= (kWide - 1) * kLanes)
        return strip<kTall, kWide - 1>(b, row, column);
    }
    const long step = b.left_step;
    const uint *left = b.left + row * step, *right = b.right + column * round_up(b.words, 16);
    FloatLanes sums[kTall][kWide] = {};
    for (const uint* const end = left + b.words; left < end;) {
      b.prefetch();
      const uint* const stop = std::min(left + kStep, end);
      for (; left < stop; left++, right += kWide * kLanes) {
        Uints line[kWide];
#pragma GCC unroll 4
        for (int j = 0; j < kWide; j++) line[j] = read_lanes<Uints>(right + j * kLanes);
#pragma GCC unroll 6
        for (int i = 0; i < kTall; i++) {
          const Uints word = Uints{} + read_lanes<uint>(left + i * step);
#pragma GCC unroll 4
          for (int j = 0; j < kWide; j++) add_products(sums[i][j], word, line[j]);
        }
      }
    }
    const long sums_step = b.sums_step;
    float* const held = b.sums + row * sums_step + column;
    const bool first = b.first;
#pragma GCC unroll 24
    for (int n = 0; n < kTall * kWide; n++) {
      float* const place = held + n / kWide * sums_step + n % kWide * kLanes;
      const Floats sum = sums[n / kWide][n % kWide];
      store(place, first ? sum : load(place) + sum);
    }
  }
};

}  // namespace nuvec::blocked
