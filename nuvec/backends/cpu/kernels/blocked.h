// Our own GEMM. A block of the right operand is arranged in strips and stays in the second-level
// cache, while a few rows of the left one at a time pass all its strips.
//
// A sum goes through the depth in runs of a fixed length, whatever the blocks.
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

  __attribute__((always_inline)) void prefetch() {
    next_left.step(), result.step();
  }
};

// A kernel whose sums are vector registers.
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
      // As an instruction, so that the rest of the library needs no such processor.
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    }
  }

  template <int kTall, int kWide>
  __attribute__((noinline)) static void strip(Block& b, long row, long column) {
    if constexpr (kWide > 1) {
      if (b.columns - column <= (kWide - 1) * kLanes) return strip<kTall, kWide - 1>(b, row, column);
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

// Lines that run along the depth are transposed on the right, and the others on the left. So the
// smaller operand should be on that side.
template <typename C>
bool is_better_exchanged(Tile t, const Source<C>& a, const Source<C>& b, long few_rows) {
  if (a.along_depth != b.along_depth) return false;
  // So few columns would leave most lanes empty.
  if (sizeof(C) == 4 && 4 * t.columns <= kLanes) return t.rows >= kLanes;
  return a.along_depth ? 2 * t.rows <= t.columns && t.rows <= few_rows
                       : 2 * t.columns <= t.rows && t.columns < 128;
}

template <typename Kernel, typename C>
void multiply(Tile t, long k, const Source<C>& given_a, const Source<C>& given_b,
              const Target<float>& out) {
  [[maybe_unused]] const Kernel kernel{};
  constexpr long kPer = kEach<C>, kTall = 48, kTurned = 2 * kTall + 16;
  const bool exchanged = is_better_exchanged(t, given_a, given_b, Kernel::kFewRows);
  const Source<C>&a = exchanged ? given_b : given_a, &b = exchanged ? given_a : given_b;
  if (exchanged) std::swap(t.row, t.column), std::swap(t.rows, t.columns);

  const long run = kPer * Kernel::kWords, words = round_up(divide_up(std::min(k, run), kPer), 16);
  // A left operand that must be transposed passes fewer blocks, which are wider.
  const long width = std::min(Kernel::kColumns << !a.along_depth, round_up(t.columns, 16));
  const long span = std::min(k, std::max(1l, Kernel::kBlock / (width * Kernel::kWords)) * run);
  // Short rows go several at a time, and transposed ones in squares.
  const long most = a.along_depth ? std::min(4096 / words, kTall) : kTall;
  const long height = std::max(1l, most / Kernel::kHeight) * Kernel::kHeight;
  // Sums are kept in the result if that has their form. Otherwise a layer of them waits for the next
  // block, or a few rows until they are written.
  const bool direct = sizeof(C) == 4 && out.as_sums && !exchanged && t.columns % kLanes == 0;
  const bool waits = span < k && !direct;
  const long sums_step = direct ? out.step : width + 16;
  const long layer =
      waits ? round_up(divide_up(t.rows, divide_up(t.rows, Kernel::kRows)), height) : t.rows;
  // Long rows that pass few columns are streams, which the processor finds by itself.
  const bool prefetches = a.along_depth && !(exchanged && t.columns <= 64);
  const long sizes[] = {
      width * words * divide_up(span, run),
      kTall * (words + 16),
      32 * (std::max({words, width, kTall}) + 32),
      (waits ? layer : kTurned) * (width + 16),
      exchanged ? width * kTurned + 32 : 0,
  };
  uint* const right = work_space<uint>(sizes[0] + sizes[1] + sizes[2] + sizes[3] + sizes[4]);
  C *const left = reinterpret_cast<C*>(right + sizes[0]), *const room = left + kPer * sizes[1];
  float *const sums = reinterpret_cast<float*>(room + kPer * sizes[2]), *turned = sums + sizes[3];

  struct Pass {
    long row, rows, column, columns, k, depth;
  };
  auto pass_at = [&](long row, long column, long done) {
    if (done >= k) done = 0, column += width;
    if (column >= t.column + t.columns) column = t.column, row += layer;
    return Pass{row,  std::min(layer, t.row + t.rows - row),
                column, std::min(width, t.column + t.columns - column),
                done, std::min(span, k - done)};
  };
  Block block;
  block.sums_step = sums_step;
  for (Pass p = pass_at(t.row, t.column, 0), next; p.rows > 0; p = next) {
    next = pass_at(p.row, p.column, p.k + span);
    for (long done = 0; done < p.depth; done += run) {
      arrange_right<Kernel::kStrip>(right + done / kPer * width, b, p.column, p.columns, p.k + done,
                                    std::min(run, p.depth - done), room);
    }
    const bool last = p.k + p.depth == k;
    const long steps =
        divide_up(p.columns, Kernel::kWidth) * divide_up(p.depth, kPer * Kernel::kStep);
    for (long top = 0, written = 0; top < p.rows; top += height) {
      block.rows = std::min(height, p.rows - top), block.columns = p.columns;
      const long bottom = top + block.rows, own_steps = steps * (height / Kernel::kHeight);
      const Pass& coming = bottom < p.rows ? p : next;
      const long from = bottom < p.rows ? bottom : 0, count = std::min(height, coming.rows - from);
      if (prefetches && count > 0) {
        block.next_left.start(a.region(a.part(coming.row + from, count, coming.k, coming.depth)),
                              own_steps);
      }
      const Part made = {p.row + top, block.rows, p.column, p.columns};
      if (direct || (last && !exchanged)) block.result.start(out.region(made), own_steps);
      float* const unwritten = sums + (waits ? written : 0) * sums_step;
      block.sums = direct ? out.as_sums + made.line * sums_step + made.first
                          : unwritten + (top - written) * sums_step;
      for (long done = 0; done < p.depth; done += run) {
        const long depth = std::min(run, p.depth - done);
        const Lines<C> rows = arrange_left(left, a, p.row + top, block.rows, p.k + done, depth, room,
                                           Kernel::reads_in_place(block.rows, p.columns));
        block.left = reinterpret_cast<const uint*>(rows.first), block.left_step = rows.step / kPer;
        block.right = right + done / kPer * width, block.words = divide_up(depth, kPer);
        block.first = !(p.k + done);
        Kernel::multiply(block);
      }
      if (!last || (exchanged && bottom - written < kTall && bottom < p.rows)) continue;
      if (exchanged) {
        transpose(turned, kTurned, reinterpret_cast<const char*>(unwritten), 4 * sums_step,
                  p.columns, bottom - written);
        out.write({p.column, p.columns, p.row + written, bottom - written}, turned, kTurned);
      } else {
        out.write(made, block.sums, sums_step);
      }
      written = bottom;
    }
  }
}

}  // namespace nuvec::blocked
