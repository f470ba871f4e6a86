// Gathers, scatters, ranges and random bits.
#include "interpreter.h"

namespace nuvec::indexing_kernels {
namespace {

constexpr long kGrain = 32768, kUpdatesAhead = 32;

void report(const Command* command) {
  __atomic_store_n(command->buffer<int>(command->count - 1) + command->as<IndexParams>().cell, 1,
                   __ATOMIC_RELAXED);
}

// Buffers: table, indices, output, status. T is any type of the elements' size.
template <typename T, typename Index>
const char* gather(const Command* command) {
  const auto& p = command->as<IndexParams>();
  const Index* indices = command->buffer<Index>(1);
  parallel_for(p.count, kGrain / p.width, [&, p](long first, long last) {
    const T* table = command->buffer<T>(0);
    T* to = command->buffer<T>(2) + first * p.width;
    const bool adjacent = p.width > 4 && p.columns.rank == 1 && p.columns.strides[0] == 1;
    bool valid = true;
    auto source = [&](long i) {
      const Row row = row_of(indices[i], p);
      valid &= row.valid;
      return table +
             (p.rows.rank == 1 ? row.number * p.rows.strides[0] : locate(p.rows, row.number));
    };
    if (p.width == 1) {
      for (long i = first; i < last; i++) *to++ = *source(i);
    } else {
      for (long i = first; i < last; i++, to += p.width) {
        const T* from = source(i);
        if (adjacent) memcpy(to, from, p.width * sizeof(T));
        for (long j = 0; j < p.width && !adjacent; j++) to[j] = from[locate(p.columns, j)];
      }
    }
    if (!valid) report(command);
  });
  return nullptr;
}

// Buffers: indices, output, status.
template <typename Index>
const char* row_offsets(const Command* command) {
  const auto& p = command->as<IndexParams>();
  parallel_for(p.count, kGrain, [&, p](long first, long last) {
    for (long i = first; i < last; i++) {
      const Row row = row_of(command->buffer<Index>(0)[i], p);
      if (!row.valid) report(command);
      command->buffer<long>(1)[i] = locate(p.rows, row.number);
    }
  });
  return nullptr;
}

// One thread's view of a scatter. Its last buffers are the indices, the table and the status.
class Scatter {
 public:
  const IndexParams p;
  const long* const indices;
  char* const table;

  explicit Scatter(const Command* command)
      : p(command->as<IndexParams>()),
        indices(command->buffer<long>(command->count - 3)),
        table(command->buffer(command->count - 2)),
        source_(command->as<CpuScatterParams>().source),
        interpreter_(command, command->params + sizeof(CpuScatterParams), p.count * p.width) {}

  // At most a tile of the updates' elements, from that position on.
  const void* updates(long start, long n) {
    interpreter_.run(start, n, -1);
    return interpreter_.value(source_);
  }
  void prefetch(long update) const {
    interpreter_.prefetch_gathered(update * p.width, std::min<long>(p.width, kTile));
  }

