// Functions that Metal's library lacks, written once. F is float, or on the CPU a vector of floats,
// so they choose with `pick`, and branch only on `any`. The polynomials are minimax fits over the
// stated range.

template <typename F>
inline F pick(bool condition, F a, F b) {
  return condition ? a : b;
}

inline bool any(bool condition) { return condition; }

template <typename F>
inline F horner(F x, F sum) {
  return sum;
}
template <typename F, typename... Rest>
inline F horner(F x, F sum, float next, Rest... rest) {
  return horner(x, multiply_add(sum, x, F(next)), rest...);
}

template <typename F>
inline F log_one_plus(F x) {
  // The quotient undoes the rounding of 1 + x.
  F sum = F(1.0f) + x;
  return pick((sum == F(1.0f)) | (sum == F(infinity())), x,
              precise::log(sum) * (x / (sum - F(1.0f))));
}

template <typename F>
inline F exp_minus_one(F x) {
  F series = horner(x, F(1.0f / 362880), 1.0f / 40320, 1.0f / 5040, 1.0f / 720, 1.0f / 120,
                    1.0f / 24, 1.0f / 6, 0.5f);
  return pick(fabs(x) < F(0.7f), copysign(multiply_add(series * x, x, x), x),
              precise::exp(x) - F(1.0f));
}

template <typename F>
inline F logistic(F x) {
  F small = precise::exp(-fabs(x));
  return pick(x < F(0.0f), small, F(1.0f)) / (F(1.0f) + small);
}

template <typename F>
inline F error_function(F x) {
  F size = fabs(x);
  // erf(x) / x - 1 in x^2, up to 1; log(erfc(x)) in x - 1, up to 4, where erf rounds to 1.
  F near = horner(x * x, F(7.8891193e-05f), -0.000802084105f, 0.00518953521f, -0.0268544443f,
                  0.112836003f, -0.37612626f, 0.128379166f);
  F far = horner(pick(F(4.0f) < size, F(4.0f), size) - F(1.0f), F(-1.94024906e-05f),
                 0.000277386047f, -0.00198831945f, 0.0100251473f, -0.0415543094f, -0.843108833f,
                 -2.63896751f, -1.84960556f);
  return pick(size < F(1.0f), multiply_add(near, x, x), copysign(F(1.0f) - precise::exp(far), x));
}

// From this size on, the normal distribution's tail and density are 0 as floats.
template <typename F>
inline F normal_distance(F x) {
  return pick(F(15.0f) < fabs(x), F(15.0f), fabs(x));
}

// The standard normal distribution function, to 2e-7. The polynomial is log2 of its tail.
template <typename F>
inline F normal_cdf(F x) {
  F tail = quick_exp2(horner(normal_distance(x), F(2.00242156e-10f), -1.31532989e-08f,
                             3.58773235e-07f, -5.22822529e-06f, 4.27963823e-05f, -0.000169023522f,
                             -0.000208932586f, 0.00717009045f, -0.0525682606f, -0.459187299f,
                             -1.15110707f, -1.0f));
  return pick(x < F(0.0f), tail, F(1.0f) - tail);
}

// The derivative of x * normal_cdf(x).
template <typename F>
inline F gelu_slope(F x) {
  F size = normal_distance(x);
  F density = quick_exp2(multiply_add(size * size, F(-0.72134752f), F(-1.32574806f)));
  return multiply_add(copysign(size, x), density, normal_cdf(x));
}

template <typename F>
inline F inverse_error_function(F x) {
  // The result over x, in w - 2.5 for w up to 5 and in sqrt(w) - 3 beyond.
  F w = -precise::log((F(1.0f) - x) * (F(1.0f) + x));
  F middle =
      horner(w - F(2.5f), F(2.85347905e-08f), 3.43727066e-07f, -3.52885945e-06f, -4.39678115e-06f,
             0.000218602188f, -0.00125370757f, -0.00417770771f, 0.246640727f, 1.50140941f);
  if (!any(!(w < F(5.0f)))) return x * middle;
  F tail = horner(precise::sqrt(w) - F(3.0f), F(-0.000200127441f), 0.000102701837f, 0.00134913449f,
                  -0.00367565476f, 0.00573946349f, -0.00762166921f, 0.00943893567f, 1.00167406f,
                  2.83297682f);
  return x * pick(w == F(infinity()), w, pick(w < F(5.0f), middle, tail));
}

#ifdef NUVEC_HAS_DOUBLE
inline double log_one_plus(double x) { return wide::log1p(x); }
inline double exp_minus_one(double x) { return wide::expm1(x); }
inline double error_function(double x) { return wide::erf(x); }
inline double normal_cdf(double x) { return 0.5 * wide::erfc(x * -0.7071067811865476); }

inline double gelu_slope(double x) {
  const double density = 0.3989422804014327 * precise::exp(-0.5 * x * x);
  return normal_cdf(x) + (density == 0.0 ? 0.0 : x * density);
}

inline double inverse_error_function(double x) {
  double size = fabs(x), rest = 1.0 - size, slope = 1.1283791670955126;  // 2 / sqrt(pi)
  if (!(size < 1.0)) return inverse_error_function(size == 1.0 ? float(x) : 2.0f);
  double y = rest > 1e-6 ? double(inverse_error_function(float(size)))
                         : precise::sqrt(-precise::log(rest));
  // Newton's method; near 1 on log(erfc), which keeps the digits that erf has lost.
  for (int i = 0; i < 6; i++) {
    double density = slope * precise::exp(-y * y), tail = wide::erfc(y);
    y += (size < 0.5 ? size - wide::erf(y) : precise::log(tail / rest) * tail) / density;
  }
  return copysign(y, x);
}
#endif

template <typename F>
inline F log_add_exp(F a, F b) {
  // Equal infinities have no difference.
  F gap = pick(a == b, F(0.0f), -fabs(a - b));
  return pick(a < b, b, a) + log_one_plus(precise::exp(gap));
}
