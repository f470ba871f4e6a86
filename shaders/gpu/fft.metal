// Fourier transforms along the middle axis of [outer, length, inner], one launch per factor of the
// length (Stockham's order, which needs no reversal of digits).

struct RootParams {
  long count, period;
  long squared, inverse;
};

// out[i] = e^(∓2πi k / period), where k is i or its square.
template <typename F>
inline void unit_roots(device ComplexOf<F>* out, constant RootParams& p, Position at) {
  const long i = thread_number<long>(at);
  if (i >= p.count) return;
  // Whole quarter turns come off exactly, so that the angle is small.
  const long k = (p.squared ? i * i : i) % p.period, quarters = (4 * k + p.period / 2) / p.period;
  const F angle = F(4 * k - quarters * p.period) / F(p.period) * precise::acos(F(0));
  ComplexOf<F> root(precise::cos(angle), precise::sin(angle));
  if (quarters & 1) root = ComplexOf<F>(-root.im, root.re);
  if (quarters & 2) root = -root;
  write(out + i, ComplexOf<F>(root.re, p.inverse ? root.im : -root.im));
}

enum { kMaxRadix = 16 };

struct FourierParams {
  long outer, length, inner;
  long radix, done;  // this pass's factor, and the product of those before it
};

// A thread combines `radix` elements.
template <typename F, typename I>
inline void fourier_pass(device const ComplexOf<F>* x, device const ComplexOf<F>* roots,
                         device ComplexOf<F>* out, constant FourierParams& p, Position at) {
  const int radix = int(p.radix);
  const I inner = I(p.inner), done = I(p.done), parts = I(p.length) / radix;
  const I task = thread_number<I>(at), row = task / inner / parts, j = task / inner % parts;
  if (row >= I(p.outer)) return;
  const I first = row * I(p.length) * inner + task % inner, k = j % done, turn = k * (parts / done);
  ComplexOf<F> terms[kMaxRadix];
  NUVEC_UNROLL for (int q = 0; q < kMaxRadix; q++) {
    if (q < radix) terms[q] = read(x + first + (j + q * parts) * inner);
    if (q < radix && q && k) terms[q] = terms[q] * read(roots + q * turn);
  }
  NUVEC_ROLLED for (int t = 0; t < radix; t++) {
    ComplexOf<F> sum = terms[0];
    int power = 0;
    NUVEC_UNROLL for (int q = 1; q < kMaxRadix; q++) {
      power += power + t < radix ? t : t - radix;
      if (q < radix) sum = sum + (power ? terms[q] * read(roots + power * parts) : terms[q]);
    }
    write(out + first + ((j - k) * radix + k + t * done) * inner, sum);
  }
}

struct ChirpParams {
  long outer, inner, given, length;
  long used, mirrored;  // how many places have a factor, and whether the far end has them too
  long shrink;
};

// The steps of Bluestein's method around its transforms: x[outer, given, inner] times a factor per
// place over `shrink`, padded with zeros or cut to `length`. With `mirrored`, the factors'
// conjugates.
template <typename F>
inline void chirp(device const ComplexOf<F>* x, device const ComplexOf<F>* factors,
                  device ComplexOf<F>* out, constant ChirpParams& p, Position at) {
  const long task = thread_number<long>(at), row = task / p.inner / p.length;
  if (row >= p.outer) return;
  long j = task / p.inner % p.length;
  if (p.mirrored && j >= p.used) j = p.length - j;
  ComplexOf<F> value(F(0));
  if (j < p.used) {
    value = read(factors + j);
    value = p.mirrored ? ComplexOf<F>(value.re, -value.im)
                       : value * read(x + (row * p.given + j) * p.inner + task % p.inner);
  }
  write(out + task, ComplexOf<F>(value.re / F(p.shrink), value.im / F(p.shrink)));
}