 private:
  const long source_;
  Interpreter interpreter_;
};

// Combines `count` updates, of `n` elements each, with the rows that `indices` name. `table` is at
// the first of those columns. False for a bad index.
typedef bool (*Combine)(const IndexParams& p, char* table, const long* indices, const void* updates,
                        long count, long n);

template <typename Op, typename T>
bool combine(const IndexParams& p, char* table, const long* indices, const void* updates,
             long count, long n) {
  const long limit = p.limit, width = p.width;
  const T* from = static_cast<const T*>(updates);
  bool valid = true;
  for (long i = 0; i < count; i++, from += n) {
    const ulong later = indices[std::min(i + kUpdatesAhead, count - 1)];
    __builtin_prefetch(reinterpret_cast<T*>(table) + std::min<ulong>(later, limit) * width, 1);
    const Row row =
        ulong(indices[i]) < ulong(limit) ? Row{indices[i], true} : row_of(indices[i], p);
    valid &= row.valid;
    T* to = reinterpret_cast<T*>(table) + row.number * width;
    if (row.valid && n == 1) *to = narrow<T>(Op::apply(widen(*to), widen(*from)));
    if (!row.valid || n == 1) continue;
#pragma omp simd
    for (long j = 0; j < n; j++) to[j] = narrow<T>(Op::apply(widen(to[j]), widen(from[j])));
  }
  return valid;
}

// Applies the updates to the rows that `owner`, one of `threads`, has.
bool update_own_rows(Scatter& s, Combine combine, long item, long owner, long threads) {
  constexpr long kBatch = 1024, kAhead = 3;
  bool valid = true;
  for (long first = 0; first < s.p.count; first += kBatch) {
    long own[kBatch], count = 0;
    for (long i = first; i < std::min(first + kBatch, s.p.count); i++) {
      own[count] = i;
      count += uint(row_of(s.indices[i], s.p).number) % uint(threads) == owner;
    }
    for (long k = 0; k < count; k++) {
      const long later = own[std::min(k + kAhead, count - 1)];
      const char* row = s.table + row_of(s.indices[later], s.p).number * s.p.width * item;
      for (long j = 0; j < std::min<long>(s.p.width, kTile) * item; j += 64)
        __builtin_prefetch(row + j, 1);
      s.prefetch(later);
      for (long j = 0; j < s.p.width; j += kTile) {
        const long n = std::min<long>(kTile, s.p.width - j);
        const void* updates = s.updates(own[k] * s.p.width + j, n);
        valid &= combine(s.p, s.table + j * item, s.indices + own[k], updates, 1, n);
      }
    }
  }
  return valid;
}

bool update_short_rows(Scatter& s, Combine combine) {
  const long together = kTile / s.p.width;
  bool valid = true;
  for (long i = 0; i < s.p.count; i += together) {
    const long count = std::min(together, s.p.count - i);
    const void* updates = s.updates(i * s.p.width, count * s.p.width);
    valid &= combine(s.p, s.table, s.indices + i, updates, count, s.p.width);
  }
  return valid;
}

// Threads share out the rows of the table, and each applies its updates in order, so the result
// does not depend on their number.
__attribute__((noinline, noclone)) void share_rows(const Command* command, Combine combine,
                                                   long item) {
  const auto& p = command->as<IndexParams>();
  const long threads = p.width >= 32 && p.count * p.width > kGrain ? thread_count() : 1;
  parallel_for(threads, 1, [&](long first, long last) {
    Scatter s(command);
    for (long owner = first; owner < last; owner++) {
      if (!(p.width < 32 ? update_short_rows(s, combine)
                         : update_own_rows(s, combine, item, owner, threads)))
        report(command);
    }
  });
}

template <typename Op, typename T>
const char* scatter(const Command* command) {
  share_rows(command, combine<Op, T>, sizeof(T));
  return nullptr;
}

// For 16-bit floats: a row's updates are combined in their order as floats, and rounded once.
template <typename Op, typename T>
const char* scatter_rounding_once(const Command* command) {
  const auto& p = command->as<IndexParams>();
  std::vector<std::pair<long, long>> order;  // rows and updates
  order.reserve(p.count);
  for (long i = 0; i < p.count; i++) {
    const Row row = row_of(command->buffer<long>(command->count - 3)[i], p);
    row.valid ? order.push_back({row.number, i}) : report(command);
  }
  std::sort(order.begin(), order.end());
  const long count = order.size();
  parallel_for(count, kGrain / p.width, [&](long first, long last) {
    Scatter s(command);
    float sums[kTile];
    for (long i = first; i < last; i++) {
      const long row = order[i].first;
      for (long j = 0; j < p.width && !(i && order[i - 1].first == row); j += kTile) {
        const long n = std::min<long>(kTile, p.width - j);
        T* target = reinterpret_cast<T*>(s.table) + row * p.width + j;
        convert_floats(sums, target, n);
        for (long k = i; k < count && order[k].first == row; k++) {
          s.prefetch(order[std::min(k + 2, count - 1)].second);
          const auto* terms =
              static_cast<const float*>(s.updates(order[k].second * p.width + j, n));
#pragma omp simd
          for (long c = 0; c < n; c++) sums[c] = Op::apply(sums[c], terms[c]);
        }
        convert_floats(target, sums, n);
      }
    }
  });
  return nullptr;
}

template <typename T>
const char* range(const Command* command) {
  const auto p = command->as<RangeParams<T>>();
  T* out = command->buffer<T>(0);
  parallel_for(p.count, 4 * kGrain, [&](long first, long last) {
#pragma omp simd
    for (long i = first; i < last; i++) out[i] = range_element(p, i);
  });
  return nullptr;
}

void make_normal(uint* words, long n) {
  for (long i = 0; i < n; i += kLanes) {
    float* place = reinterpret_cast<float*>(words + i);
    store(place,
          standard_normal<Floats>(__builtin_convertvector(bits_of(load(place, n - i)), FloatLanes)),
          n - i);
  }
}

// Buffers: keys, output. A task is some pairs of words of one key.
template <bool kNormal>
const char* random_bits(const Command* command) {
  const auto& p = command->as<RandomParams>();
  const long pairs = p.count / 2, half = p.count - pairs, piece = kGrain / 4,
             pieces = divide_up(half, piece);
  parallel_for(p.keys * pieces, piece / half, [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const uint* words = command->buffer<uint>(0) + task / pieces * p.keys_step;
      const Words key = {words[0], words[p.key_step]};
      uint* out = command->buffer<uint>(1) + task / pieces * p.count;
      const long from = task % pieces * piece, to = std::min(from + piece, pairs), gap = half;
#pragma GCC ivdep
      for (long i = from; i < to; i++) {
        Words drawn = threefry(key, Words{uint(i), uint(i + gap)});
        out[i] = drawn.first;
        out[i + gap] = drawn.second;
      }
      const bool odd = half > pairs && from + piece >= half;
      if (odd) out[pairs] = threefry(key, Words{uint(pairs), 0}).first;
      if (kNormal) {
        make_normal(out + from, to - from + odd);
        make_normal(out + from + gap, to - from);
      }
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("random.uint32", random_bits<false>);
  publish("random.float32", random_bits<true>);
  for_indices([](auto type, const char* name) {
    typedef typename decltype(type)::type Index;
    publish({"row_offsets.", name}, row_offsets<Index>);
    publish({"gather.1.", name}, gather<uchar, Index>);
    publish({"gather.2.", name}, gather<ushort, Index>);
    publish({"gather.4.", name}, gather<uint, Index>);
    publish({"gather.8.", name}, gather<ulong, Index>);
    publish({"gather.16.", name}, gather<WideComplex, Index>);
  });
  auto scatters = [](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"scatter.set.", name}, scatter<Latest, Unsigned<T>>);
    publish({"scatter.maximum.", name}, scatter<Largest, T>);
    publish({"scatter.minimum.", name}, scatter<Smallest, T>);
  };
  for_values(scatters);
  for_halves(scatters);
  for_values([](auto type, const char* name) {
    typedef Unsigned<typename decltype(type)::type> T;
    publish({"scatter.add.", name}, scatter<Sum, T>);
    publish({"scatter.multiply.", name}, scatter<Product, T>);
  });
  for_halves([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"scatter.add.", name}, scatter_rounding_once<Sum, T>);
    publish({"scatter.multiply.", name}, scatter_rounding_once<Product, T>);
  });
  publish("range.int32", range<int>);
  publish("range.int64", range<long>);
  publish("range.float32", range<float>);
  publish("range.float64", range<double>);
}

}  // namespace
}  // namespace nuvec::indexing_kernels
