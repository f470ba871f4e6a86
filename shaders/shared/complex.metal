// The library functions of complex numbers. Infinities, NaN and the sign of zero follow Annex G of
// the C standard, and the inverse functions Kahan's "Branch cuts for complex elementary functions".

template <typename F>
inline bool is_finite(F x) {
  return fabs(x) < F(infinity());
}

// Multiplying by i would lose a zero's sign, and turn an infinity into NaN.
template <typename F>
inline ComplexOf<F> swapped(ComplexOf<F> a) {
  return ComplexOf<F>(a.im, a.re);
}

template <typename F>
inline F hypotenuse(F x, F y) {
  x = fabs(x);
  y = fabs(y);
  if (x == F(infinity()) || y == F(infinity())) return F(infinity());
  const F high = x > y ? x : y, low = x > y ? y : x, ratio = low == high ? F(1) : low / high;
  return high * precise::sqrt(F(1) + ratio * ratio);
}

// log |x + iy|, accurate near the unit circle and beyond the range of the squares.
template <typename F>
inline F log_size(F x, F y) {
  x = fabs(x);
  y = fabs(y);
  if (x == F(infinity()) || y == F(infinity())) return F(infinity());
  const F high = x > y ? x : y, low = x > y ? y : x, ratio = low == high ? F(1) : low / high;
  if (F(0.5f) < high && high < F(2))
    return F(0.5f) * log_one_plus((high - F(1)) * (high + F(1)) + low * low);
  return precise::log(high) + F(0.5f) * log_one_plus(ratio * ratio);
}

// factor * e^x * (cos y + i sin y). e^x alone may overflow where the result does not.
template <typename F>
inline ComplexOf<F> polar(F factor, F x, F y) {
  const F second = x > F(80) ? precise::exp(F(0.5f) * x) : F(1);
  const F first = factor * (x > F(80) ? second : precise::exp(x));
  return ComplexOf<F>(first * precise::cos(y) * second, first * precise::sin(y) * second);
}

template <typename F>
inline bool is_huge(ComplexOf<F> a) {
  return fabs(a.re) > F(1e9f) || fabs(a.im) > F(1e9f);
}

template <typename F>
inline ComplexOf<F> fabs(ComplexOf<F> a) {
  return ComplexOf<F>(hypotenuse(a.re, a.im));
}

template <typename F>
inline ComplexOf<F> direction(ComplexOf<F> a) {
  const F size = hypotenuse(a.re, a.im);
  return size == F(0) ? ComplexOf<F>(F(0)) : ComplexOf<F>(a.re / size, a.im / size);
}

