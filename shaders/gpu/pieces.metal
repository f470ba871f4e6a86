// The sum of split-K's pieces, in their order.

struct PiecesParams {
  long pieces, size;
};

template <typename V, typename Out>
inline void join_pieces(device const V* partial, Out out, constant PiecesParams& p, Position at) {
  const long position = thread_number<long>(at);
  if (position >= p.size) return;
  V sum = read(partial + position);
  NUVEC_BY_FOURS for (int piece = 1; piece < int(p.pieces); piece++)
    sum = sum + read(partial + piece * p.size + position);
  put(out + position, sum);
}

// For many small pieces, which a threadgroup's SIMD groups share out. It takes 32 positions.
template <typename T>
inline void join_many_pieces(device const float* partial, device T* out, constant PiecesParams& p,
                             threadgroup float* scratch, Position at) {
  enum { kGroups = kThreads / kSimd, kAhead = 12 };
  const long position = long(at.group) * kSimd + at.member % kSimd;
  const int pieces = position < p.size ? int(p.pieces) : 0;
  float sum = 0.0f;
  NUVEC_ROLLED for (int first = int(at.member / kSimd); first < pieces; first += kAhead * kGroups) {
    NUVEC_UNROLL for (int i = 0; i < kAhead * kGroups; i += kGroups)
      sum += first + i < pieces ? partial[(first + i) * p.size + position] : 0.0f;
  }
  scratch[at.member] = sum;
  barrier();
  if (at.member >= kSimd || !pieces) return;
  NUVEC_UNROLL for (int other = kSimd; other < kThreads; other += kSimd)
    sum += scratch[other + at.member];
  put(out + position, sum);
}
