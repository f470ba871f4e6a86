// Gathers, scatters, ranges and random bits.
#include "common.h"

namespace nuvec::indexing_kernels {
namespace {

constexpr long kGrain = 32768, kUpdatesAhead = 32;

void report(const Command* command) {
  __atomic_store_n(command->buffer<int>(3) + command->as<IndexParams>().cell, 1, __ATOMIC_RELAXED);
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

template <typename Op, typename T>
inline void update(T& target, T value) {
  target = narrow<T>(Op::apply(widen(target), widen(value)));
}

// Applies the updates to the rows that `owner`, one of `threads`, has. False for a bad index.
template <typename Op, typename T>
bool update_rows(const Command* command, long owner, long threads) {
  const IndexParams p = command->as<IndexParams>();
  const long* indices = command->buffer<long>(1);
  const T* updates = command->buffer<T>(0);
  T* table = command->buffer<T>(2);
  bool valid = true;
  if (p.width == 1 && p.rows.rank == 1) {
    for (long i = 0; i < p.count; i++) {
      const Row row = row_of(indices[i], p);
      const ulong later = indices[std::min(i + kUpdatesAhead, p.count - 1)];
      __builtin_prefetch(table + std::min<ulong>(later, p.limit), 1);
      if (row.valid) update<Op>(table[row.number], updates[i * p.rows.strides[0]]);
      valid &= row.valid;
    }
    return valid;
  }
  const bool adjacent = p.columns.rank == 1 && p.columns.strides[0] == 1;
  for (long i = 0; i < p.count; i++) {
    const Row row = row_of(indices[i], p);
    valid &= row.valid;
    if (!row.valid || (threads > 1 && row.number % threads != owner)) continue;
    const T* from = updates + locate(p.rows, i);
    T* to = table + row.number * p.width;
    if (adjacent) {
#pragma omp simd
      for (long j = 0; j < p.width; j++) update<Op>(to[j], from[j]);
    } else {
#pragma GCC unroll 1
      for (long j = 0; j < p.width; j++) update<Op>(to[j], from[locate(p.columns, j)]);
    }
  }
  return valid;
}

// Buffers: updates, indices, table, status. Threads share out the rows of the table, and each
// applies its updates in order, so the result does not depend on their number.
__attribute__((noinline, noclone)) void share_rows(const Command* command,
                                                   bool (*apply)(const Command*, long, long)) {
  const auto& p = command->as<IndexParams>();
  const long threads = p.width >= 32 && p.count * p.width > kGrain ? thread_count() : 1;
  parallel_for(threads, 1, [&](long owner, long) {
    if (!apply(command, owner, threads)) report(command);
  });
}

template <typename Op, typename T>
const char* scatter(const Command* command) {
  share_rows(command, update_rows<Op, T>);
  return nullptr;
}

// For 16-bit floats: a row's updates are combined in their order as floats, and rounded once.
template <typename Op, typename T>
const char* scatter_rounding_once(const Command* command) {
  constexpr long kPiece = 1024;
  const auto& p = command->as<IndexParams>();
  std::vector<std::pair<long, long>> order;  // rows and updates
  order.reserve(p.count);
  for (long i = 0; i < p.count; i++) {
    const Row row = row_of(command->buffer<long>(1)[i], p);
    row.valid ? order.push_back({row.number, i}) : report(command);
  }
  std::sort(order.begin(), order.end());
  const long count = order.size();
  const bool adjacent = p.columns.rank == 1 && p.columns.strides[0] == 1;
  parallel_for(count, kGrain / p.width, [&](long first, long last) {
    float sums[kPiece], terms[kPiece];
    for (long i = first; i < last; i++) {
      const long row = order[i].first;
      for (long j = 0; j < p.width && !(i && order[i - 1].first == row); j += kPiece) {
        const long n = std::min(kPiece, p.width - j);
        T* target = command->buffer<T>(2) + row * p.width + j;
        convert_floats(sums, target, n);
        for (long k = i; k < count && order[k].first == row; k++) {
          const T* from = command->buffer<T>(0) + locate(p.rows, order[k].second);
          if (adjacent) convert_floats(terms, from + j, n);
          for (long c = 0; c < n && !adjacent; c++)
            terms[c] = widen(from[locate(p.columns, j + c)]);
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
