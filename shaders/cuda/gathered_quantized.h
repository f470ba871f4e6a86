// Single rows of `x` that each choose a transposed packed matrix, as a batch of tokens does among
// experts.
//
// A SIMD group takes 16 columns of one choice. Of the choices of a matrix, every eighth also serves
// the next seven, which end at once. So they may come in any order, and need no sort.

enum { kGatheredColumns = 64 };

template <typename T, int kFormat, int kBits, typename Out>
inline void gathered_quantized(const T* x, const uint* w, const uchar* scales, const T* biases,
                               const uint* chosen, Out out, const QuantizedParams& p, Position at) {
  constexpr int kAhead = kBits > 4 ? 1 : 2;
  const uint across = uint(divide_up(p.n, long(kGatheredColumns))), count = uint(p.batch);
  const uint lane = at.member % kSimd, own = at.group / across, matrix = chosen[own];
  uint before = 0, found = 0, served = own;  // four neighbouring lanes hold each that is served
  NUVEC_BY_FOURS for (uint start = 0; start < count; start += kSimd) {
    const uint other = start + lane, earlier = ballot(other < own);
    const uint same = ballot(chosen[lesser(other, count - 1)] == matrix && other < count);
    before += bit_count(same & earlier);
    for (uint later = same & ~earlier; later && found < 8; later &= later - 1, found++)
      served = lane / 4 == found ? start + lowest_bit(later) : served;
  }
  const long first = long(at.group % across) * kGatheredColumns + at.member / kSimd * 16;
  if (before % 8 || first >= p.n) return;
  const PackedWeights<T, kFormat, kBits> weights(Packed<T>(w, scales, biases, p, matrix), p);
  const T* const given[1] = {x + locate(p.x_batch, long(served))};
  float sums[1][1][4] = {};
  NUVEC_ROLLED for (uint start = 0; start < weights.units; start += 4 * kAhead)
    add_units<kAhead>(sums, weights, first, p.n, given, start, lane);
  NUVEC_UNROLL for (int i = 0; i < 4; i++) {
    const uint slot = lane % 4 * 2 + i % 2, row = shuffle(served, 4 * slot);
    const long column = first + i / 2 * 8 + lane / 4;
    if (slot < found && column < p.n) put(out + row * p.n + column, sums[0][0][i]);
  }
}
