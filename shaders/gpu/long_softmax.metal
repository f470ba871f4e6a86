// The softmax of long rows, whose pieces are shared out so that even a few rows fill the GPU.

enum { kSoftmaxHeld = 16, kSoftmaxPiece = kSoftmaxHeld * kThreads };

// A first kernel leaves each piece's maximum and total in `pieces`. The second, kStores, joins
// them.
template <typename T, bool kStores>
inline void long_softmax(device const T* x, device float* pieces, device T* out,
                         constant NormParams& p, threadgroup float* scratch, Position at) {
  const uint count = uint(divide_up(p.width, long(kSoftmaxPiece))), row = at.group / count;
  const long first = long(at.group % count) * kSoftmaxPiece;
  const int length = int(lesser(p.width - first, long(kSoftmaxPiece))), member = int(at.member);
  x += row * p.step + first;
  // The maximum starts finite, so that a piece of -inf weighs 0 and not NaN.
  float held[kSoftmaxHeld], most = -3.402823466e38f, total = 0.0f;
  NUVEC_UNROLL for (int i = 0; i < kSoftmaxHeld; i++)
    held[i] = get(x + lesser(member + i * kThreads, length - 1));
  device const float* own = pieces + 2l * row * count;
  NUVEC_UNROLL for (int i = 0; i < (kStores ? 0 : int(kSoftmaxHeld)); i++)
    most = fmax(most, held[i]);
  for (uint i = at.member; kStores && i < count; i += kThreads) most = fmax(most, own[2 * i]);
  most = across_team<Largest, kThreads>(most, scratch, at);
  NUVEC_UNROLL for (int i = 0; i < kSoftmaxHeld; i++) {
    // The quicker power is less exact only for terms that add little to the total.
    held[i] = kStores ? precise::exp(held[i] - most) : quick_exp2((held[i] - most) * 1.44269504f);
    total += !kStores && member + i * kThreads < length ? held[i] : 0.0f;
  }
  for (uint i = at.member; kStores && i < count; i += kThreads)
    total = multiply_add(own[2 * i + 1], precise::exp(own[2 * i] - most), total);
  total = across_team<Sum, kThreads>(total, scratch, at);
  if (!kStores && member < 2) pieces[2l * at.group + member] = member ? total : most;
  const float scale = 1.0f / total;
  NUVEC_UNROLL for (int i = 0; i < (kStores ? int(kSoftmaxHeld) : 0); i++) {
    if (member + i * kThreads < length)
      put(out + row * p.width + first + member + i * kThreads, held[i] * scale);
  }
}
