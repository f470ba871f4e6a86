// Our own GEMM. A block of the right operand is arranged in strips and stays in the second-level
// cache, while a few rows of the left one at a time pass all its strips.
//
// A sum goes through the depth in runs of a fixed length, whatever the blocks.
#pragma once
#include "micro_kernel.h"

namespace nuvec::blocked {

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

// If it is `exchanged`, the tile and the operands are those of the transposed GEMM.
template <typename Kernel, typename C>
class Blocked {
 public:
  Blocked(Tile t, long k, const Source<C>& a, const Source<C>& b, const Target<float>& out,
          bool exchanged)
      : t_(t), k_(k), a_(a), b_(b), out_(out), exchanged_(exchanged) {
    const long words = round_up(divide_up(std::min(k, kRun), kEach<C>), 16);
    // A left operand that must be transposed passes fewer blocks, which are wider.
    width_ = std::min(Kernel::kColumns << !a.along_depth, round_up(t.columns, 16));
    span_ = std::min(k, std::max(1l, Kernel::kBlock / (width_ * Kernel::kWords)) * kRun);
    // Short rows go several at a time, and transposed ones in squares.
    const long most = a.along_depth ? std::min(4096 / words, kTall) : kTall;
    height_ = std::max(1l, most / Kernel::kHeight) * Kernel::kHeight;
    direct_ = sizeof(C) == 4 && out.as_sums && !exchanged && t.columns % kLanes == 0;
    waits_ = span_ < k && !direct_;
    const long layers = waits_ ? divide_up(t.rows, Kernel::kRows) : 1;
    layer_ = round_up(divide_up(t.rows, layers), height_);
    block_.sums_step = direct_ ? out.step : width_ + 16;
    take_work_space(words);
  }

  void run() {
    for (Pass p = pass_at(t_.row, t_.column, 0), next; p.rows > 0; p = next) {
      next = pass_at(p.row, p.column, p.k + span_);
      for (long done = 0; done < p.depth; done += kRun) {
        arrange_right<Kernel::kStrip>(strips(done), b_, p.column, p.columns, p.k + done,
                                      std::min(kRun, p.depth - done), room_);
      }
      for (long top = 0, written = 0; top < p.rows; top += height_) {
        const long bottom = std::min(top + height_, p.rows);
        const Part unwritten = {p.row + written, bottom - written, p.column, p.columns};
        float* const sums = direct_ ? out_.as_sums + unwritten.line * out_.step + p.column
                                    : sums_ + waits_ * written * block_.sums_step;
        prefetch(p, next, top, bottom);
        add_products(p, top, bottom, sums + (top - written) * block_.sums_step);
        if (!is_last(p) || (exchanged_ && unwritten.lines < kTall && bottom < p.rows)) continue;
        exchanged_ ? write_transposed(unwritten, sums)
                   : out_.write(unwritten, sums, block_.sums_step);
        written = bottom;
      }
    }
  }

 private:
  static constexpr long kRun = kEach<C> * Kernel::kWords;
  // The most rows that are multiplied at once, and that are transposed at once.
  static constexpr long kTall = 48, kTransposed = 2 * kTall + 16;

  // Some rows of the left operand pass one block of the right one.
  struct Pass {
    long row, rows, column, columns, k, depth;
  };

  Pass pass_at(long row, long column, long k) const {
    if (k >= k_) k = 0, column += width_;
    if (column >= t_.column + t_.columns) column = t_.column, row += layer_;
    const long rows = std::min(layer_, t_.row + t_.rows - row);
    const long columns = std::min(width_, t_.column + t_.columns - column);
    return {row, rows, column, columns, k, std::min(span_, k_ - k)};
  }
  bool is_last(const Pass& p) const { return p.k + p.depth == k_; }
  uint* strips(long depth) const { return right_ + depth / kEach<C> * width_; }

  void take_work_space(long words) {
    const long right = width_ * words * divide_up(span_, kRun), left = kTall * (words + 16);
    const long room = 32 * (std::max({words, width_, kTall}) + 32);
    const long sums = (waits_ ? layer_ + 16 : kTransposed) * (width_ + 16);
    right_ = work_space<uint>(right + left + room + sums + exchanged_ * (width_ + 1) * kTransposed);
    left_ = reinterpret_cast<C*>(right_ + right);
    room_ = reinterpret_cast<C*>(right_ + right + left);
    sums_ = reinterpret_cast<float*>(right_ + right + left + room);
    transposed_ = sums_ + sums;
  }

  // The result of these rows, and the rows that come next.
  void prefetch(const Pass& p, const Pass& next, long top, long bottom) {
    const long steps = height_ / Kernel::kHeight * divide_up(p.columns, Kernel::kWidth) *
                       divide_up(p.depth, kEach<C> * Kernel::kStep);
    if (direct_ || (is_last(p) && !exchanged_))
      block_.result.start(out_.region({p.row + top, bottom - top, p.column, p.columns}), steps);
    // Long rows that pass few columns are streams, which the processor finds by itself.
    if (!a_.along_depth || (exchanged_ && t_.columns <= 64)) return;
    const Pass& coming = bottom < p.rows ? p : next;
    const long from = bottom < p.rows ? bottom : 0, rows = std::min(height_, coming.rows - from);
    if (rows > 0)
      block_.next_left.start(a_.region({coming.row + from, rows, coming.k, coming.depth}), steps);
  }

  void add_products(const Pass& p, long top, long bottom, float* sums) {
    block_.sums = sums, block_.rows = bottom - top, block_.columns = p.columns;
    const bool may_stay = Kernel::reads_in_place(block_.rows, p.columns);
    for (long done = 0; done < p.depth; done += kRun) {
      const long depth = std::min(kRun, p.depth - done);
      const Lines<C> left =
          arrange_left(left_, a_, p.row + top, block_.rows, p.k + done, depth, room_, may_stay);
      block_.left = reinterpret_cast<const uint*>(left.first);
      block_.left_step = left.step / kEach<C>;
      block_.right = strips(done);
      block_.words = divide_up(depth, kEach<C>);
      block_.first = p.k + done == 0;
      kernel_.multiply(block_);
    }
  }

  void write_transposed(const Part& part, const float* sums) const {
    for (long i = 0; i < part.lines; i += kLanes) {
      for (long j = 0; j < part.count; j += kLanes) {
        put_transposed(
            reinterpret_cast<uint*>(transposed_ + j * kTransposed + i), kTransposed,
            [&](long r) { return bits_of(load(sums + (i + r) * block_.sums_step + j)); });
      }
    }
    out_.write({part.first, part.count, part.line, part.lines}, transposed_, kTransposed);
  }

  const Kernel kernel_{};
  const Tile t_;
  const long k_;
  const Source<C>&a_, &b_;
  const Target<float>& out_;
  const bool exchanged_;
  long width_, span_;    // a block's columns and depth
  long layer_, height_;  // the rows of a pass, and those that are multiplied at once
  bool direct_;          // whether the sums are kept in the result
  bool waits_;           // whether else a layer of them waits for the next block
  uint* right_;
  C *left_, *room_;
  float *sums_, *transposed_;
  Block block_;
};

template <typename Kernel, typename C>
void multiply(Tile t, long k, const Source<C>& a, const Source<C>& b, const Target<float>& out) {
  const bool exchanged = is_better_exchanged(t, a, b, Kernel::kFewRows);
  if (exchanged) std::swap(t.row, t.column), std::swap(t.rows, t.columns);
  Blocked<Kernel, C>(t, k, exchanged ? b : a, exchanged ? a : b, out, exchanged).run();
}

}  // namespace nuvec::blocked
