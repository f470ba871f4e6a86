// The part of Metal's library that a user's kernel may call on CUDA. It follows the CUDA prelude,
// and the kernel is compiled inside this namespace, whose names hide CUDA's own.
#define NUVEC_SHARED_TYPES                      \
  typedef nuvec::uchar uchar, uint8_t;          \
  typedef nuvec::ushort ushort, uint16_t;       \
  typedef nuvec::uint uint, uint32_t;           \
  typedef nuvec::ulong ulong, uint64_t, size_t; \
  typedef signed char int8_t;                   \
  typedef short int16_t;                        \
  typedef int int32_t;                          \
  typedef long int64_t;                         \
  typedef nuvec::Half<false> half, float16_t; \
  typedef nuvec::Half<true> bfloat, bfloat16_t;

namespace nuvec {

// The bits of a 16-bit float, for constants.
struct Bits16 {
  ushort bits;
  constexpr Bits16 operator-() const { return {ushort(bits ^ 0x8000)}; }
};

// Arithmetic on it is done in float.
template <bool kBrain>
struct Half {
  ushort bits;
  Half() = default;
  constexpr Half(Bits16 given) : bits(given.bits) {}
  template <typename T>
  Half(T x) : bits(kBrain ? float_to_bfloat(float(x)) : float_to_half(float(x))) {}
  operator float() const { return kBrain ? as_type<float>(uint(bits) << 16) : half_to_float(bits); }
  Half& operator+=(float x) { return *this = float(*this) + x; }
  Half& operator-=(float x) { return *this = float(*this) - x; }
  Half& operator*=(float x) { return *this = float(*this) * x; }
  Half& operator/=(float x) { return *this = float(*this) / x; }
};

}  // namespace nuvec

