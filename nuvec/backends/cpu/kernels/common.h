// What every CPU kernel starts from. This directory is compiled once per vector level, each time
// into a library of its own, so that no inline function is ever shared between levels. A level is
// one translation unit, which parses the headers once, so each family has a namespace of its own.
#pragma once
#include <stdint.h>
#include <string.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "command.h"
#include "pool.h"
#include "prelude_cpp.h"
#include "vector.h"
#include "vector_math.h"

namespace nuvec {

#define constant const
#include "scalar.metal"
#include "special.metal"
#include "statistics.metal"
#include "complex.metal"
#include "params.metal"
#include "cpu_params.h"
#undef constant

// Makes a function findable through `nuvec_lookup`, by the name that those parts spell.
void publish(std::initializer_list<const char*> parts, void* function);
template <typename F>
void publish(std::initializer_list<const char*> parts, F* function) {
  publish(parts, reinterpret_cast<void*>(function));
}
template <typename F>
void publish(const char* name, F* function) {
  publish({name}, function);
}

// Runs its block when the library is loaded.
#define NUVEC_ON_LOAD()                     \
  static void on_load();                    \
  static const int loaded = (on_load(), 0); \
  static void on_load()

template <typename T>
struct Type {
  typedef T type;
};

// Each calls `visit(Type<stored type>, dtype name)`.
template <typename Visit>
void for_halves(Visit visit) {
  visit(Type<Float16>(), "float16");
  visit(Type<BFloat16>(), "bfloat16");
}
template <typename Visit>
void for_floats(Visit visit) {
  for_halves(visit);
  visit(Type<float>(), "float32");
}
template <typename Visit>
void for_indices(Visit visit) {
  visit(Type<int>(), "int32");
  visit(Type<uint>(), "uint32");
  visit(Type<long>(), "int64");
  visit(Type<ulong>(), "uint64");
}
// The dtypes that are computed as they are stored.
template <typename Visit>
void for_values(Visit visit) {
  for_indices(visit);
  visit(Type<bool>(), "bool");
  visit(Type<uchar>(), "uint8");
  visit(Type<schar>(), "int8");
  visit(Type<ushort>(), "uint16");
  visit(Type<short>(), "int16");
  visit(Type<float>(), "float32");
  visit(Type<double>(), "float64");
  visit(Type<Complex>(), "complex64");
  visit(Type<WideComplex>(), "complex128");
}

// Sums and products wrap around, so a signed integer takes the kernel of the unsigned one.
template <typename T, bool = std::is_integral_v<T> && !std::is_same_v<T, bool>>
struct WithoutSign : Type<T> {};
template <typename T>
struct WithoutSign<T, true> : std::make_unsigned<T> {};
template <typename T>
using Unsigned = typename WithoutSign<T>::type;

inline long divide_up(long a, long b) { return (a + b - 1) / b; }

// Whole vectors between memory and registers, converting half precision on the way.
inline Floats load(const Float16* p) { return load_half(&p->bits); }
inline Floats load(const BFloat16* p) { return load_bfloat(&p->bits); }
inline void store(Float16* p, Floats x) { store_half(&p->bits, x); }
inline void store(BFloat16* p, Floats x) { store_bfloat(&p->bits, x); }

// The first `n` lanes only, where `n` may exceed a vector; the other lanes load as zero.
template <typename T>
inline Floats load(const T* p, long n) {
  if (n >= kLanes) return load(p);
  T part[kLanes] = {};
#ifdef __AVX512F__
  const __m512i bytes = _mm512_maskz_loadu_epi8((1ul << n * sizeof(T)) - 1, p);
  memcpy(part, &bytes, sizeof part);
#else
#ifdef __AVX2__
  if constexpr (std::is_same_v<T, float>)
    return (FloatLanes)_mm256_maskload_ps(p, (__m256i)first_lanes(n));
#endif
  memcpy(part, p, n * sizeof(T));
#endif
  return load(part);
}
template <typename T>
inline void store(T* p, Floats x, long n) {
  if (n >= kLanes) return store(p, x);
  T part[kLanes];
  store(part, x);
#ifdef __AVX512F__
  __m512i bytes = {};
  memcpy(&bytes, part, sizeof part);
  _mm512_mask_storeu_epi8(p, (1ul << n * sizeof(T)) - 1, bytes);
#else
  // A call of memcpy would take longer, as would AMD's masked store.
  for (long count = kLanes / 2; count; count /= 2) {
    const long done = n & -2 * count;
    if (n & count) memcpy(p + done, part + done, count * sizeof(T));
  }
#endif
}

template <typename To, typename From>
inline void convert_inline(To* out, const From* in, long n) {
  long i = 0;
  for (; i + kLanes <= n; i += kLanes) store(out + i, load(in + i));
  if (i < n) store(out + i, load(in + i, n - i), n - i);
}
inline void convert_floats(float* out, const float* in, long n) { convert_inline(out, in, n); }
// Beside a conversion the call costs little, and each inlined copy takes long to compile.
template <typename To, typename From>
__attribute__((noinline, noclone)) void convert_floats(To* out, const From* in, long n) {
  convert_inline(out, in, n);
}

// This thread's work space, aligned for vectors and valid until its next call.
template <typename T>
T* work_space(long count) {
  return static_cast<T*>(thread_memory(count * sizeof(T)));
}

}  // namespace nuvec
