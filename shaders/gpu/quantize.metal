// Packing affine groups. A thread takes 8 values, whose codes fill whole bytes.

template <typename T>
inline void quantize(device const T* x, device uchar* words, device T* scales, device T* biases,
                     constant QuantizeParams& p, Position at) {
  const uint team = uint(p.group) / 8, lane = at.member % kSimd;
  const long own = thread_number<long>(at), count = p.groups * team;
  const Chunk<T, 8> given = load<8, true>(x + 8 * lesser(own, count - 1), 1, 8);
  float low = widen(given.at[0]), high = low;
  NUVEC_UNROLL for (int j = 1; j < 8; j++)
    low = smaller(low, widen(given.at[j])), high = larger(high, widen(given.at[j]));
  for (uint gap = 1; gap < team; gap *= 2)
    low = smaller(low, shuffle(low, lane ^ gap)), high = larger(high, shuffle(high, lane ^ gap));
  if (own >= count) return;
  const Affine affine(low, high, int(p.bits));
  ulong packed = 0;
  NUVEC_UNROLL for (int j = 0; j < 8; j++)
    packed |= ulong(affine.code(widen(given.at[j]))) << j * int(p.bits);
  for (int j = 0; j < int(p.bits); j++) words[own * p.bits + j] = uchar(packed >> 8 * j);
  if (lane % team) return;
  put(scales + (own >> lowest_bit(team)), affine.scale);
  put(biases + (own >> lowest_bit(team)), affine.bias);
}
