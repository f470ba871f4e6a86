// Pooling, and its gradient. A thread takes N neighbouring channels of one pixel of its result.

template <typename T, int N, bool kMax, typename I>
inline void pool(device const T* x, device T* out, device ushort* ties, constant PoolParams& p,
                 Position at) {
  const I channels = I(p.image[4]), position = thread_number<I>(at) * N;
  if (position >= I(p.pooled[0] * p.pooled[1] * p.pooled[2] * p.pooled[3]) * channels) return;
  const Box<I> box = window_of(position / channels, p);
  x += position % channels;
  float result[N];
  Chunk<ushort, N> count;
  NUVEC_UNROLL for (int j = 0; j < N; j++) {
    result[j] = kMax ? -infinity() : 0.0f;
    count.at[j] = 0;
  }
  NUVEC_ROLLED for (I z = box.first[0]; z < box.end[0]; z++) {
    NUVEC_ROLLED for (I y = box.first[1]; y < box.end[1]; y++) {
      float sum[N] =
          {};  // a line is summed by itself, which keeps the error of a wide window small
      for (I w = box.first[2]; w < box.end[2]; w++) {
        const Chunk<T, N> values =
            load<N, true>(x + (box.line(p.image, z, y) + w) * channels, 1, N);
        NUVEC_UNROLL for (int j = 0; j < N; j++) {
          const float value = widen(values.at[j]);
          sum[j] += value;
          if (!kMax) continue;
          count.at[j] = value > result[j] ? 1 : count.at[j] + (value == result[j]);
          result[j] = larger(result[j], value);
        }
      }
      NUVEC_UNROLL for (int j = 0; j < N && !kMax; j++)
        result[j] += sum[j];
    }
  }
  const float size = float(p.window[0] * p.window[1] * p.window[2]);
  Chunk<T, N> pooled;
  NUVEC_UNROLL for (int j = 0; j < N; j++)
    pooled.at[j] = narrow<T>(kMax ? result[j] : result[j] / size);
  store<true>(out + position, 1, N, pooled);
  if (kMax && p.counts_ties) store<true>(ties + position, 1, N, count);
}

// Each pixel gathers from the windows that hold it, so no two threads write the same place.
template <typename T, int N, bool kMax, typename I>
inline void pool_gradient(device const T* g, device const T* x, device const T* pooled,
                          device const ushort* ties, device T* out, constant PoolParams& p,
                          Position at) {
  const I channels = I(p.image[4]), position = thread_number<I>(at) * N;
  if (position >= I(p.image[0] * p.image[1] * p.image[2] * p.image[3]) * channels) return;
  const Box<I> box = windows_over(position / channels, p);
  Chunk<T, N> own;
  if (kMax) own = load<N, true>(x + position, 1, N);
  float total[N] = {};
  NUVEC_ROLLED for (I z = box.first[0]; z < box.end[0]; z++) {
    NUVEC_ROLLED for (I y = box.first[1]; y < box.end[1]; y++) {
      float sum[N] = {};
      for (I w = box.first[2]; w < box.end[2]; w++) {
        const I from = (box.line(p.pooled, z, y) + w) * channels + position % channels;
        const Chunk<T, N> slopes = load<N, true>(g + from, 1, N);
        if (kMax) {
          const Chunk<T, N> largest = load<N, true>(pooled + from, 1, N);
          const Chunk<ushort, N> count = load<N, true>(ties + from, 1, N);
          NUVEC_UNROLL for (int j = 0; j < N; j++) {
            if (widen(own.at[j]) == widen(largest.at[j]))
              sum[j] += widen(slopes.at[j]) / float(count.at[j]);
          }
        } else {
          NUVEC_UNROLL for (int j = 0; j < N; j++)
            sum[j] += widen(slopes.at[j]);
        }
      }
      NUVEC_UNROLL for (int j = 0; j < N; j++)
        total[j] += sum[j];
    }
  }
  const float size = float(p.window[0] * p.window[1] * p.window[2]);
  NUVEC_UNROLL for (int j = 0; j < N; j++)
    own.at[j] = narrow<T>(kMax ? total[j] : total[j] / size);
  store<true>(out + position, 1, N, own);
}
