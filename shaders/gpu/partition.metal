// The positions that partition each row of floats or unsigned keys, as `PartitionParams` describes
// it.

enum { kDigitValues = 256, kRun = 8 };

// The pivot as far as it is known, and for some position of the row how many keys before it are
// known to be less, and how many agree with it.
template <typename K>
struct Selection {
  K pivot;
  uint rank;  // of the pivot, among the keys that agree with it
  uint less, equal;
};

// `s` is final, and counts the keys before this one.
template <typename K>
inline void place_key(device uint* out, K key, uint position, Selection<K> s,
                      constant PartitionParams& p) {
  const uint kth = uint(p.kth), before = s.less + lesser(s.equal, s.rank);
  const bool tie = key == s.pivot;
  const uint place = key < s.pivot || (tie && s.equal < s.rank) ? before
                     : tie && s.equal == s.rank                 ? kth
                                                : kth + position - before + uint(s.equal <= s.rank);
  if (place >= uint(p.first)) out[place - uint(p.first)] = position;
}

// A SIMD group holds a short row in its registers, and finds the pivot bit by bit.
template <typename T, typename K, int kHeld>
inline void partition_short(device const T* keys, device uint* out, constant PartitionParams& p,
                            Position at) {
  const long row = thread_number<long>(at) / kSimd;
  if (row >= p.rows) return;
  const uint lane = at.member % kSimd, length = uint(p.length), earlier = (1u << lane) - 1;
  K held[kHeld];
  NUVEC_UNROLL for (uint j = 0; j < kHeld; j++)
    held[j] =
        j * kSimd + lane < length ? key_of(read(keys + row * length + j * kSimd + lane)) : ~K(0);
  Selection<K> s = {K(0), uint(p.kth), 0, 0};
  NUVEC_ROLLED for (int bit = int(p.bits) - 1; bit >= 0; bit--) {
    const K tried = s.pivot | K(1) << bit;
    uint below = 0;
    NUVEC_UNROLL for (uint j = 0; j < kHeld; j++)
      below += bit_count(ballot(held[j] < tried));
    if (below <= uint(p.kth)) s.pivot = tried, s.rank = uint(p.kth) - below;
  }
  NUVEC_UNROLL for (uint j = 0; j < kHeld; j++) {
    const uint less = ballot(held[j] < s.pivot), equal = ballot(held[j] == s.pivot);
    const Selection<K> mine = {s.pivot, s.rank, s.less + bit_count(less & earlier),
                               s.equal + bit_count(equal & earlier)};
    if (j * kSimd + lane < length)
      place_key(out + row * (p.length - p.first), held[j], j * kSimd + lane, mine, p);
    s.less += bit_count(less), s.equal += bit_count(equal);
  }
}

// Longer rows take a radix selection: a launch per byte of the keys, from the highest, and one that
// places them. A threadgroup takes one of a row's tiles in each.
struct SelectionParams {
  PartitionParams partition;
  long tiles, tile;  // how many a row has, and their length
  long known;        // the bits from the top that earlier launches have counted
};

// The sum of `x` over the members before this one, and over all in `total`.
inline ulong sum_before(ulong x, thread ulong& total, threadgroup ulong* sums, Position at) {
  const ulong through = through_lane<Sum>(x, at.member % kSimd);
  barrier();
  if (at.member % kSimd == kSimd - 1) sums[at.member / kSimd] = through;
  barrier();
  ulong before = through - x;
  total = 0;
  NUVEC_UNROLL for (uint i = 0; i < kThreads / kSimd; i++) {
    before += i < at.member / kSimd ? sums[i] : 0;
    total += sums[i];
  }
  return before;
}

// A tile's record has the count of each digit among the keys that agree with the pivot so far, and
// then the words of the `Selection` at its start. This finds one more digit from a row's records.
enum { kRecord = kDigitValues + 4 };

