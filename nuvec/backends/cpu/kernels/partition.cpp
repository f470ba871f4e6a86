// The positions that partition each row of floats or unsigned keys, as `PartitionParams` describes
// it.
#include "common.h"

namespace nuvec::partition_kernels {
namespace {

#include "partition_keys.metal"

constexpr long kBlock = 64;  // of keys that are passed over together
constexpr long kMostKept = 1 << 16;

// With all bits of `flip` set, the order of the keys is reversed.
template <typename K>
long count_below(const K* keys, long n, K limit, K flip = 0) {
  K count = 0;
#pragma omp simd reduction(+ : count)
  for (long i = 0; i < n; i++) count += (keys[i] ^ flip) < limit;
  return count;
}

// The key of that rank, by bisection, whose passes have no branches.
template <typename K>
K of_rank(const K* keys, long n, long rank) {
  K low = ~K(0), high = 0;
  for (long i = 0; i < n; i++) low = std::min(low, keys[i]), high = std::max(high, keys[i]);
  while (low < high) {
    const K middle = low + (high - low) / 2 + 1;
    const long below = count_below(keys, n, middle);
    if (below == rank) {
      // It is the least key from `middle` on. Those before that wrap around.
      K gap = ~K(0);
      for (long i = 0; i < n; i++) gap = std::min(gap, K(keys[i] - middle));
      return middle + gap;
    }
    (below < rank ? low : high) = below < rank ? middle : middle - 1;
  }
  return low;
}

// The same in one pass, for a rank near the end that `flip` brings to the front. It keeps only keys
// below a limit, which falls whenever they fill their room. One more block follows that.
template <typename K>
K of_low_rank(const K* keys, long n, long rank, K flip, K* kept) {
  const long room = 2 * rank + 2 * kBlock;
  K limit = ~K(0);
  long count = 0;
  for (long first = 0; first < n; first += kBlock) {
    const long last = std::min(n, first + kBlock);
    if (last - first == kBlock && !count_below(keys + first, kBlock, limit, flip)) continue;
    for (long i = first; i < last; i++) kept[count] = keys[i] ^ flip, count += kept[count] < limit;
    if (count < room) continue;
    limit = of_rank(kept, count, rank);
    count = std::remove_if(kept, kept + count, [=](K key) { return key >= limit; }) - kept;
  }
  return (count > rank ? of_rank(kept, count, rank) : limit) ^ flip;
}

template <typename K>
void place(uint* out, const K* keys, K pivot, const PartitionParams p) {
  const long n = p.length, kth = p.kth;
  long ties = kth - count_below(keys, n, pivot);  // that are still to go before the pivot
  long before = 0, after = kth + 1;
  for (long first = 0; first < n; first += kBlock) {
    const long last = std::min(n, first + kBlock);
    if (last - first == kBlock && count_below(keys + first, kBlock, pivot) == kBlock) {
      for (long i = 0; i < kBlock && !p.first; i++) out[before + i] = first + i;
      before += kBlock;
      continue;
    }
    for (long i = first; i < last; i++) {
      bool early = keys[i] < pivot;
      if (keys[i] == pivot && ties >= 0 && !(early = ties--)) {
        out[kth - p.first] = i;
        continue;
      }
      const long to = after + (before - after) * early;
      if (to >= p.first) out[to - p.first] = i;
      before += early, after += !early;
    }
  }
}

// Buffers: elements, output, and room for the keys of floats in rows too long for a thread's own
// work space.
template <typename T>
const char* argpartition(const Command* c) {
  typedef decltype(key_of(T())) K;
  const auto p = c->as<PartitionParams>();
  const long n = p.length, near = std::min(p.kth, n - 1 - p.kth);
  const bool few = near <= kMostKept && n >= 16 * (near + kBlock), given = std::is_same_v<T, K>;
  const long room = few ? 2 * near + 3 * kBlock : 0;
  parallel_for(p.rows, 16384 / n, [&](long first, long last) {
    K* const kept = work_space<K>(room + (given || c->count > 2 ? 0 : n));
    for (long row = first; row < last; row++) {
      const T* x = c->buffer<T>(0) + row * n;
      K* keys = given          ? c->buffer<K>(0) + row * n
                : c->count > 2 ? c->buffer<K>(2) + row * n
                               : kept + room;
      for (long i = 0, end = given ? 0 : n; i < end; i++) keys[i] = key_of(x[i]);
      const K pivot = few ? of_low_rank(keys, n, near, near == p.kth ? K(0) : ~K(0), kept)
                          : of_rank(keys, n, p.kth);
      place(c->buffer<uint>(1) + row * (n - p.first), keys, pivot, p);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("argpartition.uint32", argpartition<uint>);
  publish("argpartition.uint64", argpartition<ulong>);
  for_floats([](auto type, const char* name) {
    publish({"argpartition.", name}, argpartition<typename decltype(type)::type>);
  });
}

}  // namespace
}  // namespace nuvec::partition_kernels
