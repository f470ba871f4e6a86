// Pooling, and its gradient, a vector of channels at a time.
#include "common.h"

namespace nuvec::pooling_kernels {
namespace {

#define constant const
#include "windows.metal"
#undef constant

constexpr long kGrain = 16384;

// With so few channels a vector's lanes would be mostly empty, and slow to load.
struct OneChannel {
  typedef float Value;
  static constexpr long kWidth = 1;
  template <typename T>
  static float get(const T* p, long) {
    return widen(*p);
  }
  template <typename T>
  static void put(T* p, float x, long) {
    *p = narrow<T>(x);
  }
};

struct ManyChannels {
  typedef Floats Value;
  static constexpr long kWidth = kLanes;
  template <typename T>
  static Floats get(const T* p, long n) {
    return load(p, n);
  }
  template <typename T>
  static void put(T* p, Floats x, long n) {
    store(p, x, n);
  }
  static Floats get(const ushort* p, long n) {
    ushort part[kLanes] = {};
    if (n < kLanes) p = static_cast<ushort*>(memcpy(part, p, n * sizeof(ushort)));
    return __builtin_convertvector((Ints)load_shorts(p), FloatLanes);
  }
  static void put(ushort* p, Floats x, long n) {
    const Shorts counts = to_shorts((Uints) __builtin_convertvector(x.v, Ints));
    n < kLanes ? memcpy(p, &counts, n * sizeof(ushort)) : memcpy(p, &counts, sizeof counts);
  }
};

// The sum of `term(pixel)` over a box. Each line is summed by itself, which keeps the error small.
template <typename Value, typename Term>
inline Value sum_over(const Box<long>& box, const long* shape, Term term) {
  Value total = 0.0f;
  for (long z = box.first[0]; z < box.end[0]; z++) {
    for (long y = box.first[1]; y < box.end[1]; y++) {
      const long line = box.line(shape, z, y);
      Value sum = 0.0f;
      for (long w = box.first[2]; w < box.end[2]; w++) sum = sum + term(line + w);
      total = total + sum;
    }
  }
  return total;
}

// Calls `body(lanes, box, position, channel)` for each vector of an array of that shape.
template <typename Body>
void each_vector(const PoolParams& p, const long* shape,
                 Box<long> (*box_of)(long, const PoolParams&), Body body) {
  const long channels = shape[4], size = p.window[0] * p.window[1] * p.window[2];
  const long pixels = shape[0] * shape[1] * shape[2] * shape[3];
  parallel_for(pixels, kGrain / (channels * size), [&](long first, long last) {
    auto walk = [&](auto lanes) {
      for (long pixel = first; pixel < last; pixel++) {
        const Box<long> box = box_of(pixel, p);
        for (long c = 0; c < channels; c += lanes.kWidth) body(lanes, box, pixel * channels + c, c);
      }
    };
    channels < 4 ? walk(OneChannel()) : walk(ManyChannels());
  });
}

// Buffers: image, pooled, ties.
template <typename T, bool kMax>
const char* pool(const Command* command) {
  const auto& p = command->as<PoolParams>();
  const long channels = p.image[4];
  const T* x = command->buffer<T>(0);
  const float size = p.window[0] * p.window[1] * p.window[2];
  each_vector(p, p.pooled, window_of<long>, [&](auto lanes, const Box<long>& box, long at, long c) {
    typedef typename decltype(lanes)::Value Value;
    const long n = channels - c;
    Value most = -infinity(), ties = 0.0f;
    const Value sum = sum_over<Value>(box, p.image, [&](long pixel) {
      const Value value = lanes.get(x + pixel * channels + c, n);
      if (kMax) {
        ties = pick(most < value, Value(1.0f), pick(most == value, ties + 1.0f, ties));
        most = pick(value == value, pick(most < value, value, most), value);
      }
      return value;
    });
    lanes.put(command->buffer<T>(1) + at, kMax ? most : sum / size, n);
    if (kMax && p.counts_ties) lanes.put(command->buffer<ushort>(2) + at, ties, n);
  });
  return nullptr;
}

// Buffers: cotangent, image, pooled, ties, output. Each pixel gathers from its windows.
template <typename T, bool kMax>
const char* gradient(const Command* command) {
  const auto& p = command->as<PoolParams>();
  const long channels = p.image[4];
  const T *g = command->buffer<T>(0), *pooled = command->buffer<T>(2);
  const ushort* ties = command->buffer<ushort>(3);
  const float size = p.window[0] * p.window[1] * p.window[2];
  each_vector(p, p.image, windows_over<long>,
              [&](auto lanes, const Box<long>& box, long at, long c) {
                typedef typename decltype(lanes)::Value Value;
                const long n = channels - c;
                const Value own = kMax ? lanes.get(command->buffer<T>(1) + at, n) : Value(0.0f);
                const Value sum = sum_over<Value>(box, p.pooled, [&](long pixel) {
                  const long from = pixel * channels + c;
                  const Value slope = lanes.get(g + from, n);
                  if (!kMax) return slope;
                  return pick(own == lanes.get(pooled + from, n), slope / lanes.get(ties + from, n),
                              Value(0.0f));
                });
                lanes.put(command->buffer<T>(4) + at, kMax ? sum : sum / size, n);
              });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"pool_max.", name}, pool<T, true>);
    publish({"pool_mean.", name}, pool<T, false>);
    publish({"pool_gradient_max.", name}, gradient<T, true>);
    publish({"pool_gradient_mean.", name}, gradient<T, false>);
  });
}

}  // namespace
}  // namespace nuvec::pooling_kernels
