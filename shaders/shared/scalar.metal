// Element types, and the scalar arithmetic that every back end must define alike.

struct Float16 {
  ushort bits;
};
struct BFloat16 {
  ushort bits;
};

template <typename F>
struct ComplexOf {
  F re, im;
  ComplexOf() = default;
#ifdef __METAL_VERSION__
  ComplexOf() threadgroup = default;
#endif
  explicit ComplexOf(F real) : re(real), im(0) {}
  ComplexOf(F real, F imaginary) : re(real), im(imaginary) {}
};
typedef ComplexOf<float> Complex;
#ifdef NUVEC_HAS_DOUBLE
typedef ComplexOf<double> WideComplex;
#endif

inline float infinity() { return as_type<float>(0x7f800000u); }

// The type in which an element in memory is computed.
template <typename S>
struct Value {
  typedef S type;
};
template <>
struct Value<Float16> {
  typedef float type;
};
template <>
struct Value<BFloat16> {
  typedef float type;
};

template <typename S>
inline S widen(S x) {
  return x;
}
inline float widen(Float16 x) { return half_to_float(x.bits); }
inline float widen(BFloat16 x) { return as_type<float>(uint(x.bits) << 16); }

template <typename S>
inline S narrow(typename Value<S>::type x) {
  return x;
}
template <>
inline Float16 narrow<Float16>(float x) {
  return Float16{float_to_half(x)};
}
template <>
inline BFloat16 narrow<BFloat16>(float x) {
  return BFloat16{float_to_bfloat(x)};
}

// The type in which arithmetic on T wraps around, where a signed overflow would be undefined.
template <typename T>
struct Wrapping {
  typedef T type;
};
template <>
struct Wrapping<bool> {
  typedef uint type;
};
template <>
struct Wrapping<ushort> {
  typedef uint type;
};
template <>
struct Wrapping<int> {
  typedef uint type;
};
template <>
struct Wrapping<long> {
  typedef ulong type;
};

