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

template <typename Index>
inline void row_offsets(device const Index* indices, device long* out, device int* status,
                        constant IndexParams& p, Position at) {
  const long i = thread_number<long>(at);
  if (i >= p.count) return;
  const Row row = row_of(indices[i], p);
  if (!row.valid) report(status, p.cell);
  out[i] = locate(p.rows, row.number);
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
