#include "interpreter.h"

#include <utility>

#include "transpose.h"

namespace nuvec {
namespace {

// The odd cache line keeps registers from competing for the same cache sets.
constexpr long kRegisterBytes = 16 * kTile + 64;
constexpr int kMaxRank = 32;

// The steps of a matrix of items, in bytes.
struct Steps {
  long down, across;
};

template <typename T>
void copy_items(char* to, Steps to_steps, const char* from, Steps from_steps, long rows, long n) {
  const long to_step = to_steps.across, from_step = from_steps.across;
  for (; rows--; to += to_steps.down, from += from_steps.down) {
    if (n >= 8 && to_step == sizeof(T) && from_step == sizeof(T)) {
      memcpy(to, from, n * sizeof(T));
    } else if (n >= 8 && to_step == sizeof(T) && from_step == 0) {
      std::fill_n(reinterpret_cast<T*>(to), n, read_lanes<T>(from));
    } else {
      for (long i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, sizeof(T));
    }
  }
}

void copy_items(int item, char* to, Steps to_steps, const char* from, Steps from_steps, long rows,
                long n) {
  (item == 1   ? copy_items<uchar>
   : item == 2 ? copy_items<ushort>
   : item == 4 ? copy_items<uint>
   : item == 8 ? copy_items<ulong>
               : copy_items<WideComplex>)(to, to_steps, from, from_steps, rows, n);
}

// From this size on an output would only push everything else out of the caches.
constexpr long kUncachedBytes = 48 << 20;

// Stores that bypass the caches spare the read of each line.
#ifdef __AVX2__
constexpr bool kStreams = true;
void stream(char* to, const char* from, long bytes) {
  for (long i = 0; i < bytes; i += 32)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i), read_lanes<__m256i>(from + i));
}
void end_streams() { _mm_sfence(); }
#else
constexpr bool kStreams = false;
void stream(char*, const char*, long) {}
void end_streams() {}
#endif

bool is_constant(const Access& access, const Axis* axes) {
  return access.rank == 1 && !axes[access.first_axis].stride;
}

// Along the outermost axis that it is broadcast along.
Repeat repeat_of(const Access& access, const Axis* all) {
  Repeat found{};
  long inside = 1;
  for (int i = access.rank - 1; i >= 0; i--) {
    const Axis axis = all[access.first_axis + i];
    if (!axis.stride && axis.length * inside > kTile) found = {inside, inside * axis.length, -1, 0};
    inside *= axis.length;
  }
  return found;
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

long offset_at(const Access& access, const Axis* all, const long* index) {
  long offset = access.offset;
  for (int axis = 0; axis < access.rank; axis++)
    offset += index[axis] * all[access.first_axis + axis].stride;
  return offset;
}

// How many steps a coordinate stays within its limit, or outside it.
long steps_alike(long place, long step, long limit) {
  if (step < 0) place = limit - 1 - place, step = -step;
  if (!step || place >= limit) return kTile;
  const long distance = place < 0 ? -place : limit - place;
  return step == 1 ? distance : divide_up(distance, step);
}

// A column that starts inside a cache line reads one line more, so blocks are several lines high.
constexpr long kBlockRows = 64, kBlockColumns = 256, kPanelStep = kBlockColumns + 16;

// Whether an access of a long matrix runs down its rows. If so, it gives the lengths of both axes.
bool is_transposed(const Access& access, const Axis* axes, long& rows, long& columns) {
  if (access.rank < 2 || access.item > 8) return false;
  const Axis &down = axes[access.first_axis + access.rank - 2], &across = (&down)[1];
  if (down.stride != access.item || down.length < 16 || across.length < 64 || !across.stride)
    return false;
  if (!columns) rows = down.length, columns = across.length;
  return rows == down.length && columns == across.length;
}

// Maps in blocks if a load is transposed, since a single row would use one element of each line.
bool map_blocks(const Command* command) {
  const auto& header = command->as<CodeHeader>();
  const auto* loads = reinterpret_cast<const Access*>(
      reinterpret_cast<const Literal*>(&header + 1) + header.literals);
  const auto* instructions =
      reinterpret_cast<const Instruction*>(loads + header.loads + header.stores);
  const auto* axes = reinterpret_cast<const Axis*>(
      reinterpret_cast<const Term*>(instructions + header.instructions) + header.terms);
  long rows = 0, columns = 0, bytes = 0;
  for (long i = 0; i < header.loads; i++) {
    if (is_transposed(loads[i], axes, rows, columns)) bytes += kBlockRows * kPanelStep * 8;
  }
  if (!bytes) return false;
  const long down = divide_up(rows, kBlockRows), across = divide_up(columns, kBlockColumns);
  const long blocks = header.size / (rows * columns) * down * across;
  parallel_for(blocks, std::max(2l, blocks / (16 * thread_count())), [&](long first, long last) {
    Interpreter interpreter(command, command->params, kBlockColumns, bytes);
    for (long block = first; block < last; block++) {
      const long row = block / across % down * kBlockRows, column = block % across * kBlockColumns;
      interpreter.run_block((block / across / down * rows + row) * columns + column, columns,
                            std::min(kBlockRows, rows - row),
                            std::min(kBlockColumns, columns - column));
    }
  });
  return true;
}

const char* map(const Command* command) {
  const auto& header = command->as<CodeHeader>();
  if (header.size >= 1 << 14 && map_blocks(command)) return nullptr;
  long grain = std::max(8l, 256 / (header.instructions + header.loads + header.terms + 1)) * kTile;
  // Few, long pieces of a large array let the processor's own prefetcher get going.
  grain = std::max(grain, header.size / (16 * thread_count()) / kTile * kTile);
  parallel_for(header.size, grain, [&](long first, long last) {
    Interpreter interpreter(command, command->params, last - first, 0, kStreams);
    const long tile = interpreter.best_tile();
    for (long start = first; start < last; start += tile) {
      interpreter.run(start, std::min(tile, last - start),
                      start + 2 * tile <= last ? start + tile : -1);
    }
    end_streams();
  });
  return nullptr;
}

}  // namespace