namespace metal {

NUVEC_SHARED_TYPES
using nuvec::as_type;

#define METAL_FUNC inline
#define INFINITY as_type<float>(0x7f800000u)
#define NAN as_type<float>(0x7fc00000u)
#define M_PI_F 3.14159265f

template <typename T>
struct numeric_limits {
  static constexpr bool is_signed = T(-1) < T(0);
  static constexpr T max() { return T(~0ul >> (64 - 8 * sizeof(T) + is_signed)); }
  static constexpr T lowest() { return is_signed ? T(-max() - 1) : T(0); }
  static constexpr T min() { return lowest(); }
};
template <>
struct numeric_limits<float> {
#ifdef __CUDACC_RTC__
  static constexpr float infinity() { return 1.0f / 0.0f; }
#else
  static constexpr float infinity() { return __builtin_inff(); }
#endif
  static constexpr float max() { return 3.40282347e38f; }
  static constexpr float lowest() { return -max(); }
  static constexpr float min() { return 1.17549435e-38f; }
  static constexpr float epsilon() { return 1.19209290e-7f; }
};

template <typename T, int N>
struct Lanes;
template <typename T>
struct alignas(2 * sizeof(T)) Lanes<T, 2> {
  T x, y;
};
template <typename T>
struct alignas(4 * sizeof(T)) Lanes<T, 3> {
  T x, y, z;
};
template <typename T>
struct alignas(4 * sizeof(T)) Lanes<T, 4> {
  T x, y, z, w;
};

template <typename T, int N>
struct vec : Lanes<T, N> {
  vec() = default;
  vec(T all) {
    for (int i = 0; i < N; i++) (*this)[i] = all;
  }
  template <typename A, typename B, typename... Rest>
  vec(A a, B b, Rest... rest) : Lanes<T, N>{T(a), T(b), T(rest)...} {}
  template <typename U>
  explicit vec(vec<U, N> other) {
    for (int i = 0; i < N; i++) (*this)[i] = T(other[i]);
  }
  T& operator[](int i) { return (&this->x)[i]; }
  T operator[](int i) const { return (&this->x)[i]; }

#define NUVEC_OPERATOR(op)                                           \
  vec& operator op##=(vec other) {                                   \
    for (int i = 0; i < N; i++) (*this)[i] = (*this)[i] op other[i]; \
    return *this;                                                    \
  }                                                                  \
  friend vec operator op(vec a, vec b) { return a op## = b; }
  NUVEC_OPERATOR(+)
  NUVEC_OPERATOR(-)
  NUVEC_OPERATOR(*)
  NUVEC_OPERATOR(/)
};

#define NUVEC_VECTORS(T)  \
  typedef vec<T, 2> T##2; \
  typedef vec<T, 3> T##3; \
  typedef vec<T, 4> T##4;
NUVEC_VECTORS(float)
NUVEC_VECTORS(half)
NUVEC_VECTORS(int)
NUVEC_VECTORS(uint)

template <typename T, int N>
inline T dot(vec<T, N> a, vec<T, N> b) {
  float sum = 0.0f;
  for (int i = 0; i < N; i++) sum += a[i] * b[i];
  return sum;
}

#define NUVEC_OF_ONE(name) \
  inline float name(float x) { return ::name##f(x); }
#define NUVEC_OF_TWO(name) \
  inline float name(float x, float y) { return ::name##f(x, y); }
// clang-format off
NUVEC_OF_ONE(fabs) NUVEC_OF_ONE(floor) NUVEC_OF_ONE(ceil) NUVEC_OF_ONE(trunc) NUVEC_OF_ONE(rint)
NUVEC_OF_ONE(sqrt) NUVEC_OF_ONE(exp) NUVEC_OF_ONE(exp2) NUVEC_OF_ONE(log) NUVEC_OF_ONE(log2)
NUVEC_OF_ONE(log10) NUVEC_OF_ONE(log1p) NUVEC_OF_ONE(sin) NUVEC_OF_ONE(cos) NUVEC_OF_ONE(tan)
NUVEC_OF_ONE(sinh) NUVEC_OF_ONE(cosh) NUVEC_OF_ONE(tanh) NUVEC_OF_ONE(asin) NUVEC_OF_ONE(acos)
NUVEC_OF_ONE(atan) NUVEC_OF_ONE(asinh) NUVEC_OF_ONE(acosh) NUVEC_OF_ONE(atanh) NUVEC_OF_ONE(round)
NUVEC_OF_TWO(pow) NUVEC_OF_TWO(atan2) NUVEC_OF_TWO(fmod) NUVEC_OF_TWO(copysign) NUVEC_OF_TWO(fmax)
NUVEC_OF_TWO(fmin) NUVEC_OF_ONE(exp10)
    // clang-format on
    inline float rsqrt(float x) {
  return 1.0f / sqrt(x);
}
inline float fract(float x) { return fmin(x - floor(x), 0.99999994f); }
inline float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
inline bool isnan(float x) { return x != x; }
inline bool isinf(float x) { return fabs(x) == INFINITY; }
inline bool isfinite(float x) { return fabs(x) < INFINITY; }
template <typename T>
inline T abs(T x) {
  return x < T(0) ? T(-x) : T(x + 0);
}
// A NaN loses.
template <typename A, typename B>
inline auto max(A a, B b) -> decltype(a + b) {
  return a < b || a != a ? +b : +a;
}
template <typename A, typename B>
inline auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? +b : +a;
}
template <typename T>
inline T clamp(T x, T low, T high) {
  return min(max(x, low), high);
}
template <typename T>
inline T select(T a, T b, bool second) {
  return second ? b : a;
}
namespace fast = ::metal;
namespace precise = ::metal;

enum mem_flags { mem_none, mem_device, mem_threadgroup };
inline mem_flags operator|(mem_flags a, mem_flags) { return a; }
inline void threadgroup_barrier(mem_flags) { __syncthreads(); }

// A threadgroup's last SIMD group may have fewer than 32 lanes.
inline uint lanes_here() { return min(32u, blockDim.x - threadIdx.x / 32 * 32); }
inline uint lane_mask() { return ~0u >> (32 - lanes_here()); }
inline void simdgroup_barrier(mem_flags) { __syncwarp(lane_mask()); }

// A lane that does not exist stands for this one.
template <typename T>
inline T simd_shuffle(T x, uint lane) {
  uint words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &x, sizeof x);
  for (uint& word : words)
    word = __shfl_sync(lane_mask(), word, lane < lanes_here() ? lane : threadIdx.x % 32);
  memcpy(&x, words, sizeof x);
  return x;
}
#define NUVEC_SHUFFLE(name, lane) \
  template <typename T>           \
  inline T name(T x, uint n) {    \
    return simd_shuffle(x, lane); \
  }
NUVEC_SHUFFLE(simd_broadcast, n)
NUVEC_SHUFFLE(simd_shuffle_xor, threadIdx.x % 32 ^ n)
NUVEC_SHUFFLE(simd_shuffle_down, threadIdx.x % 32 + n)
NUVEC_SHUFFLE(simd_shuffle_up, threadIdx.x % 32 - n)

#define NUVEC_ACROSS(name, combined)                              \
  template <typename T>                                           \
  inline T name(T a) {                                            \
    for (uint gap = 16; gap; gap /= 2) {                          \
      const T b = simd_shuffle_down(a, gap);                      \
      if (threadIdx.x % 32 + gap < lanes_here()) a = T(combined); \
    }                                                             \
    return simd_broadcast(a, 0);                                  \
  }
NUVEC_ACROSS(simd_sum, a + b)
NUVEC_ACROSS(simd_product, a* b)
NUVEC_ACROSS(simd_max, max(a, b))
NUVEC_ACROSS(simd_min, min(a, b))
NUVEC_ACROSS(simd_all, a&& b)
NUVEC_ACROSS(simd_any, a || b)

template <typename T>
inline T simd_prefix_inclusive_sum(T x) {
  for (uint gap = 1; gap < 32; gap *= 2) {
    const T earlier = simd_shuffle_up(x, gap);
    if (threadIdx.x % 32 >= gap) x = x + earlier;
  }
  return x;
}
template <typename T>
inline T simd_prefix_exclusive_sum(T x) {
  const T before = simd_shuffle_up(simd_prefix_inclusive_sum(x), 1);
  return threadIdx.x % 32 ? before : T(0);
}

enum memory_order { memory_order_relaxed };
template <typename T>
struct atomic {
  typedef T Value;
  T value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<float> atomic_float;

template <typename T>
inline T atomic_load_explicit(const atomic<T>* p, memory_order) {
  return *static_cast<const volatile T*>(&p->value);
}
template <typename T>
inline bool atomic_compare_exchange_weak_explicit(atomic<T>* p, T* expected,
                                                  typename atomic<T>::Value desired, memory_order,
                                                  memory_order) {
  const uint wanted = as_type<uint>(*expected);
  const uint found = atomicCAS(reinterpret_cast<uint*>(p), wanted, as_type<uint>(desired));
  *expected = as_type<T>(found);
  return found == wanted;
}
#define NUVEC_ATOMIC(name, changed)                                                 \
  template <typename T>                                                             \
  inline T name(atomic<T>* p, typename atomic<T>::Value b, memory_order order) {    \
    T a = atomic_load_explicit(p, order);                                           \
    while (!atomic_compare_exchange_weak_explicit(p, &a, changed, order, order)) {} \
    return a;                                                                       \
  }
NUVEC_ATOMIC(atomic_store_explicit, b)
NUVEC_ATOMIC(atomic_exchange_explicit, b)
NUVEC_ATOMIC(atomic_fetch_max_explicit, max(a, b))
NUVEC_ATOMIC(atomic_fetch_min_explicit, min(a, b))
NUVEC_ATOMIC(atomic_fetch_and_explicit, a& b)
NUVEC_ATOMIC(atomic_fetch_or_explicit, a | b)
template <typename T>
inline T atomic_fetch_add_explicit(atomic<T>* p, typename atomic<T>::Value step, memory_order) {
  return atomicAdd(&p->value, step);
}
template <typename T>
inline T atomic_fetch_sub_explicit(atomic<T>* p, typename atomic<T>::Value step, memory_order) {
  return atomicAdd(&p->value, T(0) - step);
}

}  // namespace metal
