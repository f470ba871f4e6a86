// Reductions of an interpreted value: [outer, length, inner] to [outer, pieces, inner], where a
// piece is `piece` steps of the middle axis. The order of combination depends on those numbers
// alone.
#include "interpreter.h"

namespace nuvec::reduce_kernels {
namespace {

constexpr long kStripe = 8 * kTile;   // columns that one task accumulates
constexpr long kStretch = 8 * kTile;  // values of a row that are summed in their own precision
constexpr long kGrain = 64 * kTile;   // elements that are worth a task
constexpr long kShortAxis = 8;        // as in `nuvec/lowering/region.py`
constexpr long kMaxSources = sizeof(CpuReduceParams::sources) / sizeof(long);

const char* code_of(const Command* command) { return command->params + sizeof(CpuReduceParams); }

// For values that are read where they lie. Between two tiles the processor stops running ahead.
// Asking from much further off measured slower. Beyond a register's own tile there may be a page
// that was never touched, and asking for that walks the page table each time.
template <typename T>
inline void ask_ahead(const T* x, long n) {
  const long ahead = std::max<long>(1024, 2 * n * sizeof(T));
  for (long byte = 0; byte < n * long(sizeof(T)); byte += 64)
    __builtin_prefetch(reinterpret_cast<const char*>(x) + ahead + byte, 0, 2);
}

template <typename Op, typename T>
inline void combine(T* __restrict into, const T* __restrict x, long n) {
#pragma omp simd
  for (long i = 0; i < n; i++) into[i] = Op::apply(into[i], x[i]);
}

// In whole vectors. GCC's own copy may write halves, and reading those as one vector stalls.
template <long kWidth, typename T>
inline void start_lanes(T (&lanes)[kWidth], const T* x) {
  if constexpr (sizeof lanes < sizeof(Floats)) {
    memcpy(lanes, x, sizeof lanes);
  } else {
    for (long i = 0; i < kWidth * long(sizeof(T)) / 4; i += kLanes)
      store(reinterpret_cast<float*>(lanes) + i, load(reinterpret_cast<const float*>(x) + i));
  }
}

template <typename Op, long kWidth, typename T>
inline T fold_halves(T* lanes) {
  if constexpr (kWidth == 1) {
    return lanes[0];
  } else {
    combine<Op>(lanes, lanes + kWidth / 2, kWidth / 2);
    return fold_halves<Op, kWidth / 2>(lanes);
  }
}

// How many values are combined side by side. Of complex numbers, only sums are vectorized.
template <typename Op, typename T>
constexpr long kWidthOf = std::is_class_v<T> && !std::is_same_v<Op, Sum> ? 2 : 256 / sizeof(T);

template <typename Op, typename T, long kWidth = kWidthOf<Op, T>>
inline T fold(const T* x, long n) {
  if constexpr (kWidth < 4) {
    T result = x[0];
    for (long i = 1; i < n; i++) result = Op::apply(result, x[i]);
    return result;
  } else {
    long whole = 0;
    T head{};
    if (n >= kWidth) {
      T lanes[kWidth];
      start_lanes(lanes, x);
#pragma GCC unroll 1
      for (whole = kWidth; whole + kWidth <= n; whole += kWidth)
        combine<Op>(lanes, x + whole, kWidth);
      head = fold_halves<Op, kWidth>(lanes);
      if (whole == n) return head;
    }
    const T rest = fold<Op, T, kWidth / 4>(x + whole, n - whole);
    return whole ? Op::apply(head, rest) : rest;
  }
}

// The only copy of `fold`, which takes long to compile.
template <typename Op, typename T>
__attribute__((noinline, noclone)) void fold_rows(T* out, const T* x, long rows, long n) {
  for (long row = 0; row < rows; row++, x += n)
    out[row] = n <= kShortAxis ? fold<Op, T, 1>(x, n) : fold<Op>(x, n);
}

// Consecutive rows of `count` values, from that place of a matrix on.
template <typename T>
struct Rows {
  const T* values;
  long row, column, rows, count;
};

// Calls `visit(Rows)` over rows [first, last) of a matrix `width` wide, and over its columns
// [from, to). Short rows are computed several to a tile.
template <typename T, typename Visit>
inline void visit_rows(Interpreter& interpreter, long source, long width, long first, long last,
                       long from, long to, Visit visit) {
  const long together = std::max<long>(1, kTile / width);
  for (long row = first; row < last; row += together) {
    for (long column = from; column < to; column += kTile) {
      const long rows = std::min(together, last - row), n = std::min<long>(kTile, to - column),
                 start = row * width + column;
      interpreter.run(start, rows * n, together > 1 ? -1 : start + kTile);
      const T* values = static_cast<const T*>(interpreter.value(source));
      if (together == 1 && !interpreter.is_own_tile(source)) ask_ahead(values, n);
      visit(Rows<T>{values, row, column, rows, n});
    }
  }
}

// Folds `n` values of each source from row-major position `start`, in lanes that carry on from tile
// to tile.
template <typename Op, typename T, long kWidth = kWidthOf<Op, T>>
inline void fold_tiles(Interpreter& interpreter, const CpuReduceParams& p, long start, long n,
                       T* results) {
  T carried[kMaxSources][kWidth];
  const long most = interpreter.only_points() ? n : kTile;
  for (long done = 0; done < n; done += most) {
    const long count = std::min(most, n - done);
    interpreter.run(start + done, count, start + done + most);
    for (long k = 0; k < p.results * p.across; k++) {
      const T* x = static_cast<const T*>(interpreter.value(p.sources[k]));
      if (n <= kTile) {
        fold_rows<Op>(results + k, x, 1, n);
        continue;
      }
      T lanes[kWidth], rest;
      long i = done ? 0 : kWidth;
      const bool asks = !interpreter.is_own_tile(p.sources[k]);
      if (asks && !done) ask_ahead(x, kWidth);
      start_lanes(lanes, done ? carried[k] : x);
      for (; i + kWidth <= count; i += kWidth) {
        if (asks) ask_ahead(x + i, kWidth);
        combine<Op>(lanes, x + i, kWidth);
      }
      if (done + count < n) {
        start_lanes(carried[k], lanes);
        continue;
      }
      results[k] = fold_halves<Op, kWidth>(lanes);
      if (i == count) continue;
      fold_rows<Op>(&rest, x + i, 1, count - i);
      results[k] = Op::apply(results[k], rest);
    }
  }
}

template <typename Op, typename T>
void reduce_rows(const Command* command, const CpuReduceParams& p) {
  // The sums of a row's stretches meet in double precision, so that long rows lose no more than
  // short ones.
  typedef std::conditional_t<std::is_same_v<T, float> && std::is_same_v<Op, Sum>, double, T> Total;
  const long pieces = divide_up(p.length, p.piece), sources = p.results * p.across;
  T* outs[kMaxSources];
  for (long k = 0; k < sources; k++)
    outs[k] = command->buffer<T>(command->count - p.results + k / p.across) + k % p.across;
  // Few, long runs of memory let the processor's own prefetcher get going.
  const long grain = std::max(kGrain / p.piece, p.outer * pieces / (16 * thread_count()));
  parallel_for(p.outer * pieces, grain, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), (last - first) * p.piece);
    if (p.length <= kTile && p.across == 1) {
      return visit_rows<T>(
          interpreter, p.sources[0], p.length, first, last, 0, p.length, [&](Rows<T> r) {
            for (long k = 0; k < sources; k++)
              fold_rows<Op>(outs[k] + r.row, static_cast<const T*>(interpreter.value(p.sources[k])),
                            r.rows, r.count);
          });
    }
    for (long task = first; task < last; task++) {
      const long row = task / pieces, from = task % pieces * p.piece,
                 to = std::min(from + p.piece, p.length);
      Total totals[kMaxSources];
      for (long at = from; at < to; at += kStretch) {
        T parts[kMaxSources];
        fold_tiles<Op>(interpreter, p, row * p.length + at, std::min(kStretch, to - at), parts);
        for (long k = 0; k < sources; k++)
          totals[k] = at == from ? Total(parts[k]) : Op::apply(totals[k], Total(parts[k]));
      }
      for (long k = 0; k < sources; k++) outs[k][task * p.across] = T(totals[k]);
    }
  });
}

