// Scatters whose updates are the result of a generated program, [count, width].

struct ScatterParams {
  IndexParams index;
  long across;            // the threads for one row, some of which may have no columns
  long segment;           // the updates in which a thread looks for the first of a row
  long sorted, has_keys;  // whether there is an `order`, and with it the sorted `keys`
  long levels;            // how many levels of `totals` are there to be read
  long prepares;          // whether this launch writes the next level, and not the table
};

enum { kLevelBits = 5 };

// One thread's chunk of columns of the updates, in the order in which they are applied.
template <typename Op, typename V, typename K, typename Program>
struct Updates {
  typedef typename Program::Index I;
  enum { kChunk = Program::kChunk, kAhead = Program::kAhead };
  Program program;
  device const long* indices;
  device const uint* order;
  device const K* keys;
  device const V* totals;
  constant ScatterParams* p;
  typename Program::Here origin;  // its column of update 0
  typename Program::Inputs steady;
  int valid;

  I number(I i) const { return p->sorted ? I(order[i]) : i; }
  K key(I i) const { return p->has_keys ? keys[i] : K(key_of(indices[number(i)], p->index)); }

  // The length of the longest block of `totals` that starts at i and is all of `row`, or 0.
  I block_at(I i, I end, K row, thread I& block) const {
    I length = 0;
    NUVEC_ROLLED for (I level = 0, below = 0; level < I(p->levels); level++) {
      const int shift = kLevelBits * int(level + 1);
      const I span = I(1) << shift;
      if (i & (span - 1) || end - i < span || key(i + span - 1) != row) break;
      length = span, block = below + (i >> shift);
      below += I(p->index.count) >> shift;
    }
    return length;
  }

  // Combines those of `row` from i on into `sums`, which the first replaces if they are `empty`.
  // Returns where it has stopped.
  I combine(thread Chunk<V, kChunk>& sums, bool empty, I i, I end, K row) const {
    const I width = I(p->index.width);
    NUVEC_ROLLED while (i < end) {
      I block = 0;
      if (const I length = block_at(i, end, row, block)) {
        const auto terms = load<kChunk, false>(totals + block * width + origin.position, 1, valid);
        NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
          sums.at[j] = empty ? terms.at[j] : Op::apply(sums.at[j], terms.at[j]);
        i += length, empty = false;
        continue;
      }
      // Several loads are in flight at once, up to where a block could start.
      const I stop = lesser(end, (i | ((1 << kLevelBits) - 1)) + 1);
      bool own[kAhead];
      I numbers[kAhead];
      NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
        own[u] = i + u < stop && key(lesser(i + u, stop - 1)) == row;
        numbers[u] = number(lesser(i + u, stop - 1));
      }
      typename Program::Inputs given[kAhead];
      NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
        const auto here = program.moved(origin, own[u] ? numbers[u] : numbers[0], width);
        given[u] = program.fetch_again(steady, here, valid);
      }
      NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
        if (!own[u] && p->sorted && i + u < stop) return i + u;
        if (!own[u]) continue;
        const auto terms = program.run(given[u], program.moved(origin, numbers[u], width), valid);
        NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
          sums.at[j] = empty ? widen(terms.at[j]) : Op::apply(sums.at[j], widen(terms.at[j]));
        empty = false;
      }
      i = lesser(i + kAhead, stop);
    }
    return i;
  }
};

// `order` sorts the updates by their row; a few are searched instead. The threads at a row's first
// update combine all of them, so there are no atomics and runs repeat exactly. A row with many goes
// in long steps: level n of `totals` has each aligned block of 32^n updates that is of one row.
template <typename Op, bool kAligned, typename Program, typename K, typename V, typename T>
inline void scatter(Program program, device const long* indices, device const uint* order,
                    device const K* keys, device V* totals, device T* table, device int* status,
                    constant ScatterParams& params, Position at) {
  typedef typename Program::Index I;
  enum { kChunk = Program::kChunk };
  constant IndexParams& p = params.index;
  const I count = I(p.count), width = I(p.width), across = I(params.across);
  const I task = thread_number<I>(at) / across, column = thread_number<I>(at) % across * kChunk;
  const int valid = kAligned ? int(kChunk) : int(lesser(I(kChunk), width - column));
  const int bits = params.prepares ? kLevelBits * int(params.levels + 1) : 0;
  if (column >= width || task >= (bits ? count >> bits : divide_up(count, I(params.segment))))
    return;
  const auto origin = program.seek(column);
  const Updates<Op, V, K, Program> all = {
      program, indices, order, keys, totals, &params, origin, program.fetch(origin, valid), valid};
  const I first = bits ? task << bits : task * I(params.segment);
  const I end = bits ? first + (I(1) << bits) : count;
  const I last = bits ? first + 1 : lesser(first + I(params.segment), count);
  NUVEC_ROLLED for (I i = first; i < last;) {
    const K row = all.key(i);
    if (row == K(p.limit) && !bits) report(status, p.cell);
    bool leads = row != K(p.limit) && (!bits || all.key(end - 1) == row);
    NUVEC_ROLLED for (I earlier = params.sorted && i ? i - 1 : 0; earlier < i && !bits; earlier++)
      leads &= all.key(earlier) != row;
    if (!leads) {
      i++;
      continue;
    }
    device T* target = table + I(row) * width + column;
    Chunk<T, kChunk> rounded = {};
    Chunk<V, kChunk> sums;
    if (!bits) rounded = load<kChunk, kAligned>(target, 1, valid);
    NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
      sums.at[j] = widen(rounded.at[j]);
    i = all.combine(sums, bits > 0, i, end, row);
    if (bits) {
      I place = task;
      for (int shift = kLevelBits; shift < bits; shift += kLevelBits) place += count >> shift;
      return store<false>(totals + place * width + column, 1, valid, sums);
    }
    NUVEC_UNROLL for (int j = 0; j < kChunk; j++)
      rounded.at[j] = narrow<T>(sums.at[j]);
    store<kAligned>(target, 1, valid, rounded);
  }
}
