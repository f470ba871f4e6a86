// GEMMs in bfloat16 on Intel's AMX, with operands arranged as in `blocked.h`.
//
// Four tiles hold 32 × 32 sums. Their rows of `a` stay in the first-level cache, while the strips
// of `b` stream from the second.
#pragma once
#if defined(__AVX512F__) && defined(__linux__)
#define NUVEC_AMX 1
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "blocked.h"

namespace nuvec {
namespace amx {

constexpr long kSide = 32, kColumns = 256, kWords = 256, kDepth = 2 * kWords;
constexpr long kLeftStep = kWords + kLanes, kSumsStep = kColumns + kLanes;
// With more rows, the sums that wait for the next depth would leave the second-level cache.
constexpr long kMostRows = 1024;

// Linux saves the tiles only for a process that has asked for that.
inline bool is_usable() {
  static const bool usable = [] {
    constexpr uint kBFloatAndTiles = 1 << 22 | 1 << 24;
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    uint unused, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    return (features & kBFloatAndTiles) == kBFloatAndTiles &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return usable;
}

// While it lives, this thread has eight tiles of 16 rows of 64 bytes.
struct Tiles {
  Tiles() {
    struct alignas(64) {
      uchar palette = 1, reserved[15] = {};
      ushort bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uchar rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    asm volatile("ldtilecfg %0" ::"m"(shapes) : "memory");
  }
  ~Tiles() { asm volatile("tilerelease" ::: "memory"); }
};

// As instructions, so that the rest of the library needs no such processor. Steps count words.
#define NUVEC_TILE_LOAD(how, tile, first, step) \
  asm volatile(how " (%0,%1,4), %%tmm" #tile::"r"(first), "r"(step) : "memory")
#define NUVEC_TILE_STORE(tile, first, step) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(first), "r"(step) : "memory")
#define NUVEC_TILE_ADD(sums, a, b) asm volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)

// Meanwhile it asks for four rows of as many words: from `coming` on, `apart` bytes apart.
inline void add_block(float* sums, bool first, const uint* left, const uint* strip, long words,
                      const char* coming, long apart) {
  float* const lower = sums + 16 * kSumsStep;
  if (first) {
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  } else {
    NUVEC_TILE_LOAD("tileloaddt1", 0, sums, kSumsStep);
    NUVEC_TILE_LOAD("tileloaddt1", 1, sums + 16, kSumsStep);
    NUVEC_TILE_LOAD("tileloaddt1", 2, lower, kSumsStep);
    NUVEC_TILE_LOAD("tileloaddt1", 3, lower + 16, kSumsStep);
  }
  for (long k = 0; k < words; k += 16, strip += 16 * kSide) {
    NUVEC_TILE_LOAD("tileloadd", 4, left + k, kLeftStep);
    NUVEC_TILE_LOAD("tileloaddt1", 6, strip, kSide);
    NUVEC_TILE_ADD(0, 4, 6);
    NUVEC_TILE_LOAD("tileloaddt1", 7, strip + 16, kSide);
    NUVEC_TILE_ADD(1, 4, 7);
    NUVEC_TILE_LOAD("tileloadd", 5, left + 16 * kLeftStep + k, kLeftStep);
    NUVEC_TILE_ADD(2, 5, 6);
    NUVEC_TILE_ADD(3, 5, 7);
    for (int i = 0; i < 4; i++) __builtin_prefetch(coming + i * apart + 4 * k, 0, 2);
  }
  NUVEC_TILE_STORE(0, sums, kSumsStep);
  NUVEC_TILE_STORE(1, sums + 16, kSumsStep);
  NUVEC_TILE_STORE(2, lower, kSumsStep);
  NUVEC_TILE_STORE(3, lower + 16, kSumsStep);
}

// out[m, n] = a[m, k] @ b[k, n]. `part(panel, row, rows, column, columns)` gives that part of b as
// a matrix, which it may first write to the panel.
template <typename Part>
void multiply(long m, long n, long k, Matrix<BFloat16> a, Part part, BFloat16* out, long out_step) {
  const long waiting = k > kDepth ? divide_up(m, kSide) * kSide : kSide;
  uint* const right =
      work_space<uint>(2 * kWords * kColumns + kSide * kLeftStep + waiting * kSumsStep);
  uint *const panel = right + kWords * kColumns, *const left = panel + kWords * kColumns;
  const Tiles tiles;
  for (long column = 0; column < n; column += kColumns) {
    const long columns = std::min(kColumns, n - column);
    for (long done = 0; done < k; done += kDepth) {
      const long depth = std::min(kDepth, k - done);
      const Matrix<BFloat16> b =
          part(reinterpret_cast<BFloat16*>(panel), done, depth, column, columns);
      blocked::arrange_right<kSide, kWords>(right, b, depth, columns);
      for (long top = 0; top < m; top += kSide) {
        const long rows = std::min(kSide, m - top);
        float* const sums =
            reinterpret_cast<float*>(left + kSide * kLeftStep) + (k > kDepth) * top * kSumsStep;
        blocked::arrange_left<kLeftStep>(left, a.from(top, done), rows, depth);
        for (long j = 0; j < columns; j += kSide) {
          const BFloat16* coming = a.from(a.transposed ? top : top + kSide + j / 8, done).first;
          add_block(sums + j, !done, left, right + j * kWords, divide_up(depth, 2),
                    reinterpret_cast<const char*>(coming), a.transposed ? 0 : 2 * a.step);
        }
        for (long i = 0; i < rows && done + depth == k; i++)
          convert_floats(out + (top + i) * out_step + column, sums + i * kSumsStep, columns);
      }
    }
  }
}

}  // namespace amx
}  // namespace nuvec
#endif
