// Gathers, scatters, ranges and random bits. `status` receives reports of indices out of range.

// T is any type of the elements' size.
template <typename T, typename Index, typename I>
inline void gather(device const T* table, device const Index* indices, device T* out,
                   device int* status, constant IndexParams& p, Position at) {
  const I position = thread_number<I>(at), width = I(p.width);
  if (position >= I(p.count) * width) return;
  const Row row = row_of(indices[position / width], p);
  if (!row.valid) status[0] = 1;
  out[position] = table[locate(p.rows, I(row.number)) + locate(p.columns, position % width)];
}

enum { kScatterBand = 128 };

struct ScatterParams {
  IndexParams index;
  long owners;  // a power of two
};

// A SIMD group owns a band of columns in the rows whose number, modulo `owners`, is its own. It
// looks at every index and applies its updates in order, so there are no atomics and runs repeat
// exactly.
template <typename Op, typename T, typename I>
inline void scatter(device const T* updates, device const long* indices, device T* table,
                    device int* status, constant ScatterParams& params, Position at) {
  constant IndexParams& p = params.index;
  const I task = thread_number<I>(at) / kSimd, owners = I(params.owners), width = I(p.width);
  const I first = task / owners * kScatterBand, end = lesser(first + kScatterBand, width);
  const uint lane = at.member % kSimd;
  if (first >= width) return;
  NUVEC_ROLLED for (I start = 0; start < I(p.count); start += kSimd) {
    Row row = {0, false};
    if (start + I(lane) < I(p.count)) {
      row = row_of(indices[start + I(lane)], p);
      if (!row.valid && task == 0) status[1] = 1;
    }
    for (uint owned = ballot(row.valid && ((I(row.number) ^ task) & (owners - 1)) == 0); owned;
         owned &= owned - 1) {
      device const T* from = updates + locate(p.rows, start + I(lowest_bit(owned)));
      device T* to = table + shuffle(I(row.number), lowest_bit(owned)) * width;
      NUVEC_ROLLED for (I j = first + I(lane); j < end; j += kSimd)
        put(to + j, Op::apply(widen(read(to + j)), get(from + locate(p.columns, j))));
    }
  }
}

template <typename T, typename I>
inline void range(device T* out, constant RangeParams<T>& p, Position at) {
  const I i = thread_number<I>(at);
  if (i < I(p.count)) out[i] = range_element(p, i);
}

template <typename I>
inline void random_bits(device const uint* key, device uint* out, constant RandomParams& p,
                        Position at) {
  const I pairs = I(p.count / 2), middle = I(p.count) - pairs;
  const I row = thread_number<I>(at) / middle, i = thread_number<I>(at) % middle;
  if (row >= I(p.keys)) return;
  key += row * p.keys_step;
  out += row * I(p.count);
  const Words words =
      threefry(Words{key[0], key[p.key_step]}, Words{uint(i), i < pairs ? uint(i + middle) : 0u});
  out[i] = words.first;
  if (i < pairs) out[i + middle] = words.second;
}
