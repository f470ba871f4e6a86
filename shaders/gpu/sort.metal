// The positions that sort each row of unsigned keys, with equal keys in their order; or words that
// are carried along with the keys.

enum { kSortTile = 2048, kPerThread = kSortTile / kThreads, kDigits = 256 };

struct RadixParams {
  SortParams sort;
  long shift, tiles;  // this pass's lowest bit, and the tiles of one row
};

template <typename K>
struct alignas(8) Keyed {
  K key;
  uint position;
};

inline bool precedes(Keyed<uint> a, Keyed<uint> b) {
  return (ulong(a.key) << 32 | a.position) < (ulong(b.key) << 32 | b.position);
}
inline bool precedes(Keyed<ulong> a, Keyed<ulong> b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// Keeps the 8 elements of neighbouring threads in different banks.
inline uint spread_out(uint i) { return i ^ (i >> 3 & 15); }

// Rows that fit in a tile, by a bitonic network. `tiles` is their length as a power of two, and a
// threadgroup takes as many as its tile holds. A thread does up to three steps in its registers.
template <typename K>
inline void sort_short(device const K* keys, device const uint* carried, device uint* out,
                       constant RadixParams& p, threadgroup Keyed<K>* tile, Position at) {
  const uint padded = uint(p.tiles), length = uint(p.sort.length), levels = lowest_bit(padded);
  const long first = long(at.group) * (kSortTile >> levels);
  for (uint i = at.member; i < kSortTile; i += kThreads) {
    const uint j = i & (padded - 1);
    const long row = first + (i >> levels);
    write(tile + spread_out(i),
          Keyed<K>{j < length && row < p.sort.rows ? keys[row * length + j] : ~K(0), j});
  }
  NUVEC_ROLLED for (int level = 1; level <= int(levels); level++) {
    NUVEC_ROLLED for (int top = level; top > 0; top -= 3) {
      const uint low = top > 3 ? top - 3 : 0, falling = 1u << level & (padded - 1);
      const uint base = (at.member >> low << (low + 3)) | (at.member & ((1u << low) - 1));
      Keyed<K> mine[kPerThread];
      barrier();
      NUVEC_UNROLL for (uint j = 0; j < kPerThread; j++)
        mine[j] = read(tile + spread_out(base | j << low));
      NUVEC_UNROLL for (uint gap = kPerThread / 2; gap; gap /= 2) {
        if (gap << low >> top) continue;
        NUVEC_UNROLL for (uint j = 0; j < kPerThread; j++) {
          if (j & gap) continue;
          const Keyed<K> a = mine[j], b = mine[j + gap];
          const bool swaps = precedes(b, a) != (((base | j << low) & falling) != 0);
          mine[j] = swaps ? b : a;
          mine[j + gap] = swaps ? a : b;
        }
      }
      NUVEC_UNROLL for (uint j = 0; j < kPerThread; j++)
        write(tile + spread_out(base | j << low), mine[j]);
    }
  }
  barrier();
  for (uint i = at.member; i < kSortTile; i += kThreads) {
    const uint j = i & (padded - 1), position = read(tile + spread_out(i)).position;
    const long row = first + (i >> levels);
    if (j < length && row < p.sort.rows)
      out[row * length + j] = p.sort.carries ? carried[row * length + position] : position;
  }
}

// Longer rows take a pass per byte of the keys: `sort_count`, a running sum, and `sort_move`.
struct SortTile {
  long row_start, first, counts;
  uint size;

  SortTile(constant RadixParams& p, Position at) {
    const long row = at.group / uint(p.tiles), tile = at.group % uint(p.tiles);
    row_start = row * p.sort.length;
    first = tile * kSortTile;
    counts = (row * kDigits + at.member) * p.tiles + tile;
    size = uint(lesser(long(kSortTile), p.sort.length - first));
  }
};

// `counts` is [rows, digits, tiles].
template <typename K>
inline void sort_count(device const K* keys, device uint* counts, constant RadixParams& p,
                       threadgroup uint* found, Position at) {
  const SortTile tile(p, at);
  found[at.member] = 0;
  barrier();
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    const uint i = trip * kThreads + at.member;
    if (i < tile.size)
      count_up(found + uint(keys[tile.row_start + tile.first + i] >> p.shift) % kDigits, 1);
  }
  barrier();
  counts[tile.counts] = found[at.member];
}

