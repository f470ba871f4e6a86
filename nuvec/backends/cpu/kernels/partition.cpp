// The positions that partition each row of unsigned keys, as `PartitionParams` describes it.
#include "common.h"

namespace nuvec::partition_kernels {
namespace {

#include "partition_params.metal"

constexpr long kBlock = 64;  // of keys that are passed over together
constexpr long kMostKept = 1 << 16;

// Each of these reads the keys with the bits of `flip` inverted, which can reverse their order.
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
// below a limit, which falls whenever they fill their room.
template <typename K>
K of_low_rank(const K* keys, long n, long rank, K flip) {
  const long room = 2 * rank + 2 * kBlock;
  K *const kept = work_space<K>(room + kBlock), limit = ~K(0);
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
void partition(uint* out, const K* keys, const PartitionParams& p) {
  const long n = p.length, kth = p.kth, near = std::min(kth, n - 1 - kth);
  const K pivot = near > kMostKept || n < 16 * (near + kBlock)
                      ? of_rank(keys, n, kth)
                      : of_low_rank(keys, n, near, near == kth ? K(0) : ~K(0));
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
      const long place = after + (before - after) * early;
      if (place >= p.first) out[place - p.first] = i;
      before += early, after += !early;
    }
  }
}

// Buffers: keys, output.
template <typename K>
const char* argpartition(const Command* c) {
  const auto p = c->as<PartitionParams>();
  parallel_for(p.rows, 16384 / p.length, [&](long first, long last) {
    for (long row = first; row < last; row++)
      partition(c->buffer<uint>(1) + row * (p.length - p.first), c->buffer<K>(0) + row * p.length,
                p);
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("argpartition.uint32", argpartition<uint>);
  publish("argpartition.uint64", argpartition<ulong>);
}

}  // namespace
}  // namespace nuvec::partition_kernels
