// A vector of floats as wide as this build's level allows.
#pragma once
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(NUVEC_NEON)
#include <arm_neon.h>
#endif

#include "prelude_cpp.h"

namespace nuvec {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float FloatLanes __attribute__((vector_size(4 * kLanes)));
typedef int Ints __attribute__((vector_size(4 * kLanes)));  // also a mask: each lane 0 or -1
typedef uint Uints __attribute__((vector_size(4 * kLanes)));
typedef ushort Shorts __attribute__((vector_size(2 * kLanes)));

struct Floats {
  FloatLanes v;
  Floats() = default;
  Floats(FloatLanes lanes) : v(lanes) {}
  Floats(float x) : v(x - FloatLanes{}) {}
};

inline Floats operator+(Floats a, Floats b) { return a.v + b.v; }
inline Floats operator-(Floats a, Floats b) { return a.v - b.v; }
inline Floats operator*(Floats a, Floats b) { return a.v * b.v; }
inline Floats operator/(Floats a, Floats b) { return a.v / b.v; }
inline Floats operator-(Floats a) { return -a.v; }
inline Ints operator<(Floats a, Floats b) { return a.v < b.v; }
inline Ints operator==(Floats a, Floats b) { return a.v == b.v; }

inline Uints bits_of(Floats x) { return (Uints)x.v; }
inline Floats from_bits(Uints bits) { return (FloatLanes)bits; }
inline Floats pick(Ints mask, Floats a, Floats b) { return mask ? a.v : b.v; }
inline Floats fabs(Floats x) { return from_bits(bits_of(x) & 0x7fffffffu); }
inline Floats copysign(Floats size, Floats sign) {
  return from_bits((bits_of(size) & 0x7fffffffu) | (bits_of(sign) & 0x80000000u));
}
// These two give `b` where either is NaN.
inline Floats maximum(Floats a, Floats b) { return a.v > b.v ? a.v : b.v; }
inline Floats minimum(Floats a, Floats b) { return a.v < b.v ? a.v : b.v; }

template <typename Vector, typename T>
inline Vector read_lanes(const T* p) {
  Vector x;
  __builtin_memcpy(&x, p, sizeof x);
  return x;
}
inline Floats load(const float* p) { return read_lanes<FloatLanes>(p); }
inline void store(float* p, Floats x) { __builtin_memcpy(p, &x.v, sizeof x.v); }

template <typename Function>
inline Floats each_lane(Floats x, Function function) {
  for (int i = 0; i < kLanes; i++) x.v[i] = function(x.v[i]);
  return x;
}

#if defined(__AVX512F__)
#define NUVEC_ROUND(x, mode) (FloatLanes) _mm512_roundscale_ps(x.v, mode | _MM_FROUND_NO_EXC)
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return (FloatLanes)_mm512_fmadd_ps(a.v, b.v, c.v);
}
inline Floats square_root(Floats x) { return (FloatLanes)_mm512_sqrt_ps(x.v); }
inline bool any(Ints mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
inline Uints load_shorts(const ushort* p) {
  return (Uints)_mm512_cvtepu16_epi32(read_lanes<__m256i>(p));
}
inline Shorts to_shorts(Uints x) { return (Shorts)_mm512_cvtepi32_epi16((__m512i)x); }
inline Floats load_half(const ushort* p) {
  return (FloatLanes)_mm512_cvtph_ps(read_lanes<__m256i>(p));
}
inline Shorts to_halves(Floats x) {
  return (Shorts)_mm512_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT);
}
#elif defined(__AVX2__)
#define NUVEC_ROUND(x, mode) (FloatLanes) _mm256_round_ps(x.v, mode | _MM_FROUND_NO_EXC)
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return (FloatLanes)_mm256_fmadd_ps(a.v, b.v, c.v);
}
inline Floats square_root(Floats x) { return (FloatLanes)_mm256_sqrt_ps(x.v); }
inline bool any(Ints mask) { return _mm256_movemask_ps((__m256)mask); }
inline Uints load_shorts(const ushort* p) {
  return (Uints)_mm256_cvtepu16_epi32(read_lanes<__m128i>(p));
}
inline Shorts to_shorts(Uints x) {
  return (Shorts)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                  _mm256_extracti128_si256((__m256i)x, 1));
}
inline Floats load_half(const ushort* p) {
  return (FloatLanes)_mm256_cvtph_ps(read_lanes<__m128i>(p));
}
inline Shorts to_halves(Floats x) {
  return (Shorts)_mm256_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT);
}
#else
inline bool any(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
inline Uints load_shorts(const ushort* p) {
  return __builtin_convertvector(read_lanes<Shorts>(p), Uints);
}
inline Shorts to_shorts(Uints x) { return __builtin_convertvector(x, Shorts); }
#if defined(NUVEC_NEON)
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return (FloatLanes)vfmaq_f32((float32x4_t)c.v, (float32x4_t)a.v, (float32x4_t)b.v);
}
inline Floats square_root(Floats x) { return (FloatLanes)vsqrtq_f32((float32x4_t)x.v); }
inline Floats load_half(const ushort* p) {
  return (FloatLanes)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}
