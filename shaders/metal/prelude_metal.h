// Maps the shader dialect to Metal. Nothing of `metal::` is visible but through this file.
#include <metal_stdlib>

// Turning fast math off still leaves a * b + c contracted.
#pragma METAL fp contract(off)

#define NUVEC_UNROLL _Pragma("clang loop unroll(full)")
#define NUVEC_ROLLED _Pragma("clang loop unroll(disable)")
#define NUVEC_BY_FOURS

namespace nuvec {

typedef int8_t schar;

#define NUVEC_UNARY(name) \
  inline float name(float x) { return metal::precise::name(x); }
#define NUVEC_BINARY(name) \
  inline float name(float x, float y) { return metal::precise::name(x, y); }

NUVEC_UNARY(fabs)
NUVEC_UNARY(floor)
NUVEC_UNARY(ceil)
NUVEC_UNARY(trunc)
NUVEC_UNARY(rint)
NUVEC_BINARY(copysign)
NUVEC_BINARY(fmod)
NUVEC_BINARY(fmax)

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

inline float quick_exp2(float x) { return precise::exp2(x); }
inline float multiply_add(float a, float b, float c) { return metal::fma(a, b, c); }

inline float half_to_float(ushort bits) { return float(as_type<half>(bits)); }
inline ushort float_to_half(float value) { return as_type<ushort>(half(value)); }
inline ushort float_to_bfloat(float value) {
  uint bits = as_type<uint>(value);
  return ushort(value == value ? (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16 : 0x7fc0u);
}

// Structs cross between address spaces only through these.
template <typename T>
inline T read(device const T* p) {
  return *p;
}
template <typename T>
inline void write(device T* p, T value) {
  *p = value;
}
template <typename T>
inline T read(threadgroup const T* p) {
  return *p;
}
template <typename T>
inline void write(threadgroup T* p, T value) {
  *p = value;
}

// Only CUDA has programmatic dependent launch.
inline void await_predecessor(uint) {}
inline void prefetch(device const void*) {}

inline void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }
inline void simd_barrier() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }
inline uint shuffle_word(uint word, uint lane) { return metal::simd_shuffle(word, ushort(lane)); }
inline uint ballot(bool vote) { return uint(metal::simd_vote::vote_t(metal::simd_ballot(vote))); }
inline uint lowest_bit(uint word) { return metal::ctz(word); }
inline uint bit_count(uint word) { return metal::popcount(word); }

template <typename T>
inline void atomic_add(device T* p, T value) {
  metal::atomic_fetch_add_explicit(reinterpret_cast<device metal::atomic<T>*>(p), value,
                                   metal::memory_order_relaxed);
}
// Returns what the counter held before.
inline uint count_up(threadgroup uint* counter, uint step) {
  return metal::atomic_fetch_add_explicit(
      reinterpret_cast<threadgroup metal::atomic_uint*>(counter), step,
      metal::memory_order_relaxed);
}

}  // namespace nuvec
