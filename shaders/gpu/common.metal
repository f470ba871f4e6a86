// What every GPU kernel starts from: its position, chunks of elements, and work across threads.
//
// A grid has one dimension. A SIMD group is 32 neighbouring threads, which the driver checks.

enum { kThreads = 256, kSimd = 32 };

struct Position {
  uint group, member;
  uint beside;  // for `await_predecessor`
};

template <typename I>
inline I thread_number(Position at) {
  return I(at.group) * I(kThreads) + I(at.member);
}

template <typename T>
inline T lesser(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
inline T divide_up(T a, T b) {
  return (a + b - T(1)) / b;
}

inline float log2_e() { return 1.44269504f; }
inline float quick_exp(float x) { return quick_exp2(x * log2_e()); }

// Says that an index is out of range. `IndexParams` describes `cell`.
inline void report(device int* status, long cell) {
  status[cell > 0 ? cell : status[0] - cell] = 1;
}

// One element, in the type that it is computed in.
template <typename S>
inline typename Value<S>::type get(device const S* p) {
  return widen(read(p));
}
template <typename S>
inline void put(device S* p, typename Value<S>::type x) {
  write(p, narrow<S>(x));
}

constexpr ulong lowest_power(ulong n) { return n & (~n + 1); }

// A chunk: the N neighbouring elements of one thread. It may have fewer that are `valid`; the
// others load as zeros and are not stored. kAligned says that a whole chunk can move in one access.
template <typename T, int N>
struct alignas(lowest_power(N * sizeof(T) | 16)) Chunk {
  T at[N];
};

typedef Chunk<uint, 4> Bits128;

template <int N, bool kAligned, typename T, typename I>
inline Chunk<T, N> load(device const T* p, I step, int valid) {
  if (kAligned && valid == N) return read(reinterpret_cast<device const Chunk<T, N>*>(p));
  Chunk<T, N> chunk;
  NUVEC_UNROLL for (int j = 0; j < N; j++)
    chunk.at[j] = j < valid ? read(p + j * step) : T();
  return chunk;
}

template <bool kAligned, typename T, int N, typename I>
inline void store(device T* p, I step, int valid, Chunk<T, N> chunk) {
  if (kAligned && valid == N) return write(reinterpret_cast<device Chunk<T, N>*>(p), chunk);
  NUVEC_UNROLL for (int j = 0; j < N; j++) {
    if (j < valid) write(p + j * step, chunk.at[j]);
  }
}

template <typename S, typename V, int N>
inline Chunk<S, N> rounded(S, Chunk<V, N> values) {
  Chunk<S, N> chunk;
  NUVEC_UNROLL for (int j = 0; j < N; j++)
    chunk.at[j] = narrow<S>(values.at[j]);
  return chunk;
}

template <typename S, typename V, int N>
inline void store_rounded(device S* out, Chunk<V, N> values) {
  store<true>(out, 1, N, rounded(S(), values));
}

// Some rows of a matrix, with zeros beyond them and beyond their width.
template <typename T>
struct RowSpan {
  device const T* first;
  int step, rows, width;
};

// A SIMD group asks for the first lines of a row. More would delay the kernel that is still
// running.
template <typename T>
inline void prefetch_start(device const T* row, long length, Position at) {
  const uint lane = at.member % kSimd, place = lane * uint(128 / sizeof(T));
  if (lane < 8 && place < length) prefetch(row + place);
}

// Any element as 64 bits, which is how it travels in parameters and through shuffles.
template <typename T>
struct Bits {
  static ulong of(T x) { return ulong(x); }
  static T value(ulong bits) { return T(bits); }
};
#define NUVEC_BITS(T, packed, unpacked)             \
  template <>                                       \
  struct Bits<T> {                                  \
    static ulong of(T x) { return packed; }         \
    static T value(ulong bits) { return unpacked; } \
  };
NUVEC_BITS(float, as_type<uint>(x), as_type<float>(uint(bits)))
NUVEC_BITS(Float16, x.bits, Float16{ushort(bits)})
NUVEC_BITS(BFloat16, x.bits, BFloat16{ushort(bits)})
NUVEC_BITS(Complex, Bits<float>::of(x.re) | Bits<float>::of(x.im) << 32,
           Complex(Bits<float>::value(bits), Bits<float>::value(bits >> 32)))
#ifdef NUVEC_HAS_DOUBLE
NUVEC_BITS(double, as_type<ulong>(x), as_type<double>(bits))
// Only identities travel so, and floats hold those exactly.
template <>
struct Bits<WideComplex> {
  static WideComplex value(ulong bits) { return convert<WideComplex>(Bits<Complex>::value(bits)); }
};
#endif

// Element j of a chunk that is held as words. As 16-bit elements it would be taken apart, and so
// waited for, as soon as it is read.
template <typename T, int N>
inline T element_of(Chunk<uint, N> words, int j) {
  return Bits<T>::value(words.at[j * sizeof(T) / 4] >> j * sizeof(T) % 4 * 8);
}

// The `x` of another lane of this SIMD group.
template <typename T>
inline T shuffle(T x, uint lane) {
  ulong bits = Bits<T>::of(x), moved = shuffle_word(uint(bits), lane);
  if (sizeof(T) > 4) moved |= ulong(shuffle_word(uint(bits >> 32), lane)) << 32;
  return Bits<T>::value(moved);
}

template <typename F>
inline ComplexOf<F> shuffle(ComplexOf<F> x, uint lane) {
  return ComplexOf<F>(shuffle(x.re, lane), shuffle(x.im, lane));
}

// Combines `x` over each team of kTeam threads (a power of two), in a fixed
// order, and gives every member the result. `scratch` holds one value per SIMD group.
template <typename Op, int kTeam, typename T>
inline T across_team(T x, threadgroup T* scratch, Position at) {
  NUVEC_UNROLL for (uint gap = (kTeam < kSimd ? kTeam : int(kSimd)) / 2; gap; gap /= 2)
    x = Op::apply(x, shuffle(x, at.member % kSimd ^ gap));
  if (kTeam <= kSimd) return x;
  barrier();
  if (at.member % kSimd == 0) write(scratch + at.member / kSimd, x);
  barrier();
  if (kTeam < kThreads) scratch += at.member / kTeam * (kTeam / kSimd);
  x = read(scratch);
  NUVEC_UNROLL for (int i = 1; i < kTeam / kSimd; i++)
    x = Op::apply(x, read(scratch + i));
  return x;
}
