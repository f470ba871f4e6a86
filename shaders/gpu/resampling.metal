// Resampling. A thread gathers up to N neighbouring channels of one pixel of the result.

template <typename T, int N, bool kAligned, typename I>
inline void resample(device const T* x, device const int* table, device T* out,
                     constant ResampleParams& p, Position at) {
  const I channels = I(p.image[4]), chunks = (channels + N - 1) / N;
  I pixel = thread_number<I>(at) / chunks;
  if (pixel >= I(p.result[0] * p.result[1] * p.result[2] * p.result[3])) return;
  const I channel = thread_number<I>(at) % chunks * N;
  const int valid = kAligned || channel + N <= channels ? N : int(channels - channel);
  x += channel;
  out += pixel * channels + channel;
  Band<I> bands[3];
  NUVEC_UNROLL for (int axis = 2; axis >= 0; axis--) {
    bands[axis] = band_of(table, p, axis, pixel % I(p.result[axis + 1]));
    pixel /= I(p.result[axis + 1]);
  }
  float total[N] = {};
  NUVEC_ROLLED for (I z = 0; z < bands[0].count; z++) {
    const I plane = (pixel * I(p.image[1]) + bands[0].first + z) * I(p.image[2]) + bands[1].first;
    NUVEC_ROLLED for (I y = 0; y < bands[1].count; y++) {
      const I line = (plane + y) * I(p.image[3]) + bands[2].first;
      float sum[N] = {};
      for (I w = 0; w < bands[2].count; w++) {
        const Chunk<T, N> values = load<N, kAligned>(x + (line + w) * channels, 1, valid);
        const float weight = as_type<float>(table[bands[2].weights + w]);
        NUVEC_UNROLL for (int j = 0; j < N; j++)
          sum[j] = multiply_add(weight, widen(values.at[j]), sum[j]);
      }
      const float weight =
          as_type<float>(table[bands[0].weights + z]) * as_type<float>(table[bands[1].weights + y]);
      NUVEC_UNROLL for (int j = 0; j < N; j++)
        total[j] = multiply_add(weight, sum[j], total[j]);
    }
  }
  Chunk<T, N> result;
  NUVEC_UNROLL for (int j = 0; j < N; j++)
    result.at[j] = narrow<T>(total[j]);
  store<kAligned>(out, 1, valid, result);
}
