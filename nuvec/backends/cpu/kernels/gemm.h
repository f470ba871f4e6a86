// A GEMM over operands in any form. It multiplies elements of a type C, which a `Source` gives it a
// part at a time: from a matrix, from packed words, or from the patches of an image.
#pragma once
#include "blas.h"

namespace nuvec {

template <typename T>
using SumOf = std::conditional_t<sizeof(T) == 2, float, T>;

// Of some lines from `line` on, `count` elements from `first` on.
struct Part {
  long line, lines, first, count;
};

template <typename C>
struct Lines {
  const C* first;
  long step;
};

// Memory that will soon be needed. `step` counts bytes too.
struct Region {
  const void* first = nullptr;
  long step = 0, lines = 0, bytes = 0;
};

// An operand, as lines that are contiguous. They run along the depth, or across it.
template <typename C>
struct Source {
  bool along_depth;

  explicit Source(bool along) : along_depth(along) {}
  // Some rows of the left operand, or columns of the right one.
  Part part(long first, long count, long k, long depth) const {
    return along_depth ? Part{first, count, k, depth} : Part{k, depth, first, count};
  }
  // Where they lie or else in `room`, which has a vector to spare after each line.
  virtual Lines<C> read(const Part& part, C* room, long step) const = 0;
  virtual Region region(const Part&) const { return {}; }
};

// `to` has a vector to spare.
template <typename C, typename T>
inline void copy_run(C* to, const T* from, long n) {
  if constexpr (std::is_same_v<C, float>) {
    long i = 0;
    for (; i + kLanes <= n; i += kLanes) store(to + i, load(from + i));
    if (i < n) store(to + i, load(from + i, n - i));
  } else {
    memcpy(to, from, n * sizeof(C));
  }
}

template <typename C, typename T>
struct Dense : Source<C> {
  const T* first;
  long step;

  Dense(const T* start, long between, bool along) : Source<C>(along), first(start), step(between) {}
  Lines<C> read(const Part& part, C* room, long room_step) const override {
    const T* from = first + part.line * step + part.first;
    if constexpr (std::is_same_v<C, T>) return {from, step};
    for (long i = 0; i < part.lines; i++, from += step) {
      // Nothing else asks for the lines of the next part, which are too short to be streams.
      for (long j = 0; j < part.count && !this->along_depth; j += 64 / sizeof(T))
        __builtin_prefetch(from + part.lines * step + j, 0, 2);
      copy_run(room + i * room_step, from, part.count);
    }
    return {room, room_step};
  }
  Region region(const Part& part) const override {
    constexpr long kSize = sizeof(T);
    return {first + part.line * step + part.first, step * kSize, part.lines, part.count * kSize};
  }
};

// Takes finished sums, which it may change.
template <typename S>
struct Target {
  long step;             // between its rows
  S* as_sums = nullptr;  // its memory, if that has the type of the sums

  virtual void write(const Part& part, S* sums, long sums_step) const = 0;
  virtual Region region(const Part& part) const = 0;
};

#ifdef __AVX512F__
// As an instruction, so that the rest of the library needs no processor that multiplies bfloat16.
inline __m512i to_bfloats(Floats first, Floats second) {
  __m512i both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first.v), "v"(second.v));
  return both;
}

// It reads whole pairs of vectors.
inline void narrow_run(BFloat16* to, const float* from, long n) {
  for (long j = 0; j < n; j += 2 * kLanes) {
    _mm512_mask_storeu_epi16(to + j, (1ul << std::min(n - j, 32l)) - 1,
                             to_bfloats(load(from + j), load(from + j + kLanes)));
  }
}
#endif

// Rows of T, from products of C. An addend joins the sums before they are rounded.
template <typename C, typename T>
struct Result : Target<SumOf<C>> {
  T* first;
  const T* addend = nullptr;
  const AddendParams* layout = nullptr;
  long top = 0;  // the number of the first row among the addend's

  Result(T* start, long between) : first(start) {
    this->step = between;
    if constexpr (std::is_same_v<T, SumOf<C>>) this->as_sums = start;
  }
  void write(const Part& part, SumOf<C>* sums, long sums_step) const override {
    const long n = part.count;
    const bool in_place = static_cast<void*>(sums) == first + part.line * this->step + part.first;
    if (in_place && !addend) return;
    for (long row = part.line; row < part.line + part.lines; row++, sums += sums_step) {
      T* const to = first + row * this->step + part.first;
      if constexpr (std::is_same_v<SumOf<C>, float>) {
        if (addend) add(sums, addend + locate(layout->rows, top + row), part.first, n);
        if constexpr (std::is_same_v<C, BFloat16>) {
          narrow_run(to, sums, n);
        } else if (!in_place) {
          convert_inline(to, sums, n);
        }
      } else {
        std::copy_n(sums, n, to);
      }
    }
  }
  Region region(const Part& part) const override {
    return Dense<T, T>(first, this->step, true).region(part);
  }

 private:
  void add(float* sums, const T* line, long column, long n) const {
    if (!layout->has_columns) {
      for (long j = 0; j < n; j++) sums[j] += widen(*line);
      return;
    }
    long j = 0;
    for (line += column; j + kLanes <= n; j += kLanes)
      store(sums + j, load(sums + j) + load(line + j));
    if (j < n) store(sums + j, load(sums + j, n - j) + load(line + j, n - j), n - j);
  }
};

// One tile of a GEMM of depth `k`. Its bits do not depend on how the GEMM was cut, unless it has a
// BLAS.
template <typename C>
struct TileGemm {
  typedef C Element;
  const Blas& blas;
  Tile tile;
  long k;

  void operator()(const Source<C>& a, const Source<C>& b, const Target<SumOf<C>>& out) const;
};

#ifdef __AVX512F__
// Whether this processor is faster with bfloat16 than with floats.
bool multiplies_bfloat();
#endif

constexpr long kPanel = 512;  // the side of the blocks that BLAS gets from a source
// Up to this many rows, BLAS would spend as long on arranging the other matrix as on the GEMM.
constexpr long kSomeRows = 64;

// Calls `body(TileGemm)` over GEMMs of T, on all threads. Columns start at multiples of `unit`.
template <typename T, typename Body>
void for_gemm_tiles(Blas blas, long batch, long m, long n, long k, long unit, Body body) {
  if (std::is_same_v<SumOf<T>, float> && m <= kSomeRows) blas = {};
  for_tiles(blas, batch, m, n, k, blas.gemm ? kPanel : 1l << 40, unit, true, [&](Tile tile) {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (!blas.gemm && multiplies_bfloat()) return body(TileGemm<T>{blas, tile, k});
    }
#endif
    body(TileGemm<SumOf<T>>{blas, tile, k});
  });
}

}  // namespace nuvec
