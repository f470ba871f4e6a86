// Affine quantization of a group of values, which gives the bits of its composed form.

struct QuantizeParams {
  long groups, group, bits;
};

struct Affine {
  float scale, bias, steps;

  // The end of larger size is kept exactly, and so is zero.
  Affine(float low, float high, int bits) : bias(low), steps(float((1 << bits) - 1)) {
    scale = larger((high - low) / steps, 1e-7f);
    if (bits == 1) return;
    const bool from_low = fabs(low) > fabs(high);
    const float edge = from_low ? low : high, step = from_low ? scale : -scale;
    const float zero = rint(edge / step);
    scale = zero == 0.0f ? step : edge / zero;
    bias = zero == 0.0f ? 0.0f : edge;
  }

  // A NaN gives 0.
  uint code(float x) const {
    const float nearest = rint((x - bias) / scale);
    return uint(int(nearest > 0.0f ? (nearest < steps ? nearest : steps) : 0.0f));
  }
};
