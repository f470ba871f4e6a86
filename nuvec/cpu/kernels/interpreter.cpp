#include "interpreter.h"

namespace nuvec {
namespace {

// The odd cache line keeps registers from competing for the same cache sets.
constexpr long kRegisterBytes = 16 * kTile + 64;
constexpr int kMaxRank = 32;

template <typename T>
void copy_items(char* to, long to_step, const char* from, long from_step, long n) {
  if (to_step == sizeof(T) && from_step == sizeof(T)) {
    memcpy(to, from, n * sizeof(T));
  } else if (to_step == sizeof(T) && from_step == 0) {
    std::fill_n(reinterpret_cast<T*>(to), n, read_lanes<T>(from));
  } else {
    for (long i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, sizeof(T));
  }
}

void copy_items(int item, char* to, long to_step, const char* from, long from_step, long n) {
  switch (item) {
    case 1:
      return copy_items<uchar>(to, to_step, from, from_step, n);
    case 2:
      return copy_items<ushort>(to, to_step, from, from_step, n);
    case 4:
      return copy_items<uint>(to, to_step, from, from_step, n);
    case 8:
      return copy_items<ulong>(to, to_step, from, from_step, n);
    default:
      return copy_items<WideComplex>(to, to_step, from, from_step, n);
  }
}

// The byte offset of a row-major position; `index` receives its place along each axis.
long seek(const Axis* axes, int rank, long position, long* index) {
  long offset = 0;
  for (int axis = rank - 1; axis > 0; axis--) {
    index[axis] = position % axes[axis].length;
    position /= axes[axis].length;
    offset += index[axis] * axes[axis].stride;
  }
  index[0] = position;
  return offset + position * axes[0].stride;
}

const char* map(const Command* command) {
  const auto& header = command->as<CodeHeader>();
  long grain = std::max(8l, 256 / (header.instructions + header.loads + 1)) * kTile;
  // Few, long pieces of a large array let the processor's own prefetcher get going.
  grain = std::max(grain, header.size / (16 * thread_count()) / kTile * kTile);
  parallel_for(header.size, grain, [&](long first, long last) {
    Interpreter interpreter(command, command->params, last - first);
    for (long start = first; start < last; start += kTile) {
      interpreter.run(start, std::min<long>(kTile, last - start),
                      start + 2 * kTile <= last ? start + kTile : -1);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() { publish("map", map); }

}  // namespace

Interpreter::Interpreter(const Command* command, const char* code, long longest, long extra)
    : command_(command), header_(reinterpret_cast<const CodeHeader*>(code)) {
  const Literal* literals = reinterpret_cast<const Literal*>(header_ + 1);
  accesses_ = reinterpret_cast<const Access*>(literals + header_->literals);
  instructions_ =
      reinterpret_cast<const Instruction*>(accesses_ + header_->loads + header_->stores);
  axes_ = reinterpret_cast<const Axis*>(instructions_ + header_->instructions);
  memory_ = work_space<char>(header_->registers * kRegisterBytes + extra);
  extra_ = home(header_->registers);
  for (int i = 0; i < header_->registers; i++) at_[i] = home(i);
  int n = std::min<long>(longest, kTile);
  for (const Literal* l = literals; l < literals + header_->literals; l++) {
    copy_items(l->item, at_[l->target], l->item, reinterpret_cast<const char*>(&l->value), 0, n);
  }
  for (const Instruction* i = instructions_; i < instructions_ + header_->prologue; i++) {
    i->loop(at_[i->out], at_[i->a], at_[i->b], at_[i->c], n);
  }
}

char* Interpreter::home(int target) const { return memory_ + target * kRegisterBytes; }

// The address of the elements, if they are adjacent in memory.
char* Interpreter::direct(const Access& access, long start, int n) const {
  const Axis* axes = axes_ + access.first_axis;
  const Axis& last = axes[access.rank - 1];
  if (last.stride != access.item) return nullptr;
  if (access.rank == 1) return command_->buffer(access.binding) + start * access.item;
  long index[kMaxRank], offset = seek(axes, access.rank, start, index);
  return index[access.rank - 1] + n <= last.length ? command_->buffer(access.binding) + offset
                                                   : nullptr;
}

// Gathers the elements into the register's own tile, or scatters them from it.
template <bool kStore>
void Interpreter::move(const Access& access, long start, int n) const {
  const Axis* axes = axes_ + access.first_axis;
  const int last = access.rank - 1, item = access.item;
  long index[kMaxRank];
  char* array = command_->buffer(access.binding) + seek(axes, access.rank, start, index);
  for (char* tile = home(access.target); n > 0;) {
    long run = std::min<long>(n, axes[last].length - index[last]);
    if (kStore) {
      copy_items(item, array, axes[last].stride, tile, item, run);
    } else {
      copy_items(item, tile, item, array, axes[last].stride, run);
    }
    tile += run * item;
    n -= run;
    index[last] += run;
    array += run * axes[last].stride;
    for (int axis = last; axis > 0 && index[axis] == axes[axis].length; axis--) {
      array += axes[axis - 1].stride - index[axis] * axes[axis].stride;
      index[axis] = 0;
      index[axis - 1]++;
    }
  }
}

// `upcoming` is the start of a later tile of the same length, or negative. Its memory is requested
// a little after each instruction, so that it arrives while this tile is computed.
void Interpreter::run(long start, int n, long upcoming) {
  struct {
    const char* next;
    long share;
  } streams[kMaxBindings];
  int streaming = 0;
  const Access* stores = accesses_ + header_->loads;
  const Access* end = stores + header_->stores;
  const long steps = header_->instructions - header_->prologue;
  for (const Access* access = accesses_; access < end; access++) {
    char* address = direct(*access, start, n);
    at_[access->target] = address ? address : home(access->target);
    if (!address && access < stores) move<false>(*access, start, n);
    if (address && access->rank == 1 && upcoming >= 0 && steps > 1) {
      streams[streaming++] = {address + (upcoming - start) * access->item,
                              divide_up(n * access->item, 64 * steps)};
    }
  }
  for (const Instruction* i = instructions_ + header_->prologue;
       i < instructions_ + header_->instructions; i++) {
    for (int s = 0; s < streaming; s++) {
      for (long line = 0; line < streams[s].share; line++, streams[s].next += 64)
        __builtin_prefetch(streams[s].next);
    }
    i->loop(at_[i->out], at_[i->a], at_[i->b], at_[i->c], n);
  }
  for (const Access* access = stores; access < end; access++) {
    if (at_[access->target] == home(access->target)) move<true>(*access, start, n);
  }
}

}  // namespace nuvec
