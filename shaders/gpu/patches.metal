// The geometry of a convolution, for kernels that compute their addresses.

// Divides a number below 2^31 with a multiplication.
struct DivisorParams {
  long divisor, factor, shift;
};

// Returns the remainder, and leaves the quotient in `n`.
inline int split_off(thread int& n, constant DivisorParams& by) {
  const int quotient = int(ulong(uint(n)) * uint(by.factor) >> uint(by.shift));
  const int rest = n - quotient * int(by.divisor);
  n = quotient;
  return rest;
}

// An input [images, size[0], size[1], size[2], channels], of which a group has `width` channels.
struct PatchParams {
  long channels, size[3], stride[3], padding[3], dilation[3];
  DivisorParams out[3], taps[3], width;
};

// The input's coordinates, and the number of its pixel, as the sum of two of these.
struct Spot {
  int pixel, at[3];
};

inline Spot spot_of_output(int number, constant PatchParams& p) {
  Spot spot;
  NUVEC_UNROLL for (int axis = 2; axis >= 0; axis--)
    spot.at[axis] = split_off(number, p.out[axis]) * int(p.stride[axis]) - int(p.padding[axis]);
  spot.pixel =
      ((number * int(p.size[0]) + spot.at[0]) * int(p.size[1]) + spot.at[1]) * int(p.size[2]) +
      spot.at[2];
  return spot;
}

inline Spot spot_of_tap(int number, constant PatchParams& p) {
  Spot spot;
  NUVEC_UNROLL for (int axis = 2; axis >= 0; axis--)
    spot.at[axis] = (axis ? split_off(number, p.taps[axis]) : number) * int(p.dilation[axis]);
  spot.pixel = (spot.at[0] * int(p.size[1]) + spot.at[1]) * int(p.size[2]) + spot.at[2];
  return spot;
}

inline bool is_inside(int z, int y, int x, constant PatchParams& p) {
  return (uint(z) < uint(p.size[0])) & (uint(y) < uint(p.size[1])) & (uint(x) < uint(p.size[2]));
}