template <typename K>
inline Selection<K> next_selection(device const uint* records, uint tile,
                                   constant SelectionParams& p, threadgroup ulong* sums,
                                   Position at) {
  if (!p.known) return Selection<K>{K(0), uint(p.partition.kth), 0, 0};
  device const uint* own = records + tile * kRecord + kDigitValues;
  ulong counts = 0, total = 0;  // in the row, and in the upper half before this tile
  NUVEC_BY_FOURS for (uint i = 0; i < uint(p.tiles); i++) {
    const ulong count = records[i * kRecord + at.member];
    counts += i < tile ? count << 32 | count : count;
  }
  const ulong lower = sum_before(counts, total, sums, at);
  const uint rank = own[2] - uint(lower);
  threadgroup uint* chosen = reinterpret_cast<threadgroup uint*>(sums + kThreads / kSimd);
  if (uint(lower) <= own[2] && rank < uint(counts)) {
    chosen[0] = at.member, chosen[1] = rank;
    chosen[2] = own[3] + uint(lower >> 32), chosen[3] = uint(counts >> 32);
  }
  barrier();
  return Selection<K>{K((ulong(own[1]) << 32 | own[0]) << 8 | chosen[0]), chosen[1], chosen[2],
                      chosen[3]};
}

// `out` takes new records while bits are left, and then the positions.
template <typename T, typename K>
inline void partition_long(device const T* keys, device const uint* records, device uint* out,
                           constant SelectionParams& p, threadgroup ulong* sums, Position at) {
  const long row = at.group / uint(p.tiles), tile = at.group % uint(p.tiles), first = tile * p.tile;
  const long last = lesser(first + p.tile, long(p.partition.length));
  Selection<K> s = next_selection<K>(records + row * p.tiles * kRecord, uint(tile), p, sums, at);
  keys += row * p.partition.length;
  if (p.known < p.partition.bits) {
    threadgroup uint* found = reinterpret_cast<threadgroup uint*>(sums + kThreads / kSimd + 2);
    const int shift = int(p.partition.bits - p.known) - 8;
    found[at.member] = 0;
    barrier();
    for (long start = first + at.member; start < last; start += kRun * kThreads) {
      const int valid = int(lesser(long(kRun), divide_up(last - start, long(kThreads))));
      const Chunk<T, kRun> run = load<kRun, false>(keys + start, int(kThreads), valid);
      NUVEC_UNROLL for (int j = 0; j < kRun; j++) {
        const K key = key_of(run.at[j]);
        if (j < valid && key >> shift >> 8 == s.pivot)
          count_up(found + uint(key >> shift) % kDigitValues, 1);
      }
    }
    barrier();
    out += long(at.group) * kRecord;
    out[at.member] = found[at.member];
    if (at.member) return;
    out += kDigitValues;
    out[0] = uint(s.pivot), out[1] = uint(ulong(s.pivot) >> 32), out[2] = s.rank, out[3] = s.less;
    return;
  }
  out += row * (p.partition.length - p.partition.first);
  // A SIMD group takes kRun × kSimd neighbouring keys at a time.
  const uint lane = at.member % kSimd, earlier = (1u << lane) - 1;
  for (long start = first; start < last; start += kRun * kThreads) {
    const long from = start + (at.member - lane) * kRun + lane;
    K run[kRun];
    uint less[kRun], equal[kRun];
    ulong counts = 0, total = 0;
    NUVEC_UNROLL for (int j = 0; j < kRun; j++)
      run[j] = from + j * kSimd < last ? key_of(read(keys + from + j * kSimd)) : ~K(0);
    NUVEC_UNROLL for (int j = 0; j < kRun; j++) {
      less[j] = ballot(run[j] < s.pivot), equal[j] = ballot(run[j] == s.pivot);
      counts += ulong(bit_count(equal[j])) << 32 | bit_count(less[j]);
    }
    ulong before = sum_before(lane == kSimd - 1 ? counts : 0, total, sums, at);
    NUVEC_UNROLL for (int j = 0; j < kRun; j++) {
      const Selection<K> mine = {s.pivot, s.rank,
                                 s.less + uint(before) + bit_count(less[j] & earlier),
                                 s.equal + uint(before >> 32) + bit_count(equal[j] & earlier)};
      if (from + j * kSimd < last)
        place_key(out, run[j], uint(from + j * kSimd), mine, p.partition);
      before += ulong(bit_count(equal[j])) << 32 | bit_count(less[j]);
    }
    s.less += uint(total), s.equal += uint(total >> 32);
  }
}
