// More of Metal's library, which only users' kernels and their wrapping call. It is only declared:
// those kernels run on `metal_on_cuda.h`.

typedef __bf16 bfloat;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;

typedef float float2 __attribute__((ext_vector_type(2)));
typedef uint uint2 __attribute__((ext_vector_type(2)));
typedef uint uint3 __attribute__((ext_vector_type(3)));
typedef uint uint4 __attribute__((ext_vector_type(4)));
uint3 make_uint3(uint, uint, uint);
uint4 make_uint4(uint, uint, uint, uint);
#define uint3(...) make_uint3(__VA_ARGS__)
#define uint4(...) make_uint4(__VA_ARGS__)

// clang-format off
#define ONE(name) float name(float);
#define TWO(name) float name(float, float);
#define MATH                                                                                      \
  ONE(abs) ONE(fabs) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(round) ONE(fract) ONE(sqrt)    \
  ONE(rsqrt) ONE(exp) ONE(exp2) ONE(exp10) ONE(log) ONE(log2) ONE(log10) ONE(sin) ONE(cos)        \
  ONE(tan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asin) ONE(acos) ONE(atan) ONE(asinh) ONE(acosh)      \
  ONE(atanh) TWO(pow) TWO(atan2) TWO(fmod) TWO(fmax) TWO(fmin) TWO(max) TWO(min)                  \
  float fma(float, float, float);
#define SHUFFLE(name) float name(float, ushort);

namespace metal {
MATH
namespace fast { MATH }
namespace precise { MATH }
bool isinf(float);
ONE(simd_sum) ONE(simd_product) ONE(simd_max) ONE(simd_min) ONE(simd_prefix_inclusive_sum)
ONE(simd_prefix_exclusive_sum) SHUFFLE(simd_broadcast) SHUFFLE(simd_shuffle)
SHUFFLE(simd_shuffle_xor) SHUFFLE(simd_shuffle_down) SHUFFLE(simd_shuffle_up)

// The check needs no values.
template <typename T>
struct numeric_limits {
  static constexpr T infinity() { return T(); }
  static constexpr T max() { return T(); }
  static constexpr T lowest() { return T(); }
};
}  // namespace metal
// clang-format on

#undef ONE
#undef TWO
#undef MATH
#undef SHUFFLE
