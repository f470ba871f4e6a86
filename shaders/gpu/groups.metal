// The tables of a grouped GEMM, which takes the rows of a batch by their choices of a matrix.

struct GroupsParams {
  long batch, m, matrices, step;  // each of the batch has `m` rows, `step` apart
  Walk offsets;
};

// `listed` gets each sorted row's offset in the left operand and its number in the result.
inline void list_row(device long* listed, long place, long source, long row,
                     constant GroupsParams& p) {
  listed[2 * place] = locate(p.offsets, source) + row * p.step;
  listed[2 * place + 1] = source * p.m + row;
}

// From the order that sorts the choices. `starts` gets the first row of each matrix, and the end.
template <typename I>
inline void list_rows(device const uint* chosen, device const uint* order, device uint* starts,
                      device long* listed, constant GroupsParams& p, Position at) {
  const I task = thread_number<I>(at), m = I(p.m);
  if (task < I(p.batch) * m) list_row(listed, task, order[task / m], task % m, p);
  if (task > I(p.matrices)) return;
  I low = 0;
  for (I high = I(p.batch); low < high;) {
    const I middle = low + (high - low) / 2;
    if (chosen[order[middle]] < uint(task))
      low = middle + 1;
    else
      high = middle;
  }
  starts[task] = uint(low * m);
}

// The same tables with no sort: a threadgroup looks through all choices for those of its matrix. A
// row's sums are the same wherever it is in its run, so the order there is left to chance.
template <typename I>
inline void find_rows(device const uint* chosen, device uint* starts, device long* listed,
                      constant GroupsParams& p, threadgroup uint* scratch, Position at) {
  enum { kChunk = 4, kAhead = 8, kTrip = kChunk * kThreads };
  const I batch = I(p.batch), m = I(p.m), first = I(at.member) * kChunk;
  uint before = 0, own = 0, trips = 0;  // the last has a bit for each 32nd part with any of its own
  const I part = divide_up(batch, I(32 * kTrip)) * kTrip;
  NUVEC_ROLLED for (I start = first; start < batch; start += kAhead * kTrip) {
    Chunk<uint, kChunk> choices[kAhead];
    NUVEC_UNROLL for (int i = 0; i < kAhead; i++) {
      const I place = start + i * kTrip;
      choices[i] = load<kChunk, true>(chosen + place, 1, int(lesser(batch - place, I(kChunk))));
    }
    NUVEC_UNROLL for (int i = 0; i < kAhead; i++) {
      const uint known = own;
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {
        const bool exists = start + i * kTrip + j < batch;
        before += exists && choices[i].at[j] < at.group;
        own += exists && choices[i].at[j] == at.group;
      }
      if (own > known) trips |= 1u << uint((start + i * kTrip) / part);
    }
  }
  before = across_team<Sum, kThreads>(before, scratch + 1, at);
  if (at.member == 0) {
    starts[at.group] = before * uint(m);
    write(scratch, before);
  }
  if (at.member == 0 && at.group == 0) starts[p.matrices] = uint(batch * m);
  barrier();
  long next = long(own ? count_up(scratch, own) : 0) * m;
  NUVEC_ROLLED for (; trips; trips &= trips - 1) {
    const I start = I(lowest_bit(trips)) * part, end = lesser(start + part, batch);
    NUVEC_ROLLED for (I place = start + first; place < end; place += kTrip) {
      const Chunk<uint, kChunk> choices =
          load<kChunk, true>(chosen + place, 1, int(lesser(batch - place, I(kChunk))));
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {
        if (place + j >= batch || choices.at[j] != at.group) continue;
        NUVEC_ROLLED for (I row = 0; row < m; row++) list_row(listed, next++, place + j, row, p);
      }
    }
  }
}
