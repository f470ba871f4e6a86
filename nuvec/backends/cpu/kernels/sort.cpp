// The positions that sort each row of unsigned keys, with equal keys in their order.
#include "common.h"

namespace nuvec::sort_kernels {
namespace {

constexpr long kShort = 48;  // up to this length, counting each key's rank is quickest

template <typename K>
struct Keyed {
  K key;
  uint position;
};

template <typename K>
void sort_by_rank(uint* out, const K* keys, const uint* carried, int n) {
  for (int i = 0; i < n; i++) {
    uint rank = 0;
#pragma omp simd reduction(+ : rank)
    for (int j = 0; j < n; j++) rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    out[rank] = carried ? carried[i] : i;
  }
}

// One pass per byte, from the lowest. A byte in which all keys agree needs none.
template <typename K>
void sort_by_bytes(uint* out, const K* keys, const uint* carried, long n, int bytes, Keyed<K>* from,
                   Keyed<K>* to) {
  uint counts[sizeof(K)][256] = {};
  for (long i = 0; i < n; i++) {
    from[i] = {keys[i], carried ? carried[i] : uint(i)};
    for (int b = 0; b < bytes; b++) counts[b][keys[i] >> 8 * b & 255]++;
  }
  for (int b = 0; b < bytes; b++) {
    uint* places = counts[b];
    if (places[keys[0] >> 8 * b & 255] == n) continue;
    for (uint digit = 0, total = 0; digit < 256; digit++)
      total += std::exchange(places[digit], total);
    for (long i = 0; i < n; i++) to[places[from[i].key >> 8 * b & 255]++] = from[i];
    std::swap(from, to);
  }
  for (long i = 0; i < n; i++) out[i] = from[i].position;
}

// Buffers: keys, words to carry in place of positions, output, and two pairs per key for rows too
// long for a thread's own work space.
template <typename K>
const char* argsort(const Command* command) {
  const auto& p = command->as<SortParams>();
  const long n = p.length;
  parallel_for(p.rows, 4096 / n, [&](long first, long last) {
    for (long row = first; row < last; row++) {
      const K* keys = command->buffer<K>(0) + row * n;
      const uint* carried = p.carries ? command->buffer<uint>(1) + row * n : nullptr;
      uint* out = command->buffer<uint>(2) + row * n;
      if (n <= kShort) {
        sort_by_rank(out, keys, carried, n);
        continue;
      }
      Keyed<K>* pairs = command->count > 3 ? command->buffer<Keyed<K>>(3) + 2 * row * n
                                           : work_space<Keyed<K>>(2 * n);
      sort_by_bytes(out, keys, carried, n, p.bits / 8, pairs, pairs + n);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("argsort.uint32", argsort<uint>);
  publish("argsort.uint64", argsort<ulong>);
}

}  // namespace
}  // namespace nuvec::sort_kernels
