// The positions that sort each row of unsigned keys, with equal keys in their order.

enum { kSortTile = 2048, kPerThread = kSortTile / kThreads, kDigits = 256 };

struct RadixParams {
  SortParams sort;
  long shift, tiles;  // this pass's lowest bit, and the tiles of one row
};

template <typename K>
struct Keyed {
  K key;
  uint position;
};

// Rows that fit in a tile, by a bitonic network. `tiles` is their length as a power of two, and a
// threadgroup takes as many as its tile holds.
template <typename K>
inline void sort_short(device const K* keys, device uint* out, constant RadixParams& p,
                       threadgroup Keyed<K>* tile, Position at) {
  const uint padded = uint(p.tiles), length = uint(p.sort.length);
  const long first = long(at.group) * (kSortTile / padded);
  const uint used = uint(lesser(long(kSortTile), (p.sort.rows - first) * padded));
  for (uint i = at.member; i < used; i += kThreads) {
    const uint j = i & (padded - 1);
    write(tile + i, Keyed<K>{j < length ? keys[(first + i / padded) * length + j] : ~K(0), j});
  }
  NUVEC_ROLLED for (uint run = 1; run < padded; run *= 2) {
    NUVEC_ROLLED for (uint gap = run; gap; gap /= 2) {
      barrier();
      for (uint pair = at.member; pair < used / 2; pair += kThreads) {
        // The first step of a merge pairs each run with its neighbour reversed.
        const uint low = 2 * pair - (pair & (gap - 1)),
                   high = low ^ (gap == run ? 2 * gap - 1 : gap);
        const Keyed<K> a = read(tile + low), b = read(tile + high);
        if (b.key < a.key || (b.key == a.key && b.position < a.position)) {
          write(tile + low, b);
          write(tile + high, a);
        }
      }
    }
  }
  barrier();
  for (uint i = at.member; i < used; i += kThreads) {
    const uint j = i & (padded - 1);
    if (j < length) out[(first + i / padded) * length + j] = read(tile + i).position;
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
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    const uint i = turn * kThreads + at.member;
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
// `ends` holds the running sums of the counts. The first pass makes up the positions.
template <typename K>
inline void sort_move(device const K* keys, device const uint* positions, device const uint* ends,
                      device K* sorted_keys, device uint* sorted_positions, constant RadixParams& p,
                      threadgroup K* staged, Position at) {
  threadgroup uint* words = reinterpret_cast<threadgroup uint*>(staged);
  threadgroup uint* starts = reinterpret_cast<threadgroup uint*>(staged + kSortTile);
  threadgroup uint* shifts = starts + kSimdGroups * kDigits;
  threadgroup uint* sums = shifts + kDigits;
  const SortTile tile(p, at);
  const uint lane = at.member % kSimd, team = at.member / kSimd;
  const uint mine = team * kSimd * kPerThread + lane;
  K key[kPerThread];
  uint position[kPerThread], place[kPerThread];
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    const uint i = mine + turn * kSimd;
    const long from = tile.row_start + tile.first + i;
    key[turn] = i < tile.size ? keys[from] : ~K(0);
    position[turn] = i < tile.size && p.shift ? positions[from] : uint(tile.first) + i;
    starts[turn * kDigits + at.member] = 0;
  }
  barrier();
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    const uint digit = uint(key[turn] >> p.shift) % kDigits, equal = lanes_with(digit);
    uint before = 0;
    if (lane == lowest_bit(equal))
      before = count_up(starts + team * kDigits + digit, bit_count(equal));
    place[turn] = shuffle(before, lowest_bit(equal)) + bit_count(equal & ((1u << lane) - 1));
  }
  barrier();

  // Thread d turns the SIMD groups' counts of digit d into their places in the tile.
  uint count = 0;
  NUVEC_UNROLL for (uint i = 0; i < kSimdGroups; i++)
    count += starts[i * kDigits + at.member];
  uint start = through_lane<Sum>(count, lane);
  if (lane == kSimd - 1) sums[team] = start;
  barrier();
  for (uint i = 0; i < team; i++) start += sums[i];
  // The filling of a last tile sorts behind everything, and is in no count of `ends`.
  shifts[at.member] = ends[tile.counts] - lesser(start, tile.size);
  NUVEC_UNROLL for (uint i = kSimdGroups; i-- > 0;) {
    start -= starts[i * kDigits + at.member];
    starts[i * kDigits + at.member] = start;
  }
  barrier();

  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    place[turn] += starts[team * kDigits + uint(key[turn] >> p.shift) % kDigits];
    staged[place[turn]] = key[turn];
  }
  barrier();
  uint target[kPerThread];
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    const uint i = turn * kThreads + at.member;
    const K moved = staged[i];
    target[turn] = shifts[uint(moved >> p.shift) % kDigits] + i;
    if (i < tile.size && p.shift + 8 < p.sort.bits)
      sorted_keys[tile.row_start + target[turn]] = moved;
  }
  barrier();
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++)
    words[place[turn]] = position[turn];
  barrier();
  NUVEC_UNROLL for (uint turn = 0; turn < kPerThread; turn++) {
    const uint i = turn * kThreads + at.member;
    if (i < tile.size) sorted_positions[tile.row_start + target[turn]] = words[i];
  }
}
