// The tables of a grouped GEMM, from the order that sorts a batch by its choices of a matrix.

struct GroupsParams {
  long batch, m, matrices, step;  // each of the batch has `m` rows, `step` apart
  Walk offsets;
};

// `listed` gets each sorted row's offset in the left operand and its number in the result. `starts`
// gets the first such row of each matrix, and the end.
template <typename I>
inline void list_rows(device const uint* chosen, device const uint* order, device uint* starts,
                      device long* listed, constant GroupsParams& p, Position at) {
  const I task = thread_number<I>(at), m = I(p.m);
  if (task < I(p.batch) * m) {
    const long source = order[task / m], row = task % m;
    listed[2 * long(task)] = locate(p.offsets, source) + row * p.step;
    listed[2 * long(task) + 1] = source * m + row;
  }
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
