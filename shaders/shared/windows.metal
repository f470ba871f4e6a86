// The windows of pooling, which both back ends' kernels walk alike.

// Both shapes are (batch, depth, height, width, channels).
struct PoolParams {
  long image[5], pooled[5];
  long window[3], stride[3], padding[3];
  long counts_ties;
};

// A box of one image's pixels: from `first` up to `end` along each spatial axis.
template <typename I>
struct Box {
  I batch, first[3], end[3];

  // The number of the pixel that starts a line of the box, in an array of that shape.
  I line(constant long* shape, I z, I y) const {
    return ((batch * I(shape[1]) + z) * I(shape[2]) + y) * I(shape[3]);
  }
};

// The pixels of the image in the window of a pooled pixel. Padding is left out.
template <typename I>
inline Box<I> window_of(I pixel, constant PoolParams& p) {
  Box<I> box;
  for (int axis = 2; axis >= 0; axis--) {
    const I start = pixel % I(p.pooled[axis + 1]) * I(p.stride[axis]) - I(p.padding[axis]);
    const I end = start + I(p.window[axis]);
    box.first[axis] = start > 0 ? start : I(0);
    box.end[axis] = end < I(p.image[axis + 1]) ? end : I(p.image[axis + 1]);
    pixel /= I(p.pooled[axis + 1]);
  }
  box.batch = pixel;
  return box;
}

// The pooled pixels whose windows hold a pixel of the image.
template <typename I>
inline Box<I> windows_over(I pixel, constant PoolParams& p) {
  Box<I> box;
  for (int axis = 2; axis >= 0; axis--) {
    const I place = pixel % I(p.image[axis + 1]) + I(p.padding[axis]), stride = I(p.stride[axis]);
    const I beyond = place - I(p.window[axis]), end = place / stride + 1;
    box.first[axis] = beyond < 0 ? I(0) : beyond / stride + 1;
    box.end[axis] = end < I(p.pooled[axis + 1]) ? end : I(p.pooled[axis + 1]);
    pixel /= I(p.image[axis + 1]);
  }
  box.batch = pixel;
  return box;
}
