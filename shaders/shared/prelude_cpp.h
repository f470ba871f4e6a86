// The scalar part of the shader dialect, as C++. The CPU kernels include the shared headers after
// this one, and so does the runner that executes whole shaders on the CPU.
#pragma once

#define NUVEC_ROLLED

namespace nuvec {

typedef unsigned char uchar;
typedef signed char schar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

template <typename To, typename From>
inline To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  To result;
  __builtin_memcpy(&result, &value, sizeof(To));
  return result;
}

#define NUVEC_UNARY(name)                                       \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define NUVEC_BINARY(name)                                                  \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

NUVEC_UNARY(fabs)
NUVEC_UNARY(floor)
NUVEC_UNARY(ceil)
NUVEC_UNARY(trunc)
NUVEC_UNARY(rint)
NUVEC_BINARY(copysign)
NUVEC_BINARY(fmod)

namespace precise {
NUVEC_UNARY(sqrt)
NUVEC_UNARY(exp)
NUVEC_UNARY(exp2)
NUVEC_UNARY(log)
NUVEC_UNARY(log2)
NUVEC_UNARY(log10)
NUVEC_UNARY(sin)
NUVEC_UNARY(cos)
NUVEC_UNARY(tan)
NUVEC_UNARY(sinh)
NUVEC_UNARY(cosh)
NUVEC_UNARY(tanh)
NUVEC_UNARY(asin)
NUVEC_UNARY(acos)
NUVEC_UNARY(atan)
NUVEC_UNARY(asinh)
NUVEC_UNARY(acosh)
NUVEC_UNARY(atanh)
NUVEC_BINARY(pow)
NUVEC_BINARY(atan2)
}  // namespace precise

// Metal has neither these functions nor double.
#define NUVEC_HAS_DOUBLE 1
namespace wide {
NUVEC_UNARY(erf)
NUVEC_UNARY(erfc)
NUVEC_UNARY(log1p)
NUVEC_UNARY(expm1)
}  // namespace wide

inline float quick_exp2(float x) { return precise::exp2(x); }

// a * b + c, rounded once where the processor can.
inline float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

// The conversions have no branches, so that loops over them vectorize.
inline float half_to_float(ushort bits) {
  uint magnitude = bits & 0x7fffu;
  uint normal = (magnitude << 13) + (magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u);
  uint subnormal = as_type<uint>(float(int(magnitude)) * 5.9604644775390625e-8f);
  return as_type<float>((magnitude < 0x400u ? subnormal : normal) | uint(bits & 0x8000u) << 16);
}

inline ushort float_to_half(float value) {
  uint bits = as_type<uint>(value), magnitude = bits & 0x7fffffffu;
  uint normal = (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
  // Beside 0.5 a float's last place is that of a subnormal half, so the addition does the rounding.
  uint subnormal = as_type<uint>(as_type<float>(magnitude) + 0.5f) - 0x3f000000u;
  uint finite = magnitude < 0x38800000u ? subnormal : normal;
  uint beyond = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return ushort((magnitude >= 0x47800000u ? beyond : finite) | (bits >> 16 & 0x8000u));
}

inline ushort float_to_bfloat(float value) {
  uint bits = as_type<uint>(value);
  return ushort(value == value ? (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16 : 0x7fc0u);
}

}  // namespace nuvec
