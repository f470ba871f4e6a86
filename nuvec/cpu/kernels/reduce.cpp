// Reductions of an interpreted value: [outer, length, inner] to [outer, pieces, inner], where a
// piece is `piece` steps of the middle axis. The order of combination depends on those numbers
// alone.
#include "interpreter.h"

namespace nuvec {
namespace {

// The interpreter's code follows. The last binding is the output.
struct ReduceParams {
  long outer, length, inner, piece, source;
};

constexpr long kBand = 8 * kTile;     // columns that one task accumulates
constexpr long kStretch = 8 * kTile;  // values of a row that are summed in their own precision
constexpr long kGrain = 64 * kTile;   // elements that are worth a task

const char* code_of(const Command* command) { return command->params + sizeof(ReduceParams); }

// For values that are read where they lie. Between two tiles the processor stops running ahead.
// Asking from much further off measured slower.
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

template <typename Op, long kWidth, typename T>
inline T fold_halves(T* lanes) {
  if constexpr (kWidth == 1) {
    return lanes[0];
  } else {
    combine<Op>(lanes, lanes + kWidth / 2, kWidth / 2);
    return fold_halves<Op, kWidth / 2>(lanes);
  }
}

template <typename Op, typename T, long kWidth = 256 / sizeof(T)>
inline T fold(const T* x, long n) {
  if constexpr (kWidth < 4) {
    T result = x[0];
    for (long i = 1; i < n; i++) result = Op::apply(result, x[i]);
    return result;
  } else {
    if (n < kWidth) return fold<Op, T, kWidth / 4>(x, n);
    T lanes[kWidth];
    memcpy(lanes, x, sizeof lanes);
    long i = kWidth;
    for (; i + kWidth <= n; i += kWidth) combine<Op>(lanes, x + i, kWidth);
    T result = fold_halves<Op, kWidth>(lanes);
    return i < n ? Op::apply(result, fold<Op, T, kWidth / 4>(x + i, n - i)) : result;
  }
}

// Calls `visit(row, column, values, count)` over rows [first, last) of a matrix `width` wide, and
// over its columns [from, to). Short rows are computed several to a tile.
template <typename T, typename Visit>
inline void visit_rows(Interpreter& interpreter, long source, long width, long first, long last,
                       long from, long to, Visit visit) {
  if (2 * width <= kTile) {
    for (long row = first, together = kTile / width; row < last; row += together) {
      long rows = std::min(together, last - row);
      interpreter.run(row * width, rows * width, -1);
      const T* values = static_cast<const T*>(interpreter.value(source));
      for (long i = 0; i < rows; i++) visit(row + i, 0, values + i * width, width);
    }
    return;
  }
  for (long row = first; row < last; row++) {
    for (long column = from; column < to; column += kTile) {
      long n = std::min<long>(kTile, to - column), start = row * width + column;
      interpreter.run(start, n, start + kTile);
      const T* values = static_cast<const T*>(interpreter.value(source));
      ask_ahead(values, n);
      visit(row, column, values, n);
    }
  }
}

// Folds `n` values from row-major position `start`, in lanes that carry on from tile to tile.
template <typename Op, typename T, long kWidth = 256 / sizeof(T)>
inline T fold_tiles(Interpreter& interpreter, long source, long start, long n) {
  T lanes[kWidth];
  const long most = interpreter.only_points() ? n : kTile;
  for (long done = 0;; done += most) {
    const long count = std::min(most, n - done);
    interpreter.run(start + done, count, start + done + most);
    const T* x = static_cast<const T*>(interpreter.value(source));
    if (n <= kTile) return fold<Op>(x, n);
    long i = done ? 0 : kWidth;
    if (!done) ask_ahead(x, kWidth), memcpy(lanes, x, sizeof lanes);
    for (; i + kWidth <= count; i += kWidth) {
      ask_ahead(x + i, kWidth);
      combine<Op>(lanes, x + i, kWidth);
    }
    if (done + count < n) continue;
    T result = fold_halves<Op, kWidth>(lanes);
    return i < count ? Op::apply(result, fold<Op>(x + i, count - i)) : result;
  }
}

template <typename Op, typename T>
void reduce_rows(const Command* command, const ReduceParams& p, T* out) {
  // The sums of a row's stretches meet in double precision, so that long rows lose no more than
  // short ones.
  typedef std::conditional_t<std::is_same_v<T, float> && std::is_same_v<Op, Sum>, double, T> Total;
  long pieces = divide_up(p.length, p.piece);
  // Few, long runs of memory let the processor's own prefetcher get going.
  const long grain = std::max(kGrain / p.piece, p.outer * pieces / (16 * thread_count()));
  parallel_for(p.outer * pieces, grain, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), (last - first) * p.piece);
    if (p.length <= kTile) {
      return visit_rows<T>(
          interpreter, p.source, p.length, first, last, 0, p.length,
          [&](long row, long, const T* values, long n) { out[row] = fold<Op>(values, n); });
    }
    for (long task = first; task < last; task++) {
      const long row = task / pieces, from = task % pieces * p.piece,
                 to = std::min(from + p.piece, p.length);
      Total total{};
      for (long at = from; at < to; at += kStretch) {
        Total part = fold_tiles<Op, T>(interpreter, p.source, row * p.length + at,
                                       std::min(kStretch, to - at));
        total = at == from ? part : Op::apply(total, part);
      }
      out[task] = T(total);
    }
  });
}

