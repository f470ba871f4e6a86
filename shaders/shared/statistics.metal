// The special functions of statistics. F is float, double, or on the CPU a vector of floats, as in
// `special.metal`. The polynomials interpolate at Chebyshev's nodes over the stated range.

namespace statistics {

#ifdef NUVEC_HAS_DOUBLE
#define NUVEC_REAL(x) F(x)
#else
#define NUVEC_REAL(x) F(x##f)
#endif

template <typename F>
inline F not_a_number() {
  return F(as_type<float>(0x7fc00000u));
}

// A polynomial, from its highest coefficient down.
template <typename F, typename... Rest>
inline F series(F x, float first, Rest... rest) {
  return horner(x, F(first), rest...);
}
#ifdef NUVEC_HAS_DOUBLE
inline double series(double x, double sum) { return sum; }
template <typename... Rest>
inline double series(double x, double sum, double next, Rest... rest) {
  return series(x, sum * x + next, rest...);
}
#endif

// lgamma(2 + t) / t, and digamma(1.5 + t) over the distance from its root, for |t| up to 0.5.
template <typename F>
inline F log_gamma_near_two(F t) {
  return series(t, -0.000250562036f, 0.000570251257f, -0.00118748483f, 0.00287886872f,
                -0.00738592073f, 0.0205816254f, -0.0673522949f, 0.322467029f, 0.422784328f);
}
template <typename F>
inline F digamma_near_root(F t) {
  return series(t, 0.0109025883f, -0.0163736194f, 0.0171149895f, -0.0257868841f, 0.0408500284f,
                -0.0620559789f, 0.0949846879f, -0.148398861f, 0.240542531f, -0.423627496f,
                0.951055884f);
}

// What Stirling's series adds to (x - 0.5) log x - x + log(2 pi) / 2, from x = 8 on, in r = 1 / x.
template <typename F>
inline F stirling(F r) {
  return r * series(r * r, 1.0f / 1260, -1.0f / 360, 1.0f / 12);
}
// log x - digamma(x), likewise.
template <typename F>
inline F digamma_below_log(F r) {
  return r * (F(0.5f) + r * series(r * r, 1.0f / 252, -1.0f / 120, 1.0f / 12));
}

// x less digamma's root, where `shift` has been taken from both.
template <typename F>
inline F from_root(F x, F shift) {
  return x - (F(1.46163213f) - shift) - F(1.24381499e-08f);
}

#ifdef NUVEC_HAS_DOUBLE
inline double log_gamma_near_two(double t) {
  return series(t, 2.7475390051909663e-07, -5.811277768921246e-07, 9.242852225162277e-07,
                -1.9743106888421067e-06, 4.3828545383846665e-06, -9.45628851510172e-06,
                2.050601970174762e-05, -4.4923727564247656e-05, 9.945761692157133e-05,
                -0.00022315497746292723, 0.0005096695196526673, -0.0011927539009983087,
                0.002890510330865901, -0.007385551028935545, 0.02058080842778338,
                -0.06735230105319563, 0.3224670334241132, 0.42278433509846713);
}
inline double digamma_near_root(double t) {
  return series(t, -0.00017312261802727394, 0.00025968482126430747, -0.00015148586836773365,
                0.0002272331660987376, -0.0004821990530566789, 0.0007233266279287554,
                -0.0010376374098418604, 0.0015566317474486838, -0.002345267632540769,
                0.003519006401502276, -0.005279964873257405, 0.007926944646403797,
                -0.011908218001568644, 0.0179072524394512, -0.02697579675613825,
                0.04076083381242074, -0.061922133273064534, 0.09498872445494122,
                -0.14840492305390884, 0.2405424842407742, -0.4236274212814605, 0.951055876031833);
}
inline double stirling(double r) {
  return r * series(r * r, -3617.0 / 122400, 1.0 / 156, -691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                    1.0 / 1260, -1.0 / 360, 1.0 / 12);
}
inline double digamma_below_log(double r) {
  return r * (0.5 + r * series(r * r, -3617.0 / 8160, 1.0 / 12, -691.0 / 32760, 1.0 / 132,
                               -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12));
}
inline double from_root(double x, double shift) {
  return x - (1.4616321449683622 - shift) - 9.549995429965697e-17;
}
#endif

// lgamma of x, which is not negative. Below 8 the recurrence takes it to within 0.5 of 2.
template <typename F>
inline F log_gamma_of_size(F x) {
  const F whole = rint(x), t = x - whole;
  F factors = pick(whole == F(0.0f), x * x + x, pick(whole == F(1.0f), x, F(1.0f)));
  for (int k = 2; k < 8; k++)
    factors = factors * pick(F(float(k)) < whole, t + F(float(k)), F(1.0f));
  const F logarithm = precise::log(pick(x < F(8.0f), factors, x));
  const F near = t * log_gamma_near_two(t) + pick(whole < F(2.0f), -logarithm, logarithm);
  const F rest = NUVEC_REAL(0.41893853320467274) + stirling(F(1.0f) / x);
  return pick(x < F(8.0f), near + F(0.0f), (x - F(0.5f)) * (logarithm - F(1.0f)) + rest);
}

// sin(pi r) / pi for |r| up to 0.5. The product with pi would round a subnormal number coarsely.
template <typename F>
inline F sine_over_pi(F r) {
  const F pi = NUVEC_REAL(3.141592653589793);
  return pick(fabs(r) < F(1e-10f), r, precise::sin(pi * r) / pi);
}

template <typename F>
inline F log_gamma(F x) {
  const F y = log_gamma_of_size(pick(x < F(0.0f), F(1.0f) - x, x));
  if (!any(x < F(0.0f))) return y;
  const F r = fabs(x - rint(x));
  return pick(x < F(0.0f), pick(F(0.0f) < r, -precise::log(sine_over_pi(r)) - y, F(infinity())), y);
}

// digamma of x, which is not negative. Below 8 the recurrence takes it to between 1 and 2.
template <typename F>
inline F digamma_of_size(F x) {
  const F whole = floor(x), part = x - whole;
  // The sum of 1 / (part + k), as one quotient.
  F above = pick(whole == F(0.0f), F(-1.0f), F(0.0f)), below = pick(whole == F(0.0f), x, F(1.0f));
  for (int k = 1; k < 7; k++) {
    const F factor = part + F(float(k));
    above = pick(F(float(k)) < whole, above * factor + below, above);
    below = pick(F(float(k)) < whole, below * factor, below);
  }
  const F near = from_root(part, F(1.0f)) * digamma_near_root(part - F(0.5f)) + above / below;
  return pick(x < F(8.0f), near, precise::log(x) - digamma_below_log(F(1.0f) / x));
}

template <typename F>
inline F digamma(F x) {
  const F y = digamma_of_size(pick(x < F(0.0f), F(1.0f) - x, x));
  if (!any(x < F(0.0f))) return y;
  const F r = x - rint(x),
          cosine = precise::sin(NUVEC_REAL(3.141592653589793) * (F(0.5f) - fabs(r)));
  return pick(x < F(0.0f), pick(r == F(0.0f), not_a_number<F>(), y - cosine / sine_over_pi(r)), y);
}

// erfc(x) exp(x^2) for x from 0 on. Times x + 0.5 it is a polynomial in q, for q from -1 to 1.
template <typename F>
inline F scaled_erfc(F x) {
  const F q = F(1.0f) - F(4.0f) / (x + F(2.0f));
  return series(q, 3.40375736e-05f, 8.042017e-05f, -0.000185464203f, -0.00069790252f, 0.0006152516f,
                0.00434462633f, -0.00401236955f, -0.0271059982f, 0.0820252523f, -0.0830155462f,
                -0.0463819094f, 0.638489187f) /
         (x + F(0.5f));
}

// factor exp(-scale x^2), where scale is 1 or 0.5. The square of x's first bits is exact.
template <typename F>
inline F times_gaussian(F factor, F x, float scale) {
  const F size = pick(F(15.0f) < fabs(x), F(15.0f), fabs(x));
  const F first = rint(size * F(256.0f)) * F(1.0f / 256),
          rest = (first - size) * (first + size) * F(scale);
  const F corrected =
      multiply_add(factor * rest, series(rest, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f), factor);
  return corrected * precise::exp(first * first * F(-scale));
}

template <typename F>
inline F erfc(F x) {
  const F tail = times_gaussian(scaled_erfc(fabs(x)), x, 1.0f);
  return pick(x < F(0.0f), F(2.0f) - tail, tail);
}

template <typename F>
inline F log_ndtr(F x) {
  const F scaled = F(0.5f) * scaled_erfc(fabs(x) * F(0.707106781f));
  return pick(x < F(0.0f), precise::log(scaled) - F(0.5f) * x * x,
              log_one_plus(-times_gaussian(scaled, x, 0.5f)));
}

// Up to 5 these are series in x^2 / 4, and beyond it in 1 / x.
template <typename F>
inline F i0e(F x) {
  const F size = fabs(x), y = F(0.25f) * x * x;
  const F near = series(y, 8.36026859e-10f, 3.70156847e-08f, 1.94173526e-06f, 6.94066912e-05f,
                        0.00173617166f, 0.0277777296f, 0.25f, 1.0f, 1.0f);
  const F far = series(F(1.0f) / size, -108.188263f, 59.4417305f, -11.1319122f, 1.13521028f,
                       -0.00240473379f, 0.0301490389f, 0.0280458499f, 0.0498677641f, 0.398942292f);
  return pick(size < F(5.0f), near * precise::exp(-size), far / precise::sqrt(size));
}

template <typename F>
inline F i1e(F x) {
  const F size = fabs(x), y = F(0.25f) * x * x;
  const F near = F(0.5f) * size *
                 series(y, 6.65920608e-09f, 2.59921364e-07f, 1.16422661e-05f, 0.000347071211f,
                        0.00694460282f, 0.0833332688f, 0.5f, 1.0f);
  const F far = series(F(1.0f) / size, 126.209259f, -71.4420776f, 14.0755081f, -1.54140651f,
                       0.0173440743f, -0.0429262854f, -0.0467250384f, -0.149603486f, 0.398942292f);
  return copysign(pick(size < F(5.0f), near * precise::exp(-size), far / precise::sqrt(size)), x);
}

#ifdef NUVEC_HAS_DOUBLE
inline double erfc(double x) { return wide::erfc(x); }

inline double log_ndtr(double x) {
  const double tail = 0.5 * wide::erfc(fabs(x) * 0.7071067811865476);
  if (!(x < -30.0)) return x < 0.0 ? precise::log(tail) : wide::log1p(-tail);
  const double rest =
      series(1.0 / (x * x), -135135.0, 10395.0, -945.0, 105.0, -15.0, 3.0, -1.0, 1.0);
  return precise::log(rest / -x) - 0.9189385332046727 - 0.5 * x * x;
}

// Of order 0 or 1, and for x from 0 on: by the power series, or from 20 on the asymptotic one.
inline double scaled_bessel(int order, double x) {
  double term = 1.0, sum = 1.0;
  for (int k = 1; k < 40 && fabs(term) > 1e-17 * sum; k++) {
    term *= x < 20.0 ? 0.25 * x * x / (k * (k + order))
                     : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k * x);
    sum += term;
  }
  if (x < 20.0) return sum * (order ? 0.5 * x : 1.0) * precise::exp(-x);
  return sum * 0.3989422804014327 / precise::sqrt(x);
}
inline double i0e(double x) { return scaled_bessel(0, fabs(x)); }
inline double i1e(double x) { return copysign(scaled_bessel(1, fabs(x)), x); }
#endif

}  // namespace statistics
