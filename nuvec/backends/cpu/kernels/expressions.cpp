// The interpreter's loops for several operations in a row, which spare the stores and loads between
// them. Each operation still rounds. `nuvec/backends/cpu/expressions.py` finds them by name.
#include "interpreter.h"

namespace nuvec::expressions_kernels {
namespace {

// An expression is made from the addresses of its operands. It gives the vector `at` a position,
// or the `first` few lanes where there is no whole vector.
typedef const void* const*& Operands;

template <typename T>
constexpr const char* kName = std::is_same_v<T, Float16> ? "float16" : "bfloat16";

template <typename T>
__attribute__((noinline)) Floats load_part(const T* p, int n) {
  return load(p, n);
}

template <typename T>
struct Tile {
  const T* p;
  explicit Tile(Operands next) : p(static_cast<const T*>(*next++)) {}
  Floats at(long i) const { return load(p + i); }
  Floats first(int n) const { return load_part(p, n); }
  static std::string name() {
    return sizeof(T) == 4 ? "x" : std::string("widen.") + kName<T> + "(x)";
  }
};
typedef Tile<float> X;

// An operand that is the same everywhere stays in a register, and its tile out of the cache.
struct U {
  Floats same;
  explicit U(Operands next) : same(*static_cast<const float*>(*next++)) {}
  Floats at(long) const { return same; }
  Floats first(int) const { return same; }
  static std::string name() { return "u"; }
};

#define BINARY(Name, op)                                                                  \
  template <typename A, typename B>                                                       \
  struct Name {                                                                           \
    A a;                                                                                  \
    B b;                                                                                  \
    explicit Name(Operands next) : a(next), b(next) {}                                    \
    Floats at(long i) const { return a.at(i) op b.at(i); }                                \
    Floats first(int n) const { return a.first(n) op b.first(n); }                        \
    static std::string name() { return spelt(#Name ".float32", {A::name(), B::name()}); } \
  };
__attribute__((noinline)) std::string spelt(std::string loop,
                                            std::initializer_list<std::string> parts) {
  for (const auto& part : parts) loop += (&part == parts.begin() ? "(" : ",") + part;
  return loop + ")";
}
BINARY(Add, +)
BINARY(Subtract, -)
BINARY(Multiply, *)
BINARY(Divide, /)
#undef BINARY

struct Sqrt : X {
  using X::X;
  Floats at(long i) const { return precise::sqrt(X::at(i)); }
  Floats first(int n) const { return precise::sqrt(X::first(n)); }
  static std::string name() { return "Sqrt.float32(x)"; }
};

// Narrows and widens again, for a value whose bits are not stored.
template <typename T, typename A>
struct Round : A {
  using A::A;
  Floats at(long i) const { return rounded(A::at(i)); }
  Floats first(int n) const { return rounded(A::first(n)); }
  static std::string name() { return spelt(std::string("round.") + kName<T>, {A::name()}); }

  static Floats rounded(Floats x) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      const Uints bits = bits_of(x), nearest = (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u;
      return from_bits(x == x ? nearest : Uints{} + 0x7fc00000u);
    } else {
      T narrowed[kLanes];
      store(narrowed, x);
      return load(narrowed);
    }
  }
};

template <typename T>
__attribute__((noinline)) void store_part(T* p, Floats x, int n) {
  store(p, x, n);
}

template <typename Expression, typename Out>
void loop(void* target, const void* a, const void* b, const void* c, const void* d, int n) {
  const void *const operands[] = {a, b, c, d}, *const *next = operands;
  const Expression e(next);
  Out* out = static_cast<Out*>(target);
  if (n < kLanes) return store_part(out, e.first(n), n);
  // The last vector may overlap the one before it, and `out` may be an operand.
  const Floats last = e.at(n - kLanes);
#pragma GCC unroll 4
  for (long i = 0; i < n - kLanes; i += kLanes) store(out + i, e.at(i));
  store(out + n - kLanes, last);
}

// The operands of a sum or a product stand in the order of their names.
template <typename... Expressions>
void publish_all() {
  (publish(Expressions::name().c_str(), loop<Expressions, float>), ...);
}

// Each of those, followed by one more operation.
template <typename... A>
void publish_pairs() {
  publish_all<Add<A, X>..., Add<A, U>..., Multiply<A, X>..., Multiply<A, U>..., Subtract<A, X>...,
              Subtract<X, A>..., Divide<A, X>..., Divide<X, A>...>();
}

// Each of those, rounded to T and stored as a float or as T.
template <typename T, typename... A>
void publish_rounded() {
  publish_all<Round<T, A>...>();
  (publish(spelt(std::string("narrow.") + kName<T>, {A::name()}).c_str(), loop<A, T>), ...);
}

template <typename T, typename... A>
void publish_each_way() {
  publish_all<A...>();
  publish_rounded<T, A...>();
}

NUVEC_ON_LOAD() {
  typedef Multiply<X, X> Product;
  typedef Multiply<U, X> Scaled;
  publish_all<Add<U, X>, Subtract<U, X>, Subtract<X, U>, Scaled, Divide<U, X>, Divide<X, U>>();
  publish_pairs<Add<X, X>, Subtract<X, X>, Product, Scaled, Divide<X, X>, Sqrt>();
  publish_all<Add<Scaled, Scaled>, Add<Scaled, Product>, Add<Product, Product>,
              Subtract<Product, Product>, Add<Multiply<Sqrt, U>, U>>();
  for_halves([](auto type, const char*) {
    typedef typename decltype(type)::type T;
    typedef Tile<T> H;
    publish_all<H>();
    publish_rounded<T, X>();
#if defined(__AVX2__) || defined(NUVEC_NEON)  // elsewhere a conversion takes far longer than a load
    publish_rounded<T, Add<X, X>, Subtract<X, X>, Product, Divide<X, X>>();
    publish_each_way<T, Add<H, X>, Add<H, H>, Multiply<H, X>, Multiply<H, H>, Subtract<H, X>,
                     Subtract<X, H>, Subtract<H, H>, Divide<H, X>, Divide<H, H>>();
#endif
  });
}

}  // namespace
}  // namespace nuvec::expressions_kernels
