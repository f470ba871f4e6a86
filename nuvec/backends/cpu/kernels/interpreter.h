// Runs a fused group over tiles that stay in the first-level cache; each instruction is a loop.
// `nuvec/backends/cpu/assembler.py` writes the code.
#pragma once
#include "common.h"

namespace nuvec {

typedef void (*Loop)(void* out, const void* a, const void* b, const void* c, const void* d, int n);

constexpr int kTile = 512;  // elements
constexpr int kMaxRegisters = 512, kMaxAccesses = 128;

// Code is this header, then the literals, the accesses (loads first), the instructions, the
// terms and the axes. Offsets and strides are in bytes.
struct CodeHeader {
  long size, registers, literals, loads, stores, terms;
  long instructions, prologue;  // the first `prologue` instructions read only literals
};
struct Literal {
  ulong value;
  int target, item;
};
struct Access {
  int binding, target, item, rank;
  long first_axis, offset;
};
// The arguments of the instructions LOAD, which `nuvec/lowering/loads.py` describes. Those of one
// have the same axes, and each has its `target` and `item`. A literal's binding is its register.
struct Term : Access {
  enum : long { kCoordinate, kOffsets, kArray, kLiteral } role;
  long limit, count;  // `count` is of the terms of its LOAD
};
struct Instruction {
  Loop loop;
  short out, a, b, c, d;
};
struct Axis {
  long length, stride;
};

// A broadcast load has the same `period` of elements again and again, for a `span` of positions.
struct Repeat {
  long period, span;
  long first, count;  // what its tile holds, by the position of that in its span's first period

  // Whether the tile has those elements already. If not, the caller is to load them.
  bool holds(long start, int n) {
    if (!period) return false;
    const long within = start % span, place = start - within + within % period;
    const bool inside = within + n <= span, same = inside && place == first && n <= count;
    if (!same) first = inside ? place : -1, count = n;
    return same;
  }
};

// One thread's registers. A register is a tile of its own, or points straight into an array.
class Interpreter {
 public:
  // No call of `run` may exceed `longest` elements. `extra` bytes are set aside for the caller.
  // One that says `may_stream` starts its runs at whole tiles, and ends with a fence.
  Interpreter(const Command* command, const char* code, long longest, long extra = 0,
              bool may_stream = false);

  // Computes the `n` elements from row-major position `start`, and stores the outputs.
  void run(long start, int n, long upcoming);

  // The same for `rows` rows of `n` elements, `columns` apart. Each load that runs down those rows
  // is first transposed into a panel in `extra`.
  void run_block(long start, long columns, int rows, int n);

  // Asks for the memory that gathers will read for those elements, which are of one row.
  void prefetch_gathered(long start, int n) const;

  // Whether `run` does nothing but point a register at one array, so that it takes any length.
  bool only_points() const {
    return flat_count_ == 1 && header_->registers == 1 && header_->loads == 1 && !header_->stores;
  }

  // A length of tiles with which a short broadcast load is the same for each.
  long best_tile() const;

  const void* value(long target) const { return at_[target]; }
  bool is_own_tile(long target) const { return at_[target] >= memory_ && at_[target] < extra_; }
  void* extra() const { return extra_; }

 private:
  struct Flat {
    char* base;
    int target, item;
    bool streams, asks;  // whether it is stored past the caches, and whether it is prefetched
  };

  void find_flat(bool may_stream);
  char* own_tile(int target) const;
  char* direct(const Access& access, long start, int n) const;
  char* base_of(const Access& access) const {
    return command_->buffer(access.binding) + access.offset;
  }
  void choose(const Term* terms, long start, int n);
  template <bool kStore>
  void move(const Access& access, long start, int n) const;

  const Command* command_;
  const CodeHeader* header_;
  const Access* accesses_;
  const Instruction* instructions_;
  const Term* terms_;
  const Axis* axes_;
  char* memory_;
  void* extra_;
  Flat flat_[kMaxAccesses];
  int others_[kMaxAccesses];      // the other accesses that move
  Repeat repeats_[kMaxAccesses];  // by access, for those others
  int flat_count_ = 0, other_count_ = 0;
  char* at_[kMaxRegisters];
  char* transposed_[kMaxAccesses];  // by load: its next row in a panel
};

}  // namespace nuvec
