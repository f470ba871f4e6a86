// Rotary embeddings. A thread rotates N pairs, or copies N features beyond `dims`, at one position
// of N heads, which share the sines and cosines.
//
// With kTeam, N is 1, and each team of that many threads first finds its row's RMS norm, with the
// sums that `normalize` has.

template <typename T>
inline void rotate_pair(thread T& first, thread T& second, float cosine, float sine) {
  const float a = widen(first), b = widen(second);
  first = narrow<T>(a * cosine - b * sine);
  second = narrow<T>(a * sine + b * cosine);
}

template <typename T, int N, int kTeam, typename I>
inline void rope(device const T* x, device const int* offsets, device const float* frequencies,
                 device const T* weights, device T* out, constant RopeParams& p,
                 threadgroup float* scratch, Position at) {
  const I pairs = I(p.dims / 2), per_row = (I(p.width) - pairs) / N, length = I(p.length);
  const I heads = I(p.rows_per_sequence) / length, blocks = divide_up(heads, I(N));
  const I i = thread_number<I>(at) % per_row * N, line = thread_number<I>(at) / per_row;
  const I position = line % length, head = line / length % blocks * N;
  const I sequence = line / length / blocks;
  if (long(sequence) * p.rows_per_sequence >= p.rows) return;
  const I row = (sequence * heads + head) * length + position;
  const bool rotates = i < pairs, neighbours = p.traditional != 0;
  const I first = !rotates ? pairs + i : neighbours ? 2 * i : i;
  const I second = first + (neighbours ? I(N) : pairs);
  Chunk<T, N> given[N][2];
  NUVEC_UNROLL for (int h = 0; h < N; h++) {
    device const T* source = x + locate(p.walk, row + lesser(I(h), heads - 1 - head) * length);
    given[h][0] = load<N, true>(source + first, 1, N);
    given[h][1] = load<N, true>(source + (rotates ? second : first), 1, N);
  }
  if (kTeam) {
    const RowWalk<T, kTeam ? kTeam : 1, true, I> walk(p.norm, at);
    const Held<T> held(walk, x + locate(p.walk, row), true);
    float factors[2] = {1.0f, 1.0f};
    if (p.norm.has_weight)
      factors[0] = get(weights + first), factors[1] = get(weights + (rotates ? second : first));
    const float scale = inverse_deviation(walk, held, 0.0f, p.norm, scratch, at);
    NUVEC_UNROLL for (int side = 0; side < 2; side++)
      given[0][side].at[0] = narrow<T>(widen(given[0][side].at[0]) * scale * factors[side]);
  }
  const long offset = p.offset_step < 0 ? p.offset.value : offsets[sequence * I(p.offset_step)];
  NUVEC_UNROLL for (int j = 0; j < N; j++) {
    if (!rotates) break;
    const float rate = p.has_frequencies
                           ? 1.0f / frequencies[i + j]
                           : precise::exp2(-float(i + j) / float(pairs) * p.log2_base.value);
    const float angle = rate * (p.scale.value * float(long(position) + offset));
    const float cosine = precise::cos(angle), sine = precise::sin(angle);
    NUVEC_UNROLL for (int h = 0; h < N; h++) {
      if (neighbours)
        rotate_pair(given[h][2 * j / N].at[2 * j % N],
                    given[h][(2 * j + 1) / N].at[(2 * j + 1) % N], cosine, sine);
      else
        rotate_pair(given[h][0].at[j], given[h][1].at[j], cosine, sine);
    }
  }
  NUVEC_UNROLL for (int h = 0; h < N; h++) {
    if (head + h >= heads) break;
    device T* target = out + sequence * I(p.out_steps[0]) + (head + h) * I(p.out_steps[1]) +
                       position * I(p.out_steps[2]);
    store<true>(target + first, 1, N, given[h][0]);
    if (rotates) store<true>(target + second, 1, N, given[h][1]);
  }
}