template <typename F>
inline ComplexOf<F> operator+(ComplexOf<F> a, ComplexOf<F> b) {
  return ComplexOf<F>(a.re + b.re, a.im + b.im);
}
template <typename F>
inline ComplexOf<F> operator-(ComplexOf<F> a, ComplexOf<F> b) {
  return ComplexOf<F>(a.re - b.re, a.im - b.im);
}
template <typename F>
inline ComplexOf<F> operator-(ComplexOf<F> a) {
  return ComplexOf<F>(-a.re, -a.im);
}
template <typename F>
inline ComplexOf<F> operator*(ComplexOf<F> a, ComplexOf<F> b) {
  return ComplexOf<F>(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
template <typename F>
inline ComplexOf<F> operator/(ComplexOf<F> a, ComplexOf<F> b) {
  // Scaled by the divisor's larger part, so that its square neither overflows nor vanishes.
  if (b.re == F(0) && b.im == F(0)) return ComplexOf<F>(a.re / F(0), a.im / F(0));
  const bool flat = fabs(b.re) >= fabs(b.im);
  const F re = flat ? F(1) : b.re / b.im, im = flat ? b.im / b.re : F(1);
  const F norm = b.re * re + b.im * im;
  return ComplexOf<F>((a.re * re + a.im * im) / norm, (a.im * re - a.re * im) / norm);
}
template <typename F>
inline bool operator==(ComplexOf<F> a, ComplexOf<F> b) {
  return a.re == b.re && a.im == b.im;
}
// Ordered by the real part, then by the imaginary part.
template <typename F>
inline bool operator<(ComplexOf<F> a, ComplexOf<F> b) {
  return a.re < b.re || (a.re == b.re && a.im < b.im);
}
template <typename F>
inline bool operator<=(ComplexOf<F> a, ComplexOf<F> b) {
  return a < b || a == b;
}

// A float outside an integer type's range saturates and NaN gives 0, where C++ leaves both
// undefined. Types narrower than 32 bits wrap what int32 gives.
template <typename I, typename F>
inline I saturated(F x, F low, F high, I most) {
  F inside = x < high ? x : F(0);
  inside = inside < low ? low : inside;
  return x >= high ? most : I(inside);
}

template <typename R>
struct Converter {
  template <typename T>
  static R from(T x) {
    return R(x);
  }
  template <typename F>
  static R from_float(F x) {
    return R(saturated<int>(x, F(-2147483648.0f), F(2147483648.0f), 2147483647));
  }
};
#define NUVEC_CONVERTER(R, from_integer, from_real) \
  template <>                                       \
  struct Converter<R> {                             \
    template <typename T>                           \
    static R from(T x) {                            \
      return from_integer;                          \
    }                                               \
    template <typename F>                           \
    static R from_float(F x) {                      \
      return from_real;                             \
    }                                               \
  };
NUVEC_CONVERTER(bool, x != T(0), x != F(0))
NUVEC_CONVERTER(uint, uint(x), saturated<uint>(x, F(0), F(4294967296.0f), ~0u))
NUVEC_CONVERTER(ulong, ulong(x), saturated<ulong>(x, F(0), F(18446744073709551616.0f), ~0ul))
NUVEC_CONVERTER(long, long(x),
                saturated<long>(x, F(-9223372036854775808.0f), F(9223372036854775808.0f),
                                long(~0ul >> 1)))
NUVEC_CONVERTER(float, float(x), float(x))
NUVEC_CONVERTER(Complex, Complex(float(x)), Complex(float(x)))

template <typename R, typename T>
inline R convert(T x) {
  return Converter<R>::from(x);
}
template <typename R>
inline R convert(float x) {
  return Converter<R>::from_float(x);
}
#ifdef NUVEC_HAS_DOUBLE
NUVEC_CONVERTER(double, double(x), double(x))
NUVEC_CONVERTER(WideComplex, WideComplex(double(x)), WideComplex(double(x)))
template <typename R>
inline R convert(double x) {
  return Converter<R>::from_float(x);
}
#endif

// The second argument only names the result's type.
template <typename R, typename F>
inline R from_complex(ComplexOf<F> x, R) {
  return convert<R>(x.re);
}
template <typename F>
inline bool from_complex(ComplexOf<F> x, bool) {
  return x.re != F(0) || x.im != F(0);
}
template <typename G, typename F>
inline ComplexOf<G> from_complex(ComplexOf<F> x, ComplexOf<G>) {
  return ComplexOf<G>(G(x.re), G(x.im));
}
template <typename R, typename F>
inline R convert(ComplexOf<F> x) {
  return from_complex(x, R());
}

// A NaN wins.
template <typename T>
inline T larger(T a, T b) {
  return (b < a) | !(a == a) ? a : b;
}
template <typename T>
inline T smaller(T a, T b) {
  return (a < b) | !(a == a) ? a : b;
}

// Integer division rounds down and never traps: x // 0 is 0, x % 0 is x, and the least value
// divided by -1 wraps.
template <typename T>
inline T floor_quotient(T a, T b) {
  typedef typename Wrapping<T>::type U;
  if (b == T(0)) return T(0);
  if (b < T(0) && b == T(-1)) return T(U(0) - U(a));
  return T(a / b - (a % b != 0 && (a < T(0)) != (b < T(0)) ? 1 : 0));
}

template <typename T>
inline T floor_remainder(T a, T b) {
  typedef typename Wrapping<T>::type U;
  return T(U(a) - U(floor_quotient(a, b)) * U(b));
}

template <typename F>
inline F float_remainder(F a, F b) {
  F rest = fmod(a, b);
  return rest == F(0) ? copysign(F(0), b) : (rest < F(0)) != (b < F(0)) ? rest + b : rest;
}

// The quotient that goes with `float_remainder`. a / b itself may round up to a whole number.
template <typename F>
inline F float_quotient(F a, F b) {
  const F plain = a / b;
  if (plain - plain != F(0)) return plain;
  const F rest = fmod(a, b);
  const F whole = rint((a - rest) / b) - F(rest != F(0) && (rest < F(0)) != (b < F(0)));
  return whole == F(0) ? copysign(F(0), plain) : whole;
}

// A negative exponent gives the exact power rounded towards zero.
template <typename T>
inline T integer_power(T base, T exponent) {
  typedef typename Wrapping<T>::type U;
  if (exponent < T(0) && base != T(1) && base != T(-1)) return T(0);
  U result = 1, square = U(base);
  for (ulong bits = exponent < T(0) ? ulong(exponent) & 1 : ulong(exponent); bits; bits >>= 1) {
    if (bits & 1) result = U(result * square);
    square = U(square * square);
  }
  return T(result);
}

// A count that is negative, or not less than the width, shifts everything out.
template <typename T>
inline T shifted_left(T a, T count) {
  typedef typename Wrapping<T>::type U;
  return U(count) < U(8 * sizeof(T)) && !(count < T(0)) ? T(U(a) << count) : T(0);
}

template <typename T>
inline T shifted_right(T a, T count) {
  typedef typename Wrapping<T>::type U;
  return U(count) < U(8 * sizeof(T)) && !(count < T(0)) ? T(a >> count) : T(a < T(0) ? -1 : 0);
}

// How reductions and scatters combine two values.
struct Sum {
  template <typename T>
  static T apply(T a, T b) {
    typedef typename Wrapping<T>::type U;
    return T(U(a) + U(b));
  }
};
struct Product {
  template <typename T>
  static T apply(T a, T b) {
    typedef typename Wrapping<T>::type U;
    return T(U(a) * U(b));
  }
};
struct Largest {
  template <typename T>
  static T apply(T a, T b) {
    return larger(a, b);
  }
};
struct Smallest {
  template <typename T>
  static T apply(T a, T b) {
    return smaller(a, b);
  }
};
struct Latest {
  template <typename T>
  static T apply(T a, T b) {
    return b;
  }
};

// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
struct Words {
  uint first, second;
};

inline Words threefry_round(Words x, uint rotation) {
  x.first += x.second;
  x.second = (x.second << rotation | x.second >> (32 - rotation)) ^ x.first;
  return x;
}

inline Words threefry_four(Words x, bool odd, uint first_key, uint second_key) {
  x = threefry_round(threefry_round(x, odd ? 17 : 13), odd ? 29 : 15);
  x = threefry_round(threefry_round(x, odd ? 16 : 26), odd ? 24 : 6);
  return Words{x.first + first_key, x.second + second_key};
}

inline Words threefry(Words key, Words counter) {
  uint parity = key.first ^ key.second ^ 0x1bd11bdau;
  Words x = {counter.first + key.first, counter.second + key.second};
  x = threefry_four(x, false, key.second, parity + 1);
  x = threefry_four(x, true, parity, key.first + 2);
  x = threefry_four(x, false, key.first, key.second + 3);
  x = threefry_four(x, true, key.second, parity + 4);
  return threefry_four(x, false, parity, key.first + 5);
}
