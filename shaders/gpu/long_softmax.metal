// The softmax of long rows, in pieces that a threadgroup holds in registers.
//
// So that even a few rows fill the GPU, one kernel leaves each piece's maximum and total in
// `pieces`, and a second joins them and stores. With many rows a threadgroup does both for all
// pieces of its row, and finds many of them in the cache the second time. The bits are the same.

enum { kSoftmaxHeld = 16, kSoftmaxPiece = kSoftmaxHeld * kThreads };

// The sum of exp(x - most) over some elements.
struct ShiftedTotal {
  float most, total;

  void add(float other_most, float other_total) {
    const float before = most;
    most = fmax(most, other_most);
    total = multiply_add(total, precise::exp(before - most),
                         other_total * precise::exp(other_most - most));
  }
};

template <typename T, bool kAligned, bool kTotals, bool kStores>
inline void long_softmax(device const T* x, device float* pieces, device T* out,
                         constant NormParams& p, threadgroup float* scratch, Position at) {
  const uint count = uint(divide_up(p.width, long(kSoftmaxPiece)));
  const uint sharing = kTotals && kStores ? 1 : count, row = at.group / sharing;
  const uint first = at.group % sharing, end = kTotals && kStores ? count : first + 1;
  x += row * p.step;
  pieces += 2l * row * count;
  // A thread joins every kThreads-th piece.
  ShiftedTotal own = {-3.402823466e38f, 0.0f};
  for (uint n = first; kTotals && n < end; n++) {
    const HeldRow<T, kSoftmaxHeld, kAligned> piece(x, long(n) * kSoftmaxPiece, p, at);
    const float most = piece.largest(scratch, at);
    float total = 0.0f;
    // The quicker power is less exact only for terms that add little to the total.
    NUVEC_UNROLL for (int i = 0; i < kSoftmaxHeld; i++)
      total += quick_exp2((piece.held[i] - most) * 1.44269504f);
    total = across_team<Sum, kThreads>(total, scratch, at);
    if (kStores && n % kThreads == at.member) own.add(most, total);
    if (!kStores && at.member < 2) pieces[2 * n + at.member] = at.member ? total : most;
  }
  if (!kStores) return;
  // No sum depends on which thread stores what, so neighbours can take adjacent elements.
  typedef HeldRow<T, kSoftmaxHeld, true, kAligned ? int(kRowChunk) : 1> Piece;
  // The last pieces are the likeliest to be in the cache. One is on its way during the joining.
  Piece piece(x, long(end - 1) * kSoftmaxPiece, p, at);
  for (uint n = at.member; !kTotals && n < count; n += kThreads)
    own.add(pieces[2 * n], pieces[2 * n + 1]);
  const float most = across_team<Largest, kThreads>(own.most, scratch, at);
  const float total =
      across_team<Sum, kThreads>(own.total * precise::exp(own.most - most), scratch, at);
  for (uint n = end - 1;; piece = Piece(x, long(--n) * kSoftmaxPiece, p, at)) {
    piece.exponentiate(most);
    piece.store_scaled(out + row * p.width + long(n) * kSoftmaxPiece, 1.0f / total);
    if (n == first) return;
  }
}