// Takes rows down a stripe of columns. `out` is the result of their first column, `state` has a
// value for each column, and `row` counts from the top of the piece.
template <typename Out, typename T>
using ColumnStep = void (*)(Out* out, T* state, const Rows<T>& rows);

template <typename Out, typename T>
__attribute__((noinline, noclone)) void visit_columns(const Command* command, bool has_state,
                                                      ColumnStep<Out, T> step) {
  const auto& p = command->as<CpuReduceParams>();
  long pieces = divide_up(p.length, p.piece), stripes = divide_up(p.inner, kStripe);
  long task_size = p.piece * std::min(p.inner, kStripe);
  parallel_for(p.outer * pieces * stripes, kGrain / task_size, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), task_size, has_state * kStripe * sizeof(T));
    for (long task = first; task < last; task++) {
      long piece = task / stripes, from = task % stripes * kStripe, done = piece % pieces * p.piece;
      long top = piece / pieces * p.length + done,
           bottom = top + std::min(p.piece, p.length - done);
      visit_rows<T>(interpreter, p.sources[0], p.inner, top, bottom, from,
                    std::min(from + kStripe, p.inner), [&](Rows<T> r) {
                      T* state = static_cast<T*>(interpreter.extra());
                      r.row -= top;
                      for (long k = 0; k < p.results; k++) {
                        Out* out = command->buffer<Out>(command->count - p.results + k);
                        r.values = static_cast<const T*>(interpreter.value(p.sources[k]));
                        step(out + piece * p.inner + r.column,
                             has_state ? state + (r.column - from) : nullptr, r);
                      }
                    });
    }
  });
}

