// What a user's Metal kernel finds declared, as under MLX, besides Metal's own library. On CUDA it
// follows `metal_on_cuda.h`. The newest language version compiles it, so members name their space.

// Functions of a 16-bit float N, computed in float. `prefix` may make them templates.
#define NUVEC_HALF_OF_ONE(prefix, N, name) \
  prefix inline N name(N x) { return N(name(float(x))); }
#define NUVEC_HALF_OF_TWO(prefix, N, name) \
  prefix inline N name(N x, N y) { return N(name(float(x), float(y))); }
#define NUVEC_HALF_OF_THREE(prefix, N, name) \
  prefix inline N name(N x, N y, N z) { return N(name(float(x), float(y), float(z))); }
// clang-format off
#define NUVEC_HALF_OF_FOUR_NAMES(P, N, a, b, c, d) \
  NUVEC_HALF_OF_ONE(P, N, a) NUVEC_HALF_OF_ONE(P, N, b) \
  NUVEC_HALF_OF_ONE(P, N, c) NUVEC_HALF_OF_ONE(P, N, d)
#define NUVEC_HALF_MATH(P, N) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, abs, fabs, floor, ceil) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, trunc, rint, round, fract) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, sqrt, rsqrt, exp, exp2) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, exp10, log, log2, log10) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, sin, cos, tan, sinh) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, cosh, tanh, asin, acos) \
  NUVEC_HALF_OF_FOUR_NAMES(P, N, atan, asinh, acosh, atanh) \
  NUVEC_HALF_OF_TWO(P, N, pow) NUVEC_HALF_OF_TWO(P, N, atan2) NUVEC_HALF_OF_TWO(P, N, fmod) \
  NUVEC_HALF_OF_TWO(P, N, fmax) NUVEC_HALF_OF_TWO(P, N, fmin) \
  NUVEC_HALF_OF_TWO(P, N, max) NUVEC_HALF_OF_TWO(P, N, min) NUVEC_HALF_OF_THREE(P, N, fma)
// clang-format on

#ifdef __METAL_VERSION__
typedef half float16_t;
typedef bfloat bfloat16_t;

#define NUVEC_HALF_SHUFFLE(name) \
  inline bfloat name(bfloat x, ushort lane) { return bfloat(name(float(x), lane)); }
namespace metal {
NUVEC_HALF_MATH(, bfloat)
NUVEC_HALF_OF_ONE(, bfloat, simd_sum)
NUVEC_HALF_OF_ONE(, bfloat, simd_product)
NUVEC_HALF_OF_ONE(, bfloat, simd_max)
NUVEC_HALF_OF_ONE(, bfloat, simd_min)
NUVEC_HALF_OF_ONE(, bfloat, simd_prefix_inclusive_sum)
NUVEC_HALF_OF_ONE(, bfloat, simd_prefix_exclusive_sum)
NUVEC_HALF_SHUFFLE(simd_broadcast)
NUVEC_HALF_SHUFFLE(simd_shuffle)
NUVEC_HALF_SHUFFLE(simd_shuffle_xor)
NUVEC_HALF_SHUFFLE(simd_shuffle_down)
NUVEC_HALF_SHUFFLE(simd_shuffle_up)
namespace fast {
NUVEC_HALF_MATH(, bfloat)
}
namespace precise {
NUVEC_HALF_MATH(, bfloat)
}
}  // namespace metal

inline float log1p(float x) {
  // The quotient undoes the rounding of 1 + x.
  const float sum = 1.0f + x;
  return sum == 1.0f || isinf(sum) && x > 0.0f ? x : precise::log(sum) * (x / (sum - 1.0f));
}
NUVEC_HALF_OF_ONE(, bfloat, log1p)
#else
NUVEC_HALF_MATH(template <bool kBrain>, nuvec::Half<kBrain>)
NUVEC_HALF_OF_ONE(template <bool kBrain>, nuvec::Half<kBrain>, log1p)
#endif

// `max` and `min` are infinite for floats.
template <typename T>
struct Limits {
  static constexpr constant T max = numeric_limits<T>::max(), min = numeric_limits<T>::lowest();
  static constexpr constant T finite_max = max, finite_min = min;
};
#define NUVEC_FLOAT_LIMITS(T, infinite, largest)                                   \
  template <>                                                                      \
  struct Limits<T> {                                                               \
    static constexpr constant T max = T(infinite), min = T(-infinite);             \
    static constexpr constant T finite_max = T(largest), finite_min = T(-largest); \
  };
NUVEC_FLOAT_LIMITS(float, numeric_limits<float>::infinity(), numeric_limits<float>::max())
#ifdef __METAL_VERSION__
NUVEC_FLOAT_LIMITS(half, numeric_limits<float>::infinity(), 65504.0f)
NUVEC_FLOAT_LIMITS(bfloat, numeric_limits<float>::infinity(), 3.38953139e38f)
#else
NUVEC_FLOAT_LIMITS(half, nuvec::Bits16{0x7c00}, nuvec::Bits16{0x7bff})
NUVEC_FLOAT_LIMITS(bfloat, nuvec::Bits16{0x7f80}, nuvec::Bits16{0x7f7f})
#endif

struct complex64_t {
  float real, imag;
  complex64_t() thread = default;
#ifdef __METAL_VERSION__
  complex64_t() threadgroup = default;
#endif
  complex64_t(float re, float im = 0.0f) thread : real(re), imag(im) {}
};

inline complex64_t operator-(complex64_t a) { return complex64_t(-a.real, -a.imag); }
inline complex64_t operator+(complex64_t a, complex64_t b) {
  return complex64_t(a.real + b.real, a.imag + b.imag);
}
inline complex64_t operator-(complex64_t a, complex64_t b) { return a + -b; }
inline complex64_t operator*(complex64_t a, complex64_t b) {
  return complex64_t(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real);
}
inline complex64_t operator/(complex64_t a, complex64_t b) {
  // Scaled, so that the divisor's square neither overflows nor vanishes.
  const float size = fmax(fabs(b.real), fabs(b.imag)), re = b.real / size, im = b.imag / size;
  const complex64_t product = a * complex64_t(re, -im);
  const float norm = b.real * re + b.imag * im;
  return complex64_t(product.real / norm, product.imag / norm);
}
inline thread complex64_t& operator+=(thread complex64_t& a, complex64_t b) { return a = a + b; }
inline thread complex64_t& operator-=(thread complex64_t& a, complex64_t b) { return a = a - b; }
inline thread complex64_t& operator*=(thread complex64_t& a, complex64_t b) { return a = a * b; }
inline thread complex64_t& operator/=(thread complex64_t& a, complex64_t b) { return a = a / b; }
inline bool operator==(complex64_t a, complex64_t b) {
  return a.real == b.real && a.imag == b.imag;
}
inline bool operator!=(complex64_t a, complex64_t b) { return !(a == b); }
// Ordered by the real part, then by the imaginary part.
inline bool operator<(complex64_t a, complex64_t b) {
  return a.real < b.real || (a.real == b.real && a.imag < b.imag);
}
inline bool operator>(complex64_t a, complex64_t b) { return b < a; }
inline bool operator<=(complex64_t a, complex64_t b) { return a < b || a == b; }
inline bool operator>=(complex64_t a, complex64_t b) { return b <= a; }
