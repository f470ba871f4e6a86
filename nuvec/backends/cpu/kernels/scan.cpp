// Running combinations along the middle axis of [outer, length, inner]. Buffers: input, output.
#include "common.h"

namespace nuvec::scan_kernels {
namespace {

constexpr long kGrain = 16384, kStripe = 1024;

// A float sum is carried as a double, so that a long one does not stall.
template <typename Op, typename T>
using Carried = std::conditional_t<std::is_same_v<Op, Sum> && std::is_same_v<T, float>, double, T>;

template <typename Op, typename T>
void scan_row(T* out, const T* x, long length) {
  Carried<Op, T> total = out[0] = x[0];
  for (long i = 1; i < length; i++) out[i] = total = Op::apply(total, Carried<Op, T>(x[i]));
}

template <typename Op, typename T>
void scan_band(T* out, const T* x, long length, long step, long width) {
  Carried<Op, T> totals[kStripe];
  for (long j = 0; j < width; j++) totals[j] = out[j] = x[j];
  for (long i = 1; i < length; i++) {
#pragma omp simd
    for (long j = 0; j < width; j++)
      out[i * step + j] = totals[j] = Op::apply(totals[j], Carried<Op, T>(x[i * step + j]));
  }
}

template <typename Op, typename T>
const char* scan(const Command* command) {
  const auto& p = command->as<ScanParams>();
  const long stripes = divide_up(p.inner, kStripe);
  parallel_for(p.outer * stripes, kGrain / (p.length * p.inner), [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const long column = task % stripes * kStripe,
                 start = task / stripes * p.length * p.inner + column;
      const T* x = command->buffer<T>(0) + start;
      T* out = command->buffer<T>(1) + start;
      p.inner == 1 ? scan_row<Op>(out, x, p.length)
                   : scan_band<Op>(out, x, p.length, p.inner, std::min(kStripe, p.inner - column));
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_values([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    if constexpr (sizeof(T) >= 4) {
      publish({"scan.sum.", name}, scan<Sum, Unsigned<T>>);
      publish({"scan.prod.", name}, scan<Product, Unsigned<T>>);
      publish({"scan.max.", name}, scan<Largest, T>);
      publish({"scan.min.", name}, scan<Smallest, T>);
      if constexpr (!std::is_integral_v<T>) publish({"scan.logsum.", name}, scan<LogSum, T>);
    }
  });
}

}  // namespace
}  // namespace nuvec::scan_kernels