namespace precise {

template <typename F>
inline ComplexOf<F> sqrt(ComplexOf<F> a) {
  const F x = fabs(a.re), y = fabs(a.im);
  if (y == F(infinity())) return ComplexOf<F>(y, a.im);
  // Scaled by a square, so that the sum neither overflows nor loses digits as a subnormal.
  const F root = x > F(1) || y > F(1) ? F(0.5f) : F(4096), scale = root * root;
  const F major = sqrt(F(0.5f) * (hypotenuse(scale * x, scale * y) + scale * x)) / root;
  const F minor = major == F(0) ? F(0) : y / (major + major);
  return a.re >= F(0) ? ComplexOf<F>(major, copysign(minor, a.im))
                      : ComplexOf<F>(minor, copysign(major, a.im));
}

template <typename F>
inline ComplexOf<F> exp(ComplexOf<F> a) {
  if (a.im == F(0)) return ComplexOf<F>(exp(a.re), a.im);
  if (fabs(a.re) == F(infinity()) && !is_finite(a.im))
    return a.re < F(0) ? ComplexOf<F>(F(0)) : ComplexOf<F>(a.re, a.im - a.im);
  return polar(F(1), a.re, a.im);
}

template <typename F>
inline ComplexOf<F> log(ComplexOf<F> a) {
  return ComplexOf<F>(log_size(a.re, a.im), atan2(a.im, a.re));
}
template <typename F>
inline ComplexOf<F> log2(ComplexOf<F> a) {
  return ComplexOf<F>(log_size(a.re, a.im) / log(F(2)), atan2(a.im, a.re) / log(F(2)));
}
template <typename F>
inline ComplexOf<F> log10(ComplexOf<F> a) {
  return ComplexOf<F>(log_size(a.re, a.im) / log(F(10)), atan2(a.im, a.re) / log(F(10)));
}

template <typename F>
inline ComplexOf<F> pow(ComplexOf<F> a, ComplexOf<F> b) {
  const ComplexOf<F> zero(F(0)), one(F(1));
  if (b == zero) return one;
  if (a == zero && b.re > F(0)) return zero;
  if (!(b.im == F(0) && b.re == floor(b.re) && fabs(b.re) < F(100))) return exp(b * log(a));
  // Products keep whole powers exact where they can be.
  int bits = int(fabs(b.re));
  for (; !(bits & 1); bits >>= 1) a = a * a;
  ComplexOf<F> result = a;
  while (bits >>= 1) {
    a = a * a;
    if (bits & 1) result = result * a;
  }
  return b.re < F(0) ? one / result : result;
}

template <typename F>
inline ComplexOf<F> sinh(ComplexOf<F> a) {
  if (a.im == F(0)) return ComplexOf<F>(sinh(a.re), a.im);
  if (!is_finite(a.im) && (a.re == F(0) || fabs(a.re) == F(infinity())))
    return ComplexOf<F>(a.re, a.im - a.im);
  if (!(fabs(a.re) > F(20))) return ComplexOf<F>(sinh(a.re) * cos(a.im), cosh(a.re) * sin(a.im));
  const ComplexOf<F> far = polar(F(0.5f), fabs(a.re), a.im);
  return ComplexOf<F>(copysign(F(1), a.re) * far.re, far.im);
}

template <typename F>
inline ComplexOf<F> cosh(ComplexOf<F> a) {
  const F side = copysign(F(1), a.re);
  if (a.im == F(0)) return ComplexOf<F>(cosh(a.re), side * a.im);
  if (!is_finite(a.im) && a.re == F(0)) return ComplexOf<F>(a.im - a.im);
  if (!is_finite(a.im))
    return ComplexOf<F>(is_finite(a.re) ? a.im - a.im : fabs(a.re), a.im - a.im);
  if (!(fabs(a.re) > F(20))) return ComplexOf<F>(cosh(a.re) * cos(a.im), sinh(a.re) * sin(a.im));
  const ComplexOf<F> far = polar(F(0.5f), fabs(a.re), a.im);
  return ComplexOf<F>(far.re, side * far.im);
}

template <typename F>
inline ComplexOf<F> tanh(ComplexOf<F> a) {
  if (a.im == F(0)) return ComplexOf<F>(tanh(a.re), a.im);
  if (a.re == F(0)) return ComplexOf<F>(a.re, tan(a.im));
  if (fabs(a.re) == F(infinity())) return ComplexOf<F>(copysign(F(1), a.re), copysign(F(0), a.im));
  if (fabs(a.re) > F(20) && is_finite(a.im))
    return ComplexOf<F>(copysign(F(1), a.re),
                        F(4) * sin(a.im) * cos(a.im) * exp(F(-2) * fabs(a.re)));
  const F s = sinh(a.re), c = cos(a.im), norm = s * s + c * c;
  return ComplexOf<F>(s * cosh(a.re) / norm, sin(a.im) * c / norm);
}

template <typename F>
inline ComplexOf<F> asin(ComplexOf<F> a) {
  if (a.re == F(0)) return ComplexOf<F>(a.re, asinh(a.im));
  if (is_huge(a))
    return ComplexOf<F>(atan2(a.re, fabs(a.im)), copysign(log_size(a.re, a.im) + log(F(2)), a.im));
  const ComplexOf<F> below = sqrt(ComplexOf<F>(F(1) - a.re, -a.im)),
                     above = sqrt(ComplexOf<F>(F(1) + a.re, a.im));
  return ComplexOf<F>(atan2(a.re, below.re * above.re - below.im * above.im),
                      asinh(below.re * above.im - below.im * above.re));
}

template <typename F>
inline ComplexOf<F> acos(ComplexOf<F> a) {
  const F height = -asin(a).im;
  if (a.re == F(0)) return ComplexOf<F>(acos(a.re), height);
  if (is_huge(a)) return ComplexOf<F>(atan2(fabs(a.im), a.re), height);
  return ComplexOf<F>(F(2) * atan2(sqrt(ComplexOf<F>(F(1) - a.re, -a.im)).re,
                                   sqrt(ComplexOf<F>(F(1) + a.re, a.im)).re),
                      height);
}

template <typename F>
inline ComplexOf<F> acosh(ComplexOf<F> a) {
  const ComplexOf<F> angle = acos(a);
  return ComplexOf<F>(fabs(angle.im), copysign(angle.re, a.im));
}

template <typename F>
inline ComplexOf<F> atanh(ComplexOf<F> a) {
  const F x = fabs(a.re), y = a.im, rest = F(1) - x;
  if (x == F(0)) return ComplexOf<F>(a.re, atan(y));
  if (is_huge(a)) {
    const F size = hypotenuse(x, y), angle = y == y ? copysign(acos(F(0)), y) : y;
    if (size == F(infinity())) return ComplexOf<F>(copysign(F(0), a.re), angle);
    return ComplexOf<F>(a.re / size / size, angle - y / size / size);
  }
  const F real = x == F(1) && fabs(y) < F(1)
                     ? F(0.5f) * (log_size(F(2), y) - log(fabs(y)))
                     : F(0.25f) * log_one_plus(F(4) * x / (rest * rest + y * y));
  return ComplexOf<F>(copysign(real, a.re), F(0.5f) * atan2(y + y, rest * (F(1) + x) - y * y));
}

#define NUVEC_MIRRORED(name, other)          \
  template <typename F>                      \
  inline ComplexOf<F> name(ComplexOf<F> a) { \
    return swapped(other(swapped(a)));       \
  }
NUVEC_MIRRORED(sin, sinh)
NUVEC_MIRRORED(tan, tanh)
NUVEC_MIRRORED(asinh, asin)
NUVEC_MIRRORED(atan, atanh)

template <typename F>
inline ComplexOf<F> cos(ComplexOf<F> a) {
  return cosh(ComplexOf<F>(-a.im, a.re));
}

}  // namespace precise

