// Gathers, scatters, ranges and random bits. `status` receives reports of indices out of range.

// T is any type of the elements' size.
template <typename T, typename Index, typename I>
inline void gather(device const T* table, device const Index* indices, device T* out,
                   device int* status, constant IndexParams& p, Position at) {
  const I position = thread_number<I>(at), width = I(p.width);
  if (position >= I(p.count) * width) return;
  const Row row = row_of(indices[position / width], p);
  if (!row.valid) report(status, p.cell);
  write(out + position,
        read(table + locate(p.rows, I(row.number)) + locate(p.columns, position % width)));
}

// The row of an index, as a key to sort by. One out of range gets the table's length.
inline long key_of(long index, constant IndexParams& p) {
  const Row row = row_of(index, p);
  return row.valid ? row.number : p.limit;
}

template <typename K>
inline void scatter_keys(device const long* indices, device K* keys, constant IndexParams& p,
                         Position at) {
  const long i = thread_number<long>(at);
  if (i < p.count) keys[i] = K(key_of(indices[i], p));
}

struct ScatterParams {
  IndexParams index;
  long across;            // the threads that share out a row's columns
  long sorted, has_keys;  // whether there is an `order`, and with it the sorted `keys`
  long levels;            // how many levels of `totals` are there to be read
  long prepares;          // whether this launch writes the next level, and not the table
};

enum { kLevelBits = 5, kScatterColumns = 4 };

// The updates in the order in which they are applied.
template <typename K>
struct Updates {
  device const long* indices;
  device const uint* order;
  device const K* keys;

  template <typename I>
  I number(I i, constant ScatterParams& p) const {
    return p.sorted ? I(order[i]) : i;
  }
  template <typename I>
  K key(I i, constant ScatterParams& p) const {
    return p.has_keys ? keys[i] : K(key_of(indices[number(i, p)], p.index));
  }
};

// `order` sorts the updates by their row; a few are searched instead. The threads at a row's first
// update combine all of them, so there are no atomics and runs repeat exactly. A row with many goes
// in long steps: level n of `totals` has each aligned block of 32^n updates that is of one row.
template <typename Op, typename T, typename K, typename I>
inline void scatter(device const T* updates, device const long* indices, device const uint* order,
                    device const K* keys, device typename Value<T>::type* totals, device T* table,
                    device int* status, constant ScatterParams& params, Position at) {
  typedef typename Value<T>::type V;
  constant IndexParams& p = params.index;
  const I across = I(params.across), count = I(p.count), width = I(p.width);
  const I task = thread_number<I>(at) / across, column = thread_number<I>(at) % across;
  const int levels = int(params.levels), bits = params.prepares ? kLevelBits * (levels + 1) : 0;
  if (task >= count >> bits) return;
  const I first = task << bits, end = bits ? first + (I(1) << bits) : count;
  const Updates<K> all = {indices, order, keys};
  const K row = all.key(first, params);
  if (row == K(p.limit)) {
    if (!bits) report(status, p.cell);
    return;
  }
  if (bits) {
    if (all.key(end - 1, params) != row) return;
  } else if (params.sorted) {
    if (first && all.key(first - 1, params) == row) return;
  } else {
    NUVEC_ROLLED for (I i = 0; i < first; i++) {
      if (all.key(i, params) == row) return;
    }
  }
  device T* target = table + I(row) * width;
  V sums[kScatterColumns];
  // A column beyond the row repeats the first, so that all loads are issued without a branch.
  I columns[kScatterColumns], offsets[kScatterColumns];
  NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++) {
    columns[c] = column + c * across < width ? column + c * across : column;
    offsets[c] = locate(p.columns, columns[c]);
  }
  NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++)
    sums[c] = bits ? V() : get(target + columns[c]);
  NUVEC_ROLLED for (I i = first, step = 1; i < end; i += step) {
    const I update = all.number(i, params);
    step = 1;
    if (all.key(i, params) != row) {
      if (params.sorted) break;
      continue;
    }
    I block = 0;
    NUVEC_ROLLED for (I level = 0, below = 0; level < I(levels); level++) {
      const int shift = kLevelBits * int(level + 1);
      const I span = I(1) << shift;
      if (i & (span - 1) || end - i < span || all.key(i + span - 1, params) != row) break;
      step = span;
      block = below + (i >> shift);
      below += count >> shift;
    }
    V terms[kScatterColumns];
    if (step > 1) {
      NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++)
        terms[c] = read(totals + block * width + columns[c]);
    } else {
      device const T* from = updates + locate(p.rows, update);
      NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++)
        terms[c] = get(from + offsets[c]);
    }
    NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++)
      sums[c] = bits && i == first ? terms[c] : Op::apply(sums[c], terms[c]);
  }
  I place = task;
  for (int shift = kLevelBits; shift < bits; shift += kLevelBits) place += count >> shift;
  NUVEC_UNROLL for (int c = 0; c < kScatterColumns; c++) {
    const I j = column + c * across;
    if (j < width && bits) write(totals + place * width + j, sums[c]);
    if (j < width && !bits) put(target + j, sums[c]);
  }
}

// Sums of integers, whose order does not matter: one addition per thread.
template <typename T, typename Index, typename I>
inline void scatter_atomic(device const T* updates, device const Index* indices, device T* table,
                           device int* status, constant IndexParams& p, Position at) {
  const I position = thread_number<I>(at), width = I(p.width), i = position / width;
  if (i >= I(p.count)) return;
  const Row row = row_of(indices[i], p);
  if (!row.valid) return report(status, p.cell);
  atomic_add(table + I(row.number) * width + position % width,
             T(updates[locate(p.rows, i) + locate(p.columns, position % width)]));
}

template <typename T, typename I>
inline void range(device T* out, constant RangeParams<T>& p, Position at) {
  const I i = thread_number<I>(at);
  if (i < I(p.count)) out[i] = range_element(p, i);
}

inline uint from_word(uint word, uint) { return word; }
inline float from_word(uint word, float) { return standard_normal(float(word)); }

enum { kRandomPairs = 16 };

// Words or, if T is float, normal numbers.
template <typename T, typename I>
inline void random_bits(device const uint* key, device T* out, constant RandomParams& p,
                        Position at) {
  const I pairs = I(p.count / 2), middle = I(p.count) - pairs,
          threads = divide_up(middle, I(kRandomPairs));
  const I row = thread_number<I>(at) / threads, first = thread_number<I>(at) % threads;
  if (row >= I(p.keys)) return;
  const Words words = {key[row * p.keys_step], key[row * p.keys_step + p.key_step]};
  out += row * I(p.count);
  NUVEC_ROLLED for (I i = first; i < middle; i += threads) {
    const Words drawn = threefry(words, Words{uint(i), i < pairs ? uint(i + middle) : 0u});
    out[i] = from_word(drawn.first, T());
    if (i < pairs) out[i + middle] = from_word(drawn.second, T());
  }
}
