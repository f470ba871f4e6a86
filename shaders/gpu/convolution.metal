// A float32 convolution with few output channels, for which writing its patches out would cost as
// much as multiplying them. A threadgroup takes 256 pixels by 64 channels, and a thread 8 by 8.

typedef Chunk<float, 4> Floats;

struct DirectParams {
  Im2colParams patch;
  long outputs;
};

// A stage holds 8 input channels, each as a line of pixels and then of weights.
enum { kStageDepth = 8, kStageLine = (kThreads + 64) / 4 + 1, kStage = kStageDepth * kStageLine };

inline Floats floats_at(device const float* p, bool valid) {
  return valid ? read(reinterpret_cast<device const Floats*>(p)) : Floats();
}

template <typename I>
inline void convolve(device const float* x, device const float* w, device float* out,
                     constant DirectParams& params, threadgroup Floats* stages, Position at) {
  constant Im2colParams& p = params.patch;
  const I channels = I(p.channels), outputs = I(params.outputs), rows = I(p.rows);
  const I across = I(p.taps[2]), down = I(p.taps[1]), taps = I(p.taps[0]) * down * across;
  const uint blocks = uint(divide_up(outputs, I(64)));
  const I top = I(at.group / blocks) * kThreads, left = I(at.group % blocks) * 64;
  const I member = I(at.member), weighted = left + member / 2;
  const Patch<I> patch(p, lesser(top + member, rows - 1));
  const bool has_weights = member < 128 && weighted < outputs;
  w += has_weights ? weighted * taps * channels + member % 2 * 4 : 0;

  float sums[8][8] = {};
  I tap = 0, channel = 0, pixel = 0;
  // Each trip loads one stage, and meanwhile multiplies the one before.
  NUVEC_ROLLED for (uint trip = 0;; trip++) {
    const bool more = tap < taps;
    if (channel == 0) {
      const I plane = patch.step(p, patch.image, 0, tap / across / down);
      pixel = patch.step(p, patch.step(p, plane, 1, tap / across % down), 2, tap % across);
    }
    const bool inside = more && pixel >= 0;
    device const float* from = x + (inside ? pixel * channels + channel : 0);
    const Floats low = floats_at(from, inside), high = floats_at(from + 4, inside),
                 weights = floats_at(w + trip * kStageDepth, more && has_weights);
    if (trip) {
      threadgroup const Floats* ready = stages + (trip - 1) % 2 * kStage;
      NUVEC_UNROLL for (int d = 0; d < kStageDepth; d++) {
        Floats a[2], b[2];
        NUVEC_UNROLL for (int h = 0; h < 2; h++) {
          a[h] = read(ready + d * kStageLine + 32 * h + at.member / 8);
          b[h] = read(ready + d * kStageLine + 64 + 8 * h + at.member % 8);
        }
        NUVEC_UNROLL for (int n = 0; n < 64; n++) {
          const int i = n / 8, j = n % 8;
          sums[i][j] = multiply_add(a[i / 4].at[i % 4], b[j / 4].at[j % 4], sums[i][j]);
        }
      }
    }
    if (!more) break;
    threadgroup float* next = reinterpret_cast<threadgroup float*>(stages + trip % 2 * kStage);
    NUVEC_UNROLL for (int d = 0; d < 4; d++) {
      next[4 * kStageLine * d + member] = low.at[d];
      next[4 * kStageLine * (d + 4) + member] = high.at[d];
      if (member < 128)
        next[4 * kStageLine * (d + member % 2 * 4) + kThreads + member / 2] = weights.at[d];
    }
    barrier();
    channel += kStageDepth;
    if (channel == channels) {
      channel = 0;
      tap++;
    }
  }
  NUVEC_UNROLL for (int n = 0; n < 16; n++) {
    const int i = n / 2, j = n % 2 * 4;
    const I row = top + i / 4 * 128 + member / 8 * 4 + i % 4,
            column = left + 8 * j + member % 8 * 4;
    if (row < rows && column < outputs)
      write(reinterpret_cast<device Floats*>(out + row * outputs + column),
            Floats{{sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]}});
  }
}
