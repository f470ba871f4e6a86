// The operands of our own GEMMs in the order that their kernels read.
//
// Both are made of words, which hold one float, or two bfloat16 that are neighbours in depth. The
// depth of those is filled with zeros, up to whole runs of 16 words.
#pragma once
#include "gemm.h"
#include "transpose.h"

namespace nuvec::blocked {

template <typename C>
constexpr long kEach = 4 / sizeof(C);

inline long round_up(long n, long unit) { return divide_up(n, unit) * unit; }

// A vector of the `n` elements from `p` on, with zeros after them.
inline Uints words_of(const float* p, long n) { return n > 0 ? bits_of(load(p, n)) : Uints{}; }
// One word for each of `n` columns, from the first of `rows` rows on.
inline Uints words_across(const float* p, long, long rows, long n) {
  return words_of(p, rows > 0 ? n : 0);
}

#ifdef __AVX512F__
inline Uints words_of(const BFloat16* p, long n) {
  if (n >= 2 * kLanes) return read_lanes<Uints>(p);
  return (Uints)_mm512_maskz_loadu_epi16((1u << std::max(n, 0l)) - 1, p);
}
inline Uints words_across(const BFloat16* p, long step, long rows, long n) {
  auto row = [&](long i) { return i < rows ? bits_of(load(p + i * step, n)) : Uints{}; };
  return row(0) >> 16 | row(1);
}
#endif

inline void put(uint* to, Uints x) { memcpy(to, &x, sizeof x); }

// Stores the transpose of the square whose line i is `line(i)`.
template <typename Line>
inline void put_transposed(uint* to, long step, Line line) {
  Uints x[kLanes];
#pragma GCC unroll 16
  for (long i = 0; i < kLanes; i++) x[i] = line(i);
  transpose(x);
#pragma GCC unroll 16
  for (long i = 0; i < kLanes; i++) put(to + i * step, x[i]);
}

// The elements of a line of `room`, for lines of that many. The odd vector keeps them from
// competing for the same cache sets.
template <typename C>
long room_step(long count) {
  return round_up(count, 16 * kEach<C>) + 16 * kEach<C>;
}

// Strip after strip, each [words, kStrip], where `words` is rounded up to 16. The last strip has
// only the vectors that it needs. `room` has 32 lines.
template <long kStrip, typename C>
void arrange_right(uint* to, const Source<C>& b, long column, long columns, long k, long depth,
                   C* room) {
  constexpr long kPer = kEach<C>;
  const long words = round_up(divide_up(depth, kPer), 16);
  auto width = [&](long j) { return std::min(kStrip, round_up(columns - j, kLanes)); };
  if (b.along_depth) {
    for (long j = 0; j < columns; j += kLanes) {
      const long count = std::min<long>(kLanes, columns - j), step = width(j - j % kStrip);
      const Lines<C> x = b.read({column + j, count, k, depth}, room, room_step<C>(depth));
      uint* const strip = to + (j - j % kStrip) * words + j % kStrip;
      const long ahead = x.first == room ? 0 : kLanes * x.step;
      long i = 0;
      for (; count == kLanes && (i + kLanes) * kPer <= depth; i += kLanes) {
        put_transposed(strip + i * step, step, [&](long c) {
          const C* from = x.first + c * x.step + i * kPer;
          __builtin_prefetch(from + ahead, 0, 2);
          return read_lanes<Uints>(from);
        });
      }
      for (; i < words; i += kLanes) {
        put_transposed(strip + i * step, step, [&](long c) {
          return words_of(x.first + c * x.step + i * kPer, c < count ? depth - i * kPer : 0);
        });
      }
    }
    return;
  }
  // Short lines are read more at a time.
  const long lines = columns > 64 ? 8 : 32, filled = kPer > 1 ? words * kPer : depth;
  Lines<C> x = {room, 0};
  for (long i = 0; i < filled; i += 8, x.first += 8 * x.step) {
    const long count = std::clamp(depth - i, 0l, 8l);
    if (count && !(i & (lines - 1)))
      x = b.read({k + i, std::min(lines, depth - i), column, columns}, room, room_step<C>(columns));
    const long ahead = x.first == room + (i & (lines - 1)) * x.step ? 0 : 8 * x.step;
    for (long j = 0; j < columns; j += kLanes) {
      const long step = width(j - j % kStrip);
      uint* const strip = to + (j - j % kStrip) * words + i / kPer * step + j % kStrip;
      auto copy = [&](long rows, long valid) {
#pragma GCC unroll 8
        for (long r = 0; r < 8; r += kPer) {
          const C* from = x.first + r * x.step + j;
          for (long n = 0; n < kPer; n++) __builtin_prefetch(from + ahead + n * x.step, 0, 2);
          put(strip + r / kPer * step, words_across(from, x.step, rows - r, valid));
        }
      };
      count == 8 && j + kLanes <= columns ? copy(8, kLanes) : copy(count, columns - j);
    }
  }
}

// Rows of words. With `may_stay` they are left where they lie, if that is the right form. `to` has
// rows up to a whole vector, and `room` 32 lines.
template <typename C>
Lines<C> arrange_left(C* to, const Source<C>& a, long row, long rows, long k, long depth, C* room,
                      bool may_stay) {
  constexpr long kPer = kEach<C>, kVector = kPer * kLanes;
  const long step = room_step<C>(depth), filled = kPer > 1 ? round_up(depth, 32) : depth;
  if (a.along_depth) {
    const Lines<C> x = a.read({row, rows, k, depth}, to, step);
    if (filled == depth && (x.first == to || (may_stay && x.step % kPer == 0))) return x;
    for (long i = 0; i < rows; i++) {
      const C* from = x.first + i * x.step;
      for (long j = x.first == to ? depth / kVector * kVector : 0; j < filled; j += kVector)
        put(reinterpret_cast<uint*>(to + i * step + j), words_of(from + j, depth - j));
    }
    return {to, step};
  }
  for (long j = 0; j < filled; j += kVector) {
    const long count = std::clamp(depth - j, 0l, kVector);
    const Lines<C> x = a.read({k + j, count, row, rows}, room, room_step<C>(rows));
    for (long i = 0; i < rows; i += kLanes) {
      uint* const square = reinterpret_cast<uint*>(to + i * step + j);
      auto transposed = [&](long lines, long columns) {
        put_transposed(square, step / kPer, [&](long w) {
          return words_across(x.first + w * kPer * x.step + i, x.step, lines - w * kPer, columns);
        });
      };
      count == kVector&& i + kLanes <= rows ? transposed(kVector, kLanes)
                                            : transposed(count, rows - i);
    }
  }
  return {to, step};
}

}  // namespace nuvec::blocked
