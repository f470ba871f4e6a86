// Running combinations along the middle axis of [outer, length, inner]. Where the axis is cut into
// pieces, a first launch finds each piece's total, and a second starts from the totals before it.

struct PieceParams {
  ScanParams scan;
  long piece, pieces;
  long only_totals, aligned;
  ulong identity;
};

// `x` combined with the values of the lanes before it.
template <typename Op, typename T>
inline T through_lane(T x, uint lane) {
  NUVEC_UNROLL for (uint gap = 1; gap < kSimd; gap *= 2) {
    const T earlier = shuffle(x, (lane - gap) % kSimd);
    if (lane >= gap) x = Op::apply(earlier, x);
  }
  return x;
}

// inner is 1. A SIMD group takes one piece of a row.
template <typename Op, typename T>
inline void scan_rows(device const T* x, device const T* totals, device T* out,
                      constant PieceParams& p, Position at) {
  enum { kChunk = 16 / sizeof(T), kStep = kSimd * kChunk, kAhead = sizeof(T) > 4 ? 1 : 4 };
  const long task = thread_number<long>(at) / kSimd, first = task % p.pieces * p.piece;
  if (task >= p.scan.outer * p.pieces) return;
  const long start = task / p.pieces * p.scan.length + first;
  const long count = lesser(long(p.piece), p.scan.length - first);
  const uint lane = at.member % kSimd;
  T carried = first && !p.only_totals ? read(totals + task - 1) : Bits<T>::value(p.identity);
  NUVEC_ROLLED for (long done = 0; done < count; done += kAhead * kStep) {
    // Several loads are in flight before the first is used.
    const int left = int(lesser(long(kAhead * kStep), count - done)) - int(lane) * kChunk;
    const long place = start + done + lane * kChunk;
    Chunk<T, kChunk> runs[kAhead];
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const int valid = lesser(int(kChunk), left - u * kStep);
      runs[u] = p.aligned ? load<kChunk, true>(x + place + u * kStep, 1, valid)
                          : load<kChunk, false>(x + place + u * kStep, 1, valid);
    }
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const int valid = lesser(int(kChunk), left - u * kStep);
      Chunk<T, kChunk> run = runs[u];
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {
        if (j >= valid) run.at[j] = Bits<T>::value(p.identity);
        if (j) run.at[j] = Op::apply(run.at[j - 1], run.at[j]);
      }
      const T through = through_lane<Op>(run.at[kChunk - 1], lane);
      const T previous = shuffle(through, (lane - 1) % kSimd);
      const T before = lane ? Op::apply(carried, previous) : carried;
      carried = Op::apply(carried, shuffle(through, kSimd - 1));
      if (p.only_totals) continue;
      NUVEC_UNROLL for (int j = 0; j < kChunk; j++) {
        if (u || lane || first + done) run.at[j] = Op::apply(before, run.at[j]);
      }
      p.aligned ? store<true>(out + place + u * kStep, 1, valid, run)
                : store<false>(out + place + u * kStep, 1, valid, run);
    }
  }
  if (p.only_totals && lane == 0) write(out + task, carried);
}

// A thread takes one piece of a column.
template <typename Op, typename T>
inline void scan_columns(device const T* x, device const T* totals, device T* out,
                         constant PieceParams& p, Position at) {
  enum { kAhead = 8 };
  const long task = thread_number<long>(at), inner = p.scan.inner, piece = task / inner;
  if (piece >= p.scan.outer * p.pieces) return;
  const long first = piece % p.pieces * p.piece;
  const long start = (piece / p.pieces * p.scan.length + first) * inner + task % inner;
  const long count = lesser(long(p.piece), p.scan.length - first);
  const bool continues = first && !p.only_totals;
  T carried = continues ? read(totals + task - inner) : T();
  NUVEC_ROLLED for (long i = 0; i < count; i += kAhead) {
    const int valid = int(lesser(long(kAhead), count - i));
    Chunk<T, kAhead> run = load<kAhead, false>(x + start + i * inner, inner, valid);
    NUVEC_UNROLL for (int j = 0; j < kAhead; j++) {
      if (j < valid) carried = continues || i + j ? Op::apply(carried, run.at[j]) : run.at[j];
      run.at[j] = carried;
    }
    if (!p.only_totals) store<false>(out + start + i * inner, inner, valid, run);
  }
  if (p.only_totals) write(out + task, carried);
}
