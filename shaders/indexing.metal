// Gathers, scatters, ranges and random bits. `status` receives reports of indices out of range.

// T is any type of the elements' size.
template <typename T, typename Index, typename I>
inline void gather(device const T* table, device const Index* indices, device T* out,
                   device int* status, constant IndexParams& p, Position at) {
  const I position = thread_number<I>(at), width = I(p.width);
  if (position >= I(p.count) * width) return;
  const Row row = row_of(indices[position / width], p);
  if (!row.valid) status[0] = 1;
  write(out + position,
        read(table + locate(p.rows, I(row.number)) + locate(p.columns, position % width)));
}

// The row of each index, as a key to sort by. One out of range gets the table's length.
template <typename K>
inline void scatter_keys(device const long* indices, device K* keys, constant IndexParams& p,
                         Position at) {
  const long i = thread_number<long>(at);
  if (i >= p.count) return;
  const Row row = row_of(indices[i], p);
  keys[i] = K(row.valid ? row.number : p.limit);
}

struct ScatterParams {
  IndexParams index;
  long across;  // the threads that share out a row's columns
  long sorted;
};

// The threads at a row's first update apply all of them in their order, so there are no atomics and
// runs repeat exactly. `order` sorts the updates by their row; a few are searched instead.
template <typename Op, typename T, typename I>
inline void scatter(device const T* updates, device const long* indices, device const uint* order,
                    device T* table, device int* status, constant ScatterParams& params,
                    Position at) {
  constant IndexParams& p = params.index;
  const I across = I(params.across), count = I(p.count), first = thread_number<I>(at) / across;
  if (first >= count) return;
  const Row row = row_of(indices[params.sorted ? I(order[first]) : first], p);
  if (!row.valid) {
    status[1] = 1;
    return;
  }
  if (params.sorted && first && row_of(indices[order[first - 1]], p).number == row.number) return;
  NUVEC_ROLLED for (I i = 0; i < first && !params.sorted; i++) {
    const Row earlier = row_of(indices[i], p);
    if (earlier.valid && earlier.number == row.number) return;
  }
  device T* to = table + I(row.number) * I(p.width);
  NUVEC_ROLLED for (I i = first; i < count; i++) {
    const uint update = params.sorted ? order[i] : uint(i);
    const Row next = row_of(indices[update], p);
    if (!next.valid || next.number != row.number) {
      if (params.sorted) return;
      continue;
    }
    device const T* from = updates + locate(p.rows, I(update));
    NUVEC_ROLLED for (I j = thread_number<I>(at) % across; j < I(p.width); j += across)
      put(to + j, Op::apply(widen(read(to + j)), get(from + locate(p.columns, j))));
  }
}

// Additions in any order, one per thread.
template <typename T, typename Index, typename I>
inline void scatter_atomic(device const T* updates, device const Index* indices, device T* table,
                           device int* status, constant IndexParams& p, Position at) {
  const I position = thread_number<I>(at), width = I(p.width), i = position / width;
  if (i >= I(p.count)) return;
  const Row row = row_of(indices[i], p);
  if (!row.valid) {
    status[1] = 1;
    return;
  }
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
