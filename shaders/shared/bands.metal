// The banded matrices of resampling, which both back ends' kernels read alike.

// Both shapes are (batch, depth, height, width, channels). Each spatial axis has a matrix in the
// table, with a row for each new position: the first old one, their count, and `widths` weights.
struct ResampleParams {
  long image[5], result[5];
  long starts[3], widths[3];
};

// `weights` is a position in the table.
template <typename I>
struct Band {
  I first, count, weights;
};

// It is clamped into the image, since a file can hold any table.
template <typename I, typename Table>
inline Band<I> band_of(Table table, constant ResampleParams& p, int axis, I position) {
  const I width = I(p.widths[axis]), length = I(p.image[axis + 1]);
  const I row = I(p.starts[axis]) + position * (width + 2);
  Band<I> band = {I(table[row]), I(table[row + 1]), row + 2};
  band.first = band.first < 0 ? I(0) : band.first < length ? band.first : length;
  band.count = band.count < 0 ? I(0) : band.count < width ? band.count : width;
  band.count = band.count < length - band.first ? band.count : length - band.first;
  return band;
}