// Calls `visit(interpreter, output position, place in the band, step, values, count)` down
// each column of each piece.
template <typename T, typename Visit>
inline void visit_columns(const Command* command, const ReduceParams& p, long extra, Visit visit) {
  long pieces = divide_up(p.length, p.piece), bands = divide_up(p.inner, kBand);
  long task_size = p.piece * std::min(p.inner, kBand);
  parallel_for(p.outer * pieces * bands, kGrain / task_size, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), task_size, extra);
    for (long task = first; task < last; task++) {
      long piece = task / bands, from = task % bands * kBand, step = piece % pieces * p.piece;
      long top = piece / pieces * p.length + step,
           bottom = top + std::min(p.piece, p.length - step);
      visit_rows<T>(
          interpreter, p.source, p.inner, top, bottom, from, std::min(from + kBand, p.inner),
          [&](long row, long column, const T* values, long n) {
            visit(interpreter, piece * p.inner + column, column - from, row - top, values, n);
          });
    }
  });
}

template <typename Op, typename T>
const char* reduce(const Command* command) {
  const auto& p = command->as<ReduceParams>();
  T* out = command->buffer<T>(command->count - 1);
  if (p.inner == 1) {
    reduce_rows<Op>(command, p, out);
    return nullptr;
  }
  visit_columns<T>(command, p, 0,
                   [&](Interpreter&, long at, long, long step, const T* values, long n) {
                     if (step) {
                       combine<Op>(out + at, values, n);
                     } else {
                       memcpy(out + at, values, n * sizeof(T));
                     }
                   });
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

// The whole axis is one piece.
template <typename Op, typename T>
const char* find_extreme(const Command* command) {
  const auto& p = command->as<ReduceParams>();
  uint* out = command->buffer<uint>(command->count - 1);
  if (p.inner > 1) {
    visit_columns<T>(
        command, p, kBand * sizeof(T),
        [&](Interpreter& interpreter, long at, long lane, long step, const T* values, long n) {
          T* best = static_cast<T*>(interpreter.extra()) + lane;
#pragma omp simd
          for (long i = 0; i < n; i++) {
            bool better = (step == 0) | displaces<Op>(values[i], best[i]);
            best[i] = better ? values[i] : best[i];
            out[at + i] = better ? uint(step) : out[at + i];
          }
        });
    return nullptr;
  }
  parallel_for(p.outer, kGrain / p.length, [&](long first, long last) {
    Interpreter interpreter(command, code_of(command), (last - first) * p.length);
    T best{};
    visit_rows<T>(interpreter, p.source, p.length, first, last, 0, p.length,
                  [&](long row, long column, const T* values, long n) {
                    if (column && !any_displaces<Op>(values, n, best)) return;
                    const T extreme = best = fold<Op>(values, n);
                    long i = 0;
                    while (i + 32 < n && !any_reaches(values + i, extreme)) i += 32;
                    while (values[i] == values[i] && !(values[i] == extreme)) i++;
                    out[row] = column + i;
                  });
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_values([](auto type, std::string name) {
    typedef typename decltype(type)::type Given;
    typedef std::conditional_t<std::is_same_v<Given, bool>, uchar, Given> T;
    // Sums and products of narrower integers are computed in 32 bits.
    if constexpr (sizeof(T) >= 4) {
      publish("sum." + name, reduce<Sum, T>);
      publish("prod." + name, reduce<Product, T>);
    }
    publish("max." + name, reduce<Largest, T>);
    publish("min." + name, reduce<Smallest, T>);
    publish("argmax." + name, find_extreme<Largest, T>);
    publish("argmin." + name, find_extreme<Smallest, T>);
  });
}

}  // namespace
}  // namespace nuvec
