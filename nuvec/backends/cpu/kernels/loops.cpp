// One loop per element-wise operation and dtype: the instructions of the tile interpreter.
#include <functional>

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
  [](void* out, const void* x, const void* y, const void* z, int n) {                             \
    typedef Result R;                                                                             \
    typedef Operand T;                                                                            \
    typedef Wrapping<T>::type U;                                                                  \
    scalar_loop<R, First, T>(out, x, y, z, n, [](First a, T b, T c) -> R { return expression; }); \
  }
#define VECTOR_LOOP(expression)                                          \
  [](void* out, const void* x, const void* y, const void*, int n) {      \
    typedef Floats T;                                                    \
    vector_loop(out, x, y, n, [](T a, T b) -> T { return expression; }); \
  }

const struct {
  const char* names;  // each is followed by a space
  Loop loop;
} kLoops[] = {
#include "loops.inc"  // written by setup.py from the table of operations
};

// A float32 operand that is the same everywhere stays in a register, and its tile out of the cache.
template <typename Op, bool kFirst>
void with_uniform(void* out, const void* x, const void* y, const void*, int n) {
  const float same = *static_cast<const float*>(kFirst ? x : y);
  const void* other = kFirst ? y : x;
  scalar_loop<float, float, float>(out, other, other, other, n, [same](float a, float, float) {
    return kFirst ? Op()(same, a) : Op()(a, same);
  });
}

template <typename Op>
void publish_uniform(const char* name) {
  publish({name, ".float32.first"}, with_uniform<Op, true>);
  publish({name, ".float32.second"}, with_uniform<Op, false>);
}

// Two float32 operations in one loop, which spares a store and a load. Each still rounds.
template <typename First, typename Second, bool kSwapped>
void in_a_row(void* out, const void* x, const void* y, const void* z, int n) {
  scalar_loop<float, float, float>(out, x, y, z, n, [](float a, float b, float c) {
    return kSwapped ? Second()(c, First()(a, b)) : Second()(First()(a, b), c);
  });
}

template <typename First>
void publish_pairs(const char* name) {
  publish({name, ".Add.first"}, in_a_row<First, std::plus<float>, false>);
  publish({name, ".Add.second"}, in_a_row<First, std::plus<float>, false>);
  publish({name, ".Multiply.first"}, in_a_row<First, std::multiplies<float>, false>);
  publish({name, ".Multiply.second"}, in_a_row<First, std::multiplies<float>, false>);
  publish({name, ".Subtract.first"}, in_a_row<First, std::minus<float>, false>);
  publish({name, ".Subtract.second"}, in_a_row<First, std::minus<float>, true>);
  publish({name, ".Divide.first"}, in_a_row<First, std::divides<float>, false>);
  publish({name, ".Divide.second"}, in_a_row<First, std::divides<float>, true>);
}

template <typename To, typename From>
void change_precision(void* out, const void* in, const void*, const void*, int n) {
  convert_inline(static_cast<To*>(out), static_cast<const From*>(in), n);
}

// Narrows and widens again, for a value whose bits are not stored.
template <typename T>
inline Floats rounded(Floats x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Uints bits = bits_of(x), nearest = (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u;
    return from_bits(x == x ? nearest : Uints{} + 0x7fc00000u);
  } else {
    T narrowed[kLanes];
    store(narrowed, x);
    return load(narrowed);
  }
}

struct Same {
  Floats operator()(Floats x, Floats) const { return x; }
};

template <typename T, typename Op>
void then_round(void* out, const void* x, const void* y, const void*, int n) {
  vector_loop(out, x, y, n, [](Floats a, Floats b) { return rounded<T>(Op()(a, b)); });
}

NUVEC_ON_LOAD() {
  for (const auto& row : kLoops) {
    for (std::string names = row.names; !names.empty(); names.erase(0, names.find(' ') + 1))
      publish(names.substr(0, names.find(' ')).c_str(), row.loop);
  }
  publish_uniform<std::plus<float>>("Add");
  publish_uniform<std::minus<float>>("Subtract");
  publish_uniform<std::multiplies<float>>("Multiply");
  publish_uniform<std::divides<float>>("Divide");
  publish_pairs<std::plus<float>>("Add");
  publish_pairs<std::minus<float>>("Subtract");
  publish_pairs<std::multiplies<float>>("Multiply");
  for_halves([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"widen.", name}, change_precision<float, T>);
    publish({"narrow.", name}, change_precision<T, float>);
    publish({"round.", name}, then_round<T, Same>);
    publish({"Add.round.", name}, then_round<T, std::plus<Floats>>);
    publish({"Subtract.round.", name}, then_round<T, std::minus<Floats>>);
    publish({"Multiply.round.", name}, then_round<T, std::multiplies<Floats>>);
  });
}

}  // namespace
}  // namespace nuvec::loops_kernels