namespace map_kernels {
NUVEC_ON_LOAD() { publish("map", map); }
}  // namespace map_kernels

Interpreter::Interpreter(const Command* command, const char* code, long longest, long extra,
                         bool may_stream)
    : command_(command), header_(reinterpret_cast<const CodeHeader*>(code)) {
  const Literal* literals = reinterpret_cast<const Literal*>(header_ + 1);
  accesses_ = reinterpret_cast<const Access*>(literals + header_->literals);
  instructions_ =
      reinterpret_cast<const Instruction*>(accesses_ + header_->loads + header_->stores);
  terms_ = reinterpret_cast<const Term*>(instructions_ + header_->instructions);
  axes_ = reinterpret_cast<const Axis*>(terms_ + header_->terms);
  memory_ = work_space<char>(header_->registers * kRegisterBytes + extra);
  extra_ = own_tile(header_->registers);
  for (int i = 0; i < header_->registers; i++) at_[i] = own_tile(i);
  find_flat(may_stream);
  int n = std::min<long>(longest, kTile);
  for (const Literal* l = literals; l < literals + header_->literals; l++) {
    copy_items(l->item, at_[l->target], {0, l->item}, reinterpret_cast<const char*>(&l->value), {},
               1, n);
  }
  for (const Access* load = accesses_; load < accesses_ + header_->loads; load++) {
    if (is_constant(*load, axes_)) move<false>(*load, 0, std::min<long>(n, header_->size));
  }
  for (const Instruction* i = instructions_; i < instructions_ + header_->prologue; i++) {
    i->loop(at_[i->out], at_[i->a], at_[i->b], at_[i->c], at_[i->d], n);
  }
}

long Interpreter::best_tile() const {
  for (const int* i = others_; i < others_ + other_count_; i++) {
    const long period = repeats_[*i].period;
    if (period && period < kTile) return kTile / period * period;
  }
  return kTile;
}

char* Interpreter::own_tile(int target) const { return memory_ + target * kRegisterBytes; }

// The address of the elements, if they are adjacent in memory.
char* Interpreter::direct(const Access& access, long start, int n) const {
  const Axis* axes = axes_ + access.first_axis;
  const Axis& last = axes[access.rank - 1];
  if (last.stride != access.item) return nullptr;
  long index[kMaxRank], offset = seek(axes, access.rank, start, index);
  return index[access.rank - 1] + n <= last.length ? base_of(access) + offset : nullptr;
}