// The lanes whose digit equals this lane's.
inline uint lanes_with(uint digit) {
  uint equal = ~0u;
  NUVEC_UNROLL for (uint bit = 1; bit < kDigits; bit *= 2) {
    const uint set = ballot((digit & bit) != 0);
    equal &= digit & bit ? set : ~set;
  }
  return equal;
}

enum { kSimdGroups = kThreads / kSimd, kSortCounters = (kSimdGroups + 1) * kDigits + kSimdGroups };

// Sorts a tile by one digit in threadgroup memory, so that each digit's keys leave as one run.
// `ends` holds the running sums of the counts. The first pass makes up the positions, unless words
// are carried in their place.
template <typename K>
inline void sort_move(device const K* keys, device const uint* positions, device const uint* ends,
                      device K* sorted_keys, device uint* sorted_positions, constant RadixParams& p,
                      threadgroup K* staged, Position at) {
  threadgroup uint* words = reinterpret_cast<threadgroup uint*>(staged);
  threadgroup uint* starts = reinterpret_cast<threadgroup uint*>(staged + kSortTile);
  threadgroup uint* shifts = starts + kSimdGroups * kDigits;
  threadgroup uint* sums = shifts + kDigits;
  const SortTile tile(p, at);
  const uint lane = at.member % kSimd, warp = at.member / kSimd;
  const uint mine = warp * kSimd * kPerThread + lane;
  K key[kPerThread];
  uint position[kPerThread], place[kPerThread];
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    const uint i = mine + trip * kSimd;
    const long from = tile.row_start + tile.first + i;
    key[trip] = i < tile.size ? keys[from] : ~K(0);
    position[trip] =
        i < tile.size && (p.shift || p.sort.carries) ? positions[from] : uint(tile.first) + i;
    starts[trip * kDigits + at.member] = 0;
  }
  barrier();
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    const uint digit = uint(key[trip] >> p.shift) % kDigits, equal = lanes_with(digit);
    uint before = 0;
    if (lane == lowest_bit(equal))
      before = count_up(starts + warp * kDigits + digit, bit_count(equal));
    place[trip] = shuffle(before, lowest_bit(equal)) + bit_count(equal & ((1u << lane) - 1));
  }
  barrier();

  // Thread d turns the SIMD groups' counts of digit d into their places in the tile.
  uint count = 0;
  NUVEC_UNROLL for (uint i = 0; i < kSimdGroups; i++)
    count += starts[i * kDigits + at.member];
  uint start = through_lane<Sum>(count, lane);
  if (lane == kSimd - 1) sums[warp] = start;
  barrier();
  for (uint i = 0; i < warp; i++) start += sums[i];
  // The filling of a last tile sorts behind everything, and is in no count of `ends`.
  shifts[at.member] = ends[tile.counts] - lesser(start, tile.size);
  NUVEC_UNROLL for (uint i = kSimdGroups; i-- > 0;) {
    start -= starts[i * kDigits + at.member];
    starts[i * kDigits + at.member] = start;
  }
  barrier();

  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    place[trip] += starts[warp * kDigits + uint(key[trip] >> p.shift) % kDigits];
    staged[place[trip]] = key[trip];
  }
  barrier();
  uint target[kPerThread];
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    const uint i = trip * kThreads + at.member;
    const K moved = staged[i];
    target[trip] = shifts[uint(moved >> p.shift) % kDigits] + i;
    if (i < tile.size && p.shift + 8 < p.sort.bits)
      sorted_keys[tile.row_start + target[trip]] = moved;
  }
  barrier();
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++)
    words[place[trip]] = position[trip];
  barrier();
  NUVEC_UNROLL for (uint trip = 0; trip < kPerThread; trip++) {
    const uint i = trip * kThreads + at.member;
    if (i < tile.size) sorted_positions[tile.row_start + target[trip]] = words[i];
  }
}