inline Shorts to_halves(Floats x) {
  return (Shorts)vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)x.v));
}
#else
inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats square_root(Floats x) {
  return each_lane(x, [](float lane) { return __builtin_sqrtf(lane); });
}
inline Floats load_half(const ushort* p) {
  return FloatLanes{half_to_float(p[0]), half_to_float(p[1]), half_to_float(p[2]),
                    half_to_float(p[3])};
}
inline Shorts to_halves(Floats x) {
  return Shorts{float_to_half(x.v[0]), float_to_half(x.v[1]), float_to_half(x.v[2]),
                float_to_half(x.v[3])};
}
#endif
#endif

#ifdef NUVEC_ROUND
inline Floats rint(Floats x) { return NUVEC_ROUND(x, _MM_FROUND_TO_NEAREST_INT); }
inline Floats floor(Floats x) { return NUVEC_ROUND(x, _MM_FROUND_TO_NEG_INF); }
#else
inline Floats rint(Floats x) {
  // From 2^23 on a float has no fraction, so the sum is rounded to an integer.
  Floats size = fabs(x), whole = 8388608.0f;
  return pick(size < whole, copysign(size + whole - whole, x), x);
}
inline Floats floor(Floats x) {
  Floats nearest = rint(x);
  return pick(x < nearest, nearest - 1.0f, nearest);
}
#endif
inline Floats ceil(Floats x) { return -floor(-x); }
inline Floats trunc(Floats x) { return copysign(floor(fabs(x)), x); }

inline Floats load_bfloat(const ushort* p) { return from_bits(load_shorts(p) << 16); }
inline void store_half(ushort* p, Floats x) {
  Shorts bits = to_halves(x);
  __builtin_memcpy(p, &bits, sizeof bits);
}
inline void store_bfloat(ushort* p, Floats x) {
  Uints bits = bits_of(x), rounded = (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
  Shorts packed = to_shorts(x == x ? rounded : Uints{} + 0x7fc0u);
  __builtin_memcpy(p, &packed, sizeof packed);
}

// The lanes combined by halves, with a function of two vectors of any width.
template <typename Combine>
inline float fold_lanes(Floats x, Combine combine) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  __builtin_memcpy(parts, &x.v, sizeof parts);
  for (int count = kLanes / 8; count; count /= 2) {
    for (int i = 0; i < count; i++) parts[i] = combine(parts[i], parts[i + count]);
  }
  Four four = combine(parts[0], __builtin_shufflevector(parts[0], parts[0], 2, 3, 0, 1));
  return combine(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}
inline float sum_lanes(Floats x) {
  return fold_lanes(x, [](auto a, auto b) { return a + b; });
}
inline float max_lanes(Floats x) {
  return fold_lanes(x, [](auto a, auto b) { return a > b ? a : b; });
}

// Lane i is p[places[i]]. All of a vector from `p` on must be readable.
inline Floats spread(const float* p, Ints places) {
#if defined(__AVX512F__)
  return (FloatLanes)_mm512_permutexvar_ps((__m512i)places, load(p).v);
#elif defined(__AVX2__)
  return (FloatLanes)_mm256_permutevar8x32_ps(load(p).v, (__m256i)places);
#else
  return FloatLanes{p[places[0]], p[places[1]], p[places[2]], p[places[3]]};
#endif
}

// Each lane holds two signed 16-bit integers. The sum of their products.
inline Ints multiply_pairs(Uints a, Uints b) {
#if defined(__AVX512F__)
  return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return (Ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(NUVEC_NEON)
  const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return (Ints)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
  return ((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16) + ((Ints)a >> 16) * ((Ints)b >> 16);
#endif
}

// A mask of the first `n` lanes.
inline Ints first_lanes(long n) {
  Ints numbers;
  for (int i = 0; i < kLanes; i++) numbers[i] = i;
  return numbers < int(n < kLanes ? n : kLanes);
}

}  // namespace nuvec
