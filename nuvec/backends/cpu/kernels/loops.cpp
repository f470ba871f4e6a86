// One loop per element-wise operation and dtype: the instructions of the tile interpreter.
#include "interpreter.h"

namespace nuvec::loops_kernels {
namespace {

// Compilers vectorize bytes, but not bool.
template <typename T>
using Memory = std::conditional_t<std::is_same_v<T, bool>, uchar, T>;

// `out` may be an operand, but only at the same position, so the lanes are independent.
template <typename R, typename A, typename T, typename Function>
inline void scalar_loop(void* out, const void* a, const void* b, const void* c, int n,
                        Function function) {
  auto span = [&](long first, long count) __attribute__((always_inline)) {
#pragma omp simd
    for (long i = first; i < first + count; i++) {
      static_cast<Memory<R>*>(out)[i] =
          function(A(static_cast<const Memory<A>*>(a)[i]), T(static_cast<const Memory<T>*>(b)[i]),
                   T(static_cast<const Memory<T>*>(c)[i]));
    }
  };
  long done = 0;
  // Only for the commonest dtype is unrolling worth the time that it takes to compile.
  if constexpr (std::is_same_v<R, float> && std::is_same_v<T, float>) {
    for (; done + 8 * kLanes <= n; done += 8 * kLanes) span(done, 8 * kLanes);
  }
  span(done, n - done);
}

template <typename Function>
inline void vector_loop(void* out, const void* a, const void* b, int n, Function function) {
  const float *x = static_cast<const float*>(a), *y = static_cast<const float*>(b);
  // The tail runs through the vector routine too: libm would round differently.
  float* z = static_cast<float*>(out);
  int i = 0;
  for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
    const Floats first = function(load(x + i), load(y + i)),
                 second = function(load(x + i + kLanes), load(y + i + kLanes));
    store(z + i, first);
    store(z + i + kLanes, second);
  }
  for (; i < n; i += kLanes) store(z + i, function(load(x + i, n - i), load(y + i, n - i)), n - i);
}

// An operand that an operation lacks repeats its first, and is never used.
#define SCALAR_LOOP(Result, First, Operand, expression)                                           \
  [](void* out, const void* x, const void* y, const void* z, const void*, int n) {                \
    typedef Result R;                                                                             \
    typedef Operand T;                                                                            \
    typedef Wrapping<T>::type U;                                                                  \
    scalar_loop<R, First, T>(out, x, y, z, n, [](First a, T b, T c) -> R { return expression; }); \
  }
#define VECTOR_LOOP(expression)                                                  \
  [](void* out, const void* x, const void* y, const void*, const void*, int n) { \
    typedef Floats T;                                                            \
    vector_loop(out, x, y, n, [](T a, T b) -> T { return expression; });         \
  }

const struct {
  const char* names;  // each is followed by a space
  Loop loop;
} kLoops[] = {
#include "loops.inc"  // written by setup.py from the table of operations
};

NUVEC_ON_LOAD() {
  for (const auto& row : kLoops) {
    for (std::string names = row.names; !names.empty(); names.erase(0, names.find(' ') + 1))
      publish(names.substr(0, names.find(' ')).c_str(), row.loop);
  }
}

}  // namespace
}  // namespace nuvec::loops_kernels
