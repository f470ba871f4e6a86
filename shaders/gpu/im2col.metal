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