// Gathers the elements into the register's own tile, or scatters them from it.
template <bool kStore>
void Interpreter::move(const Access& access, long start, int n) const {
  const Axis* axes = axes_ + access.first_axis;
  const int last = access.rank - 1, item = access.item;
  long index[kMaxRank];
  char* array = base_of(access) + seek(axes, access.rank, start, index);
  for (char* tile = own_tile(access.target); n > 0;) {
    const long run = std::min<long>(n, axes[last].length - index[last]);
    // Whole rows go several at a time.
    const bool whole = last && run == axes[last].length;
    const long rows = whole ? std::min(n / run, axes[last - 1].length - index[last - 1]) : 1;
    const Steps own{run * item, item}, theirs{whole ? axes[last - 1].stride : 0, axes[last].stride};
    if (kStore) {
      copy_items(item, array, theirs, tile, own, rows, run);
    } else {
      copy_items(item, tile, own, array, theirs, rows, run);
    }
    tile += rows * run * item;
    n -= rows * run;
    if (whole) index[last - 1] += rows - 1;
    index[last] += run;
    array += (rows - 1) * theirs.down + run * theirs.across;
    for (int axis = last; axis > 0 && index[axis] == axes[axis].length; axis--) {
      array += axes[axis - 1].stride - index[axis] * axes[axis].stride;
      index[axis] = 0;
      index[axis - 1]++;
    }
  }
}

// Runs one LOAD. Where all its elements are adjacent in memory, the register points there.
void Interpreter::choose(const Term* terms, long start, int n) {
  const Axis* shape = axes_ + terms->first_axis;
  const int last = terms->rank - 1, item = terms->item;
  char *tile = own_tile(terms->target), *first = nullptr;
  long index[kMaxRank], adjacent = 0;
  seek(shape, terms->rank, start, index);
  for (long done = 0; done < n;) {
    long run = std::min(n - done, shape[last].length - index[last]), further = 0, place, step;
    const Term* t = terms;
    for (bool holds = true;; t++) {
      place = offset_at(*t, axes_, index), step = axes_[t->first_axis + last].stride;
      if (t->role == Term::kCoordinate) {
        holds &= ulong(place) < ulong(t->limit);
        run = std::min(run, steps_alike(place, step, t->limit));
      } else if (t->role == Term::kOffsets) {
        further = read_lanes<long>(command_->buffer(t->binding) + place) * item;
        if (step) run = 1;
      } else if (std::exchange(holds, true)) {
        break;
      }
    }
    char* from = t->role == Term::kArray ? command_->buffer(t->binding) + (place + further)
                                         : at_[t->binding];
    if (!done) first = from;
    if (step == item && adjacent == done && from == first + done * item) {
      adjacent += run;
    } else {
      copy_items(item, tile + done * item, {0, item}, from, {0, step}, 1, run);
    }
    done += run, index[last] += run;
    for (int axis = last; axis > 0 && index[axis] == shape[axis].length; axis--)
      index[axis] = 0, index[axis - 1]++;
  }
  if (adjacent < n) memcpy(tile, first, adjacent * item);
  at_[terms->target] = adjacent < n ? tile : first;
}

void Interpreter::prefetch_gathered(long start, int n) const {
  for (const Term* t = terms_; t < terms_ + header_->terms; t += t->count) {
    if (t->role != Term::kOffsets) continue;
    long index[kMaxRank];
    seek(axes_ + t->first_axis, t->rank, start, index);
    const long row = read_lanes<long>(command_->buffer(t->binding) + offset_at(*t, axes_, index));
    const char* from = command_->buffer(t[1].binding) + offset_at(t[1], axes_, index);
    for (long byte = 0; byte < n * t->item; byte += 64)
      __builtin_prefetch(from + row * t->item + byte);
  }
}