template <typename F>
inline ComplexOf<F> log_one_plus(ComplexOf<F> a) {
  if (!(fabs(a.re) < F(0.5f) && fabs(a.im) < F(0.5f)))
    return precise::log(ComplexOf<F>(F(1) + a.re, a.im));
  return ComplexOf<F>(F(0.5f) * log_one_plus(a.re * (F(2) + a.re) + a.im * a.im),
                      precise::atan2(a.im, F(1) + a.re));
}

template <typename F>
inline ComplexOf<F> exp_minus_one(ComplexOf<F> a) {
  const ComplexOf<F> whole = precise::exp(a);
  if (!(fabs(a.re) < F(1))) return ComplexOf<F>(whole.re - F(1), whole.im);
  const F sine = precise::sin(F(0.5f) * a.im);
  return ComplexOf<F>(exp_minus_one(a.re) * precise::cos(a.im) - F(2) * sine * sine, whole.im);
}

template <typename F>
inline ComplexOf<F> logistic(ComplexOf<F> a) {
  const ComplexOf<F> one(F(1)), small = precise::exp(a.re < F(0) ? a : -a);
  return (a.re < F(0) ? small : one) / (one + small);
}

template <typename F>
inline ComplexOf<F> log_add_exp(ComplexOf<F> a, ComplexOf<F> b) {
  const ComplexOf<F> high = a < b ? b : a, low = a < b ? a : b;
  return low.re == -F(infinity()) ? high : high + log_one_plus(precise::exp(low - high));
}

// Combines two values of a running logsumexp.
struct LogSum {
  template <typename T>
  static T apply(T a, T b) {
    return log_add_exp(a, b);
  }
};
