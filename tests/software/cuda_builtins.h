// What NVRTC declares by itself, for a kernel that is compiled as C++.
#pragma once
#include "runner.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define memcpy __builtin_memcpy

struct float2 {
  float x, y;
};
struct Coordinate {
  unsigned x, y, z;
};
#define blockIdx (Coordinate{runner::group(), 0, 0})
#define threadIdx (Coordinate{runner::member(), 0, 0})
#define gridDim (Coordinate{runner::groups(), 1, 1})
#define blockDim (Coordinate{runner::members(), 1, 1})

inline void __syncthreads() { runner::barrier(); }
inline unsigned __shfl_sync(unsigned, unsigned word, unsigned lane) {
  return runner::shuffle(word, lane);
}
inline unsigned __ballot_sync(unsigned, bool vote) { return runner::ballot(vote); }
inline void __syncwarp(unsigned) { runner::ballot(0); }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }

// A fiber is never interrupted, so plain accesses serve.
template <typename T>
inline T atomicAdd(T* p, T value) {
  const T before = *p;
  *p = before + value;
  return before;
}
inline unsigned atomicCAS(unsigned* p, unsigned expected, unsigned desired) {
  const unsigned before = *p;
  if (before == expected) *p = desired;
  return before;
}

#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
extern "C" {
UNARY(fabs)
UNARY(floor)
UNARY(ceil)
UNARY(trunc)
UNARY(rint)
UNARY(round)
UNARY(sqrt)
UNARY(exp)
UNARY(exp2)
UNARY(exp10)
UNARY(log)
UNARY(log2)
UNARY(log10)
UNARY(sin)
UNARY(cos)
UNARY(tan)
UNARY(sinh)
UNARY(cosh)
UNARY(tanh)
UNARY(asin)
UNARY(acos)
UNARY(atan)
UNARY(asinh)
UNARY(acosh)
UNARY(atanh)
UNARY(erf)
UNARY(erfc)
UNARY(log1p)
UNARY(expm1)
BINARY(copysign)
BINARY(fmod)
BINARY(fmax)
BINARY(fmin)
BINARY(pow)
BINARY(atan2)
float fmaf(float, float, float);
double fma(double, double, double);
}

template <typename T>
struct Referred {
  typedef T type;
};
template <typename T>
struct Referred<T&> : Referred<T> {};

// Calls a kernel with cuLaunchKernel's list of pointers to its arguments. They lie outside any
// buffer, so reading them is not instrumented.
template <typename... Done>
__attribute__((no_sanitize("thread"))) inline void unpack(void (*kernel)(Done...),
                                                          void** arguments) {
  int i = 0;
  // Braces evaluate in order.
  struct Call {
    Call(void (*function)(Done...), Done... values) { function(values...); }
  };
  Call{kernel, *static_cast<typename Referred<Done>::type*>(arguments[i++])...};
}

// The number of a kernel's arguments, and the bytes of each.
template <typename... Done>
__attribute__((no_sanitize("thread"))) inline int sizes(void (*)(Done...), int* bytes) {
  ((*bytes++ = sizeof(Done)), ...);
  return sizeof...(Done);
}