template <typename Op, typename T>
void combine_columns(T* out, T*, const Rows<T>& r) {
  if (!r.row) memcpy(out, r.values, r.count * sizeof(T));
  for (long i = !r.row; i < r.rows; i++) combine<Op>(out, r.values + i * r.count, r.count);
}

template <typename Op, typename T>
const char* reduce(const Command* command) {
  const auto& p = command->as<CpuReduceParams>();
  p.inner == 1 ? reduce_rows<Op, T>(command, p)
               : visit_columns<T, T>(command, false, combine_columns<Op, T>);
  return nullptr;
}

// Whether `value` takes the place of an earlier `best`. The first NaN wins, as does the first of a
// tie.
template <typename Op, typename T>
inline bool displaces(T value, T best) {
  return (best == best) &
         ((std::is_same_v<Op, Largest> ? best < value : value < best) | !(value == value));
}

template <typename Op, typename T>
inline bool any_displaces(const T* values, long n, T best) {
  int found = 0;
#pragma omp simd reduction(| : found)
  for (long i = 0; i < n; i++)
    found |= !(std::is_same_v<Op, Largest> ? values[i] <= best : best <= values[i]);
  return found && best == best;
}

// Whether one of 32 values is NaN or `extreme`.
template <typename T>
inline bool any_reaches(const T* values, T extreme) {
  int found = 0;
#pragma omp simd reduction(| : found)
  for (int i = 0; i < 32; i++) found |= (values[i] == extreme) | !(values[i] == values[i]);
  return found;
}

template <typename Op, typename T>
void find_in_columns(uint* out, T* best, const Rows<T>& given) {
  Rows<T> r = given;
  for (long row = r.row; row < r.row + r.rows; row++, r.values += r.count) {
#pragma omp simd
    for (long i = 0; i < r.count; i++) {
      bool better = (row == 0) | displaces<Op>(r.values[i], best[i]);
      best[i] = better ? r.values[i] : best[i];
      out[i] = better ? uint(row) : out[i];
    }
  }
}

template <typename Op, typename T>
void find_in_short_rows(uint* out, const T* x, long rows, long n) {
  for (long row = 0; row < rows; row++, x += n) {
    uint found = 0;
#pragma GCC unroll 1
    for (uint i = 1; i < n; i++) found += displaces<Op>(x[i], x[found]) * (i - found);
    out[row] = found;
  }
}

// The whole axis is one piece.
template <typename Op, typename T>
const char* find_extreme(const Command* command) {
  const auto& p = command->as<CpuReduceParams>();
  if (p.inner > 1) return visit_columns<uint, T>(command, true, find_in_columns<Op, T>), nullptr;
  uint* out = command->buffer<uint>(command->count - 1);
  parallel_for(p.outer, kGrain / p.length, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), (last - first) * p.length);
    T best[kTile];  // by row of a tile
    visit_rows<T>(interpreter, p.sources[0], p.length, first, last, 0, p.length, [&](Rows<T> r) {
      if (p.length < 32) return find_in_short_rows<Op>(out + r.row, r.values, r.rows, r.count);
      if (r.column && !any_displaces<Op>(r.values, r.count, best[0])) return;
      fold_rows<Op>(best, r.values, r.rows, r.count);
      for (long row = 0; row < r.rows; row++, r.values += r.count) {
        long i = 0;
        while (i + 32 < r.count && !any_reaches(r.values + i, best[row])) i += 32;
        while (r.values[i] == r.values[i] && !(r.values[i] == best[row])) i++;
        out[r.row + row] = r.column + i;
      }
    });
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_values([](auto type, const char* name) {
    typedef typename decltype(type)::type Given;
    typedef std::conditional_t<std::is_same_v<Given, bool>, uchar, Given> T;
    // Sums and products of narrower integers are computed in 32 bits.
    if constexpr (sizeof(T) >= 4) {
      publish({"sum.", name}, reduce<Sum, Unsigned<T>>);
      publish({"prod.", name}, reduce<Product, Unsigned<T>>);
    }
    publish({"max.", name}, reduce<Largest, T>);
    publish({"min.", name}, reduce<Smallest, T>);
    publish({"argmax.", name}, find_extreme<Largest, T>);
    publish({"argmin.", name}, find_extreme<Smallest, T>);
  });
}

}  // namespace
}  // namespace nuvec::reduce_kernels
