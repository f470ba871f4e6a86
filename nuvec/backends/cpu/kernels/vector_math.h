// The library functions over whole vectors. A lane's result never depends on its neighbours.
// The polynomials are minimax fits over the reduced range.
#pragma once
#include "vector.h"

namespace nuvec {
namespace precise {

template <typename... Rest>
inline Floats series(Floats x, Floats sum, Rest... rest) {
  ((sum = multiply_add(sum, x, Floats(rest))), ...);
  return sum;
}

inline Floats sqrt(Floats x) { return square_root(x); }

inline Floats exp(Floats x) {
  // x = n log 2 + r. The bounds give 0 and infinity, and let a NaN through.
  x = minimum(89.0f, maximum(-104.0f, x));
  Floats shifter = 12582912.0f, shifted = multiply_add(x, 1.44269504f, shifter),
         n = shifted - shifter;
  Floats r = multiply_add(n, 2.12194440e-4f, multiply_add(n, -0.693359375f, x));
  Floats near =
      series(r, 0.00139504706f, 0.00836888142f, 0.041666206f, 0.166665196f, 0.5f, 1.0f, 1.0f);
#if defined(__AVX512F__)
  return (FloatLanes)_mm512_scalef_ps(near.v, n.v);
#else
  // 2^n in two factors, since n alone may be outside the range of normal floats.
  Ints power = (Ints)(bits_of(shifted) - bits_of(shifter)), half = power >> 1;
  return near * from_bits((Uints)(half + 127) << 23) * from_bits((Uints)(power - half + 127) << 23);
#endif
}

// `per_two` times the exponent of x, plus `per_e` times the natural logarithm of what is left.
inline Floats logarithm(Floats x, float per_two, float per_two_rest, float per_e) {
  Ints tiny = x < 1.17549435e-38f;
  Uints bits = bits_of(pick(tiny, x * 8388608.0f, x));
  // x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  Ints power = (Ints)(bits - 0x3f3504f3u) >> 23;
  Floats f = from_bits(bits - ((Uints)power << 23)) - 1.0f;
  Floats n = __builtin_convertvector(power + (tiny & -23), FloatLanes);
  Floats rest = series(f, 0.0691717267f, -0.11790897f, 0.118727311f, -0.123841912f, 0.142186895f,
                       -0.166692585f, 0.200022236f, -0.249999866f, 0.333333105f, -0.5f);
  Floats near = multiply_add(rest * f, f, f);
  Floats result = multiply_add(n, per_two, multiply_add(n, per_two_rest, near * per_e));
  Floats special = pick(x == 0.0f, -__builtin_inff(), pick(x < 0.0f, __builtin_nanf(""), x));
  return pick((Floats(0.0f) < x) & (x < __builtin_inff()), result, special);
}
inline Floats log(Floats x) { return logarithm(x, 0.693359375f, -2.12194440e-4f, 1.0f); }
inline Floats log2(Floats x) { return logarithm(x, 1.0f, 0.0f, 1.44269504f); }
inline Floats log10(Floats x) { return logarithm(x, 0.30078125f, 2.48745664e-4f, 0.434294482f); }

inline Floats tanh(Floats x) {
  Floats size = fabs(x), square = x * x;
  Floats near =
      series(square, -0.0057254089f, 0.0206584334f, -0.0537460744f, 0.13331525f, -0.333332866f);
  Floats far = 1.0f - 2.0f / (exp(minimum(20.0f, size + size)) + 1.0f);
  return copysign(pick(size < 0.6245f, multiply_add(near * square, size, size), far), x);
}

// sin(x + quarters * pi / 2).
inline Floats shifted_sine(Floats x, int quarters) {
  typedef double Doubles __attribute__((vector_size(8 * kLanes)));
  Ints reducible = fabs(x) < 1e6f;
  Floats safe = pick(reducible, x, 0.0f), n = rint(safe * 0.636619772f);
  // The first part of pi / 2 has 33 bits, so its product with n is exact.
  Doubles turns = __builtin_convertvector(n.v, Doubles);
  Doubles left = __builtin_convertvector(safe.v, Doubles) - turns * 1.5707963267341256;
  Floats r = __builtin_convertvector(left - turns * 6.077100506506192e-11, FloatLanes), z = r * r;
  Floats sine = multiply_add(series(z, -0.000195175133f, 0.00833217986f, -0.166666552f) * z, r, r);
  Floats cosine = series(z, 2.44393941e-05f, -0.0013887377f, 0.0416666456f, -0.5f, 1.0f);
  Ints quadrant = __builtin_convertvector(n.v, Ints) + quarters;
  Floats result =
      from_bits(bits_of(pick((quadrant & 1) != 0, cosine, sine)) ^ (Uints)(quadrant & 2) << 30);
  if (!any(~reducible)) return result;
  return pick(reducible, result,
              each_lane(x, [=](float lane) { return quarters ? cos(lane) : sin(lane); }));
}
inline Floats sin(Floats x) { return pick(x == 0.0f, x, shifted_sine(x, 0)); }
inline Floats cos(Floats x) { return shifted_sine(x, 1); }

}  // namespace precise

inline Floats quick_exp2(Floats x) { return precise::exp(x * 0.693147181f); }

}  // namespace nuvec
