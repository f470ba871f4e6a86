// im2col: the patches of a convolution, as the rows of a matrix. A thread copies one unit of the
// channels for each tap of one row. T is any type of the units' size.

template <typename T, typename I>
inline void im2col(device const T* x, device T* out, constant Im2colParams& p, Position at) {
  const I channels = I(p.channels), width = I(p.group_width);
  const I row = thread_number<I>(at) / channels, channel = thread_number<I>(at) % channels;
  if (row >= I(p.rows)) return;
  const I taps = I(p.taps[0] * p.taps[1] * p.taps[2]);
  const Patch<I> patch(p, I(p.first) + row);
  out += (row * channels + channel - channel % width) * taps + channel % width;
  NUVEC_ROLLED for (I i = 0; i < I(p.taps[0]); i++) {
    const I plane = patch.step(p, patch.image, 0, i);
    NUVEC_ROLLED for (I j = 0; j < I(p.taps[1]); j++) {
      const I line = patch.step(p, plane, 1, j);
      for (I k = 0; k < I(p.taps[2]); k++, out += width) {
        const I pixel = patch.step(p, line, 2, k);
        write(out, pixel < 0 ? T() : read(x + pixel * channels + channel));
      }
    }
  }
}

// im2col along the last axis alone, where a patch is a stretch of the line. All count elements.
struct FoldParams {
  long lines, length, outputs, stride, padding, used, width;  // `used` of `width`; then zeros
};

// A thread writes one chunk.
template <typename T, typename I>
inline void fold_taps(device const T* x, device T* out, constant FoldParams& p, Position at) {
  enum { kWidth = 16 / sizeof(T) };
  const I task = thread_number<I>(at), chunks = I(p.width) / kWidth;
  const I line = task / chunks / I(p.outputs), first = task % chunks * kWidth;
  if (line >= I(p.lines)) return;
  const I start = task / chunks % I(p.outputs) * I(p.stride) - I(p.padding) + first;
  x += line * I(p.length);
  Chunk<T, kWidth> chunk;
  NUVEC_UNROLL for (int j = 0; j < kWidth; j++) {
    const bool exists = first + j < I(p.used) && start + j >= 0 && start + j < I(p.length);
    chunk.at[j] = exists ? x[start + j] : T(0);
  }
  store<true>(out + task * kWidth, 1, kWidth, chunk);
}