void Interpreter::run_block(long start, long columns, int rows, int n) {
  char* panel = static_cast<char*>(extra_);
  long length = 0, width = 0, index[kMaxRank];
  for (long i = 0; i < header_->loads; i++) {
    const Access& access = accesses_[i];
    if (!is_transposed(access, axes_, length, width)) continue;
    const Axis* axes = axes_ + access.first_axis;
    const char* from = base_of(access) + seek(axes, access.rank, start, index);
    auto into = [&](auto* to) {
      transpose(to, kPanelStep, from, axes[access.rank - 1].stride, rows, n);
    };
    if (access.item == 1) into(reinterpret_cast<uchar*>(panel));
    if (access.item == 2) into(reinterpret_cast<ushort*>(panel));
    if (access.item == 4) into(reinterpret_cast<uint*>(panel));
    if (access.item == 8) into(reinterpret_cast<ulong*>(panel));
    transposed_[i] = panel;
    panel += kBlockRows * kPanelStep * 8;
  }
  for (int row = 0; row < rows; row++) {
    run(start + row * columns, n, row + 1 < rows ? start + (row + 1) * columns : -1);
    for (const int* i = others_; i < others_ + other_count_; i++) {
      if (transposed_[*i]) transposed_[*i] += kPanelStep * accesses_[*i].item;
    }
  }
}

// Notes the arrays whose elements are all adjacent, and what their tiles need.
void Interpreter::find_flat(bool may_stream) {
  for (long i = 0; i < header_->loads + header_->stores; i++) {
    const Access& access = accesses_[i];
    const bool is_store = i >= header_->loads;
    if (!is_store && is_constant(access, axes_)) continue;
    if (access.rank > 1 || axes_[access.first_axis].stride != access.item) {
      others_[other_count_++] = i;
      transposed_[i] = nullptr;
      repeats_[i] = is_store ? Repeat{} : repeat_of(access, axes_);
      continue;
    }
    char* base = base_of(access);
    // An output often takes over an input's buffer.
    const bool again =
        std::any_of(flat_, flat_ + flat_count_, [&](auto& x) { return x.base == base; });
    const bool streams = is_store && may_stream && !again && ulong(base) % 64 == 0 &&
                         header_->size * access.item >= kUncachedBytes;
    flat_[flat_count_++] = {base, access.target, access.item, streams, !again && !streams};
  }
}

// `upcoming` is the start of a later tile of the same length, or negative. Its memory is requested
// a little before each instruction, so that it arrives while this tile is computed.
void Interpreter::run(long start, int n, long upcoming) {
  struct {
    const char* next;
    long share;
  } asked[kMaxAccesses];
  int asking = 0;
  const long steps = header_->instructions - header_->prologue;
  long ahead = upcoming < 0 || !steps ? 0 : upcoming - start;
  if (ahead == n) ahead *= flat_count_ > 1 ? 2 : 4;
  const bool whole = n == kTile;
  for (const Flat* x = flat_; x < flat_ + flat_count_; x++) {
    char* address = x->base + start * x->item;
    at_[x->target] = x->streams && whole ? own_tile(x->target) : address;
    if (ahead && x->asks)
      asked[asking++] = {address + ahead * x->item, divide_up(n * x->item, 64 * steps)};
  }
  for (const int* i = others_; i < others_ + other_count_; i++) {
    const Access& access = accesses_[*i];
    char* address = transposed_[*i] ? transposed_[*i] : direct(access, start, n);
    at_[access.target] = address ? address : own_tile(access.target);
    if (!address && *i < header_->loads && !repeats_[*i].holds(start, n))
      move<false>(access, start, n);
  }
  for (const Term* t = terms_; t < terms_ + header_->terms; t += t->count) choose(t, start, n);
  for (const Instruction* i = instructions_ + header_->prologue;
       i < instructions_ + header_->instructions; i++) {
    for (auto* x = asked; x < asked + asking; x++) {
      for (long line = 0; line < x->share; line++, x->next += 64) __builtin_prefetch(x->next, 0, 2);
    }
    i->loop(at_[i->out], at_[i->a], at_[i->b], at_[i->c], at_[i->d], n);
  }
  for (const Flat* x = flat_; x < flat_ + flat_count_; x++) {
    if (x->streams && whole) stream(x->base + start * x->item, own_tile(x->target), n * x->item);
  }
  for (const int* i = others_; i < others_ + other_count_; i++) {
    const Access& access = accesses_[*i];
    if (*i >= header_->loads && at_[access.target] == own_tile(access.target))
      move<true>(access, start, n);
  }
}

}  // namespace nuvec
