// The micro-kernel for bfloat16 on Intel's AMX.
//
// Four tiles hold 32 × 32 sums. Their rows of the left operand stay in the first-level cache, while
// the strips stream from the second.
#pragma once
#ifdef __AVX512F__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "micro_kernel.h"

namespace nuvec::amx {

// Linux saves the tiles only for a process that has asked for that.
inline bool is_usable() {
#ifdef __linux__
  static const bool usable = [] {
    constexpr uint kBFloatAndTiles = 1 << 22 | 1 << 24;
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    uint unused, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    return (features & kBFloatAndTiles) == kBFloatAndTiles &&
           __builtin_cpu_supports("avx512bf16") &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return usable;
#else
  return false;
#endif
}

// As instructions, so that the rest of the library needs no such processor. Steps count words.
#define NUVEC_TILE_LOAD(how, tile, first, step) \
  asm volatile(how " (%0,%1,4), %%tmm" #tile::"r"(first), "r"(step) : "memory")
#define NUVEC_TILE_STORE(tile, first, step) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(first), "r"(step) : "memory")
#define NUVEC_TILE_ADD(sums, a, b) asm volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)
#define NUVEC_TILES_CLEAR() \
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3")

// While it lives, this thread has eight tiles of 16 rows of 64 bytes.
struct Tiles {
  static constexpr long kStrip = 16, kHeight = 32, kWidth = 32, kStep = 16;
  static constexpr long kColumns = 512, kWords = 256, kBlock = 1 << 18, kRows = 2048;
  static constexpr long kFewRows = 256;

  Tiles() {
    struct alignas(64) {
      uchar palette = 1, reserved[15] = {};
      ushort bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uchar rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    asm volatile("ldtilecfg %0" ::"m"(shapes) : "memory");
  }
  ~Tiles() { asm volatile("tilerelease" ::: "memory"); }

  static bool reads_in_place(long rows, long columns) {
    return rows == kHeight && columns <= 2 * kWidth;
  }

  static void multiply(blocked::Block& b) {
    for (long j = 0; j < b.columns; j += kWidth)
      b.columns - j > kStrip ? strips<true>(b, j) : strips<false>(b, j);
  }

 private:
  template <bool kBoth>
  static void strips(blocked::Block& b, long column) {
    const long words = blocked::round_up(b.words, 16), step = b.left_step, sums_step = b.sums_step;
    float *const upper = b.sums + column, *const lower = upper + 16 * sums_step;
    const uint *left = b.left, *right = b.right + column * words;
    if (b.first) {
      NUVEC_TILES_CLEAR();
    } else {
      NUVEC_TILE_LOAD("tileloaddt1", 0, upper, sums_step);
      if (kBoth) NUVEC_TILE_LOAD("tileloaddt1", 1, upper + 16, sums_step);
      NUVEC_TILE_LOAD("tileloaddt1", 2, lower, sums_step);
      if (kBoth) NUVEC_TILE_LOAD("tileloaddt1", 3, lower + 16, sums_step);
    }
    for (long k = 0; k < words; k += 16, right += 16 * kStrip) {
      NUVEC_TILE_LOAD("tileloadd", 4, left + k, step);
      NUVEC_TILE_LOAD("tileloaddt1", 6, right, kStrip);
      NUVEC_TILE_ADD(0, 4, 6);
      if (kBoth) NUVEC_TILE_LOAD("tileloaddt1", 7, right + words * kStrip, kStrip);
      if (kBoth) NUVEC_TILE_ADD(1, 4, 7);
      NUVEC_TILE_LOAD("tileloadd", 5, left + 16 * step + k, step);
      NUVEC_TILE_ADD(2, 5, 6);
      if (kBoth) NUVEC_TILE_ADD(3, 5, 7);
      b.prefetch();
    }
    NUVEC_TILE_STORE(0, upper, sums_step);
    if (kBoth) NUVEC_TILE_STORE(1, upper + 16, sums_step);
    NUVEC_TILE_STORE(2, lower, sums_step);
    if (kBoth) NUVEC_TILE_STORE(3, lower + 16, sums_step);
  }
};

}  // namespace nuvec::amx
#endif
