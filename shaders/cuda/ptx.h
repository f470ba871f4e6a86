// The parts of the CUDA prelude that are single instructions.
namespace nuvec {

inline float half_to_float(ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline ushort float_to_half(float value) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The conversion of a pair has the higher rate, and leaves the result where widening wants it.
inline ushort float_to_bfloat(float value) {
  uint pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(value));
  __builtin_assume((pair & 0xffff) == 0);
  return pair >> 16;
}

// 2^x to 2 ulps, with zero for a subnormal result.
inline float quick_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

#define NUVEC_HAS_HALF_ARITHMETIC 1
inline ushort half_fma(ushort a, ushort b, ushort c) {
  asm("fma.rn.f16 %0, %1, %2, %0;" : "+h"(c) : "h"(a), "h"(b));
  return c;
}

inline ushort bfloat_fma(ushort a, ushort b, ushort c) {
  asm("fma.rn.bf16 %0, %1, %2, %0;" : "+h"(c) : "h"(a), "h"(b));
  return c;
}

// With programmatic dependent launch a kernel starts before the previous one has ended. This comes
// before any access but a prefetch. One that may run `beside` the others (see overlap.h) only drops
// what its core has cached.
inline void await_predecessor(uint beside) {
#if __CUDA_ARCH__ >= 900
  if (beside)
#if 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.acquire.gpu;" ::: "memory");
#else
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
  else
    asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Kernels still end in their order, so that a wait for the last is a wait for all.
inline void end_after_predecessor(uint beside) {
#if __CUDA_ARCH__ >= 900
  if (beside && blockIdx.x == 0) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts to move a line of 128 bytes to the second-level cache.
inline void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

}  // namespace nuvec
