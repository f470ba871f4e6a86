// Maps the shader dialect to CUDA. `ptx.h` follows it.
#define device
#define threadgroup
#define thread
#define constant const
#define NUVEC_UNROLL _Pragma("unroll")
#define NUVEC_BY_FOURS _Pragma("unroll 4")
#define NUVEC_ROLLED _Pragma("unroll 1")
#define NUVEC_HAS_DOUBLE 1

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
  memcpy(&result, &value, sizeof(To));
  return result;
}

#define NUVEC_UNARY(name)                             \
  inline float name(float x) { return ::name##f(x); } \
  inline double name(double x) { return ::name(x); }
#define NUVEC_BINARY(name)                                        \
  inline float name(float x, float y) { return ::name##f(x, y); } \
  inline double name(double x, double y) { return ::name(x, y); }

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

namespace wide {
NUVEC_UNARY(erf)
NUVEC_UNARY(erfc)
NUVEC_UNARY(log1p)
NUVEC_UNARY(expm1)
}  // namespace wide

inline float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }

template <typename T>
inline T read(const T* p) {
  return *p;
}
template <typename T>
inline void write(T* p, T value) {
  *p = value;
}

inline void barrier() { __syncthreads(); }
inline void simd_barrier() { __syncwarp(~0u); }
inline uint shuffle_word(uint word, uint lane) { return __shfl_sync(~0u, word, lane); }
inline uint ballot(bool vote) { return __ballot_sync(~0u, vote); }
inline uint lowest_bit(uint word) { return __ffs(word) - 1; }
inline uint bit_count(uint word) { return __popc(word); }

template <typename T>
inline void atomic_add(T* p, T value) {
  atomicAdd(p, value);
}
inline uint count_up(uint* counter, uint step) { return atomicAdd(counter, step); }

}  // namespace nuvec
