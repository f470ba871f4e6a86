// Packing affine groups. Buffers: the values, words, scales, biases.
#include "common.h"

namespace nuvec::quantize_kernels {
namespace {

#include "affine.metal"

template <typename T>
const char* quantize(const Command* command) {
  const auto& p = command->as<QuantizeParams>();
  parallel_for(p.groups, 16384 / p.group, [&](long first, long last) {
    float values[128];
    uint codes[128];
    for (long i = first, n = p.group, bits = p.bits; i < last; i++) {
      convert_floats(values, command->buffer<T>(0) + i * n, n);
      Floats low = load(values), high = low, nans = 0.0f;
      for (long j = 0; j < n; j += kLanes) {
        const Floats x = load(values + j);
        low = minimum(x, low), high = maximum(x, high), nans = pick(x == x, nans, x);
      }
      const float nan = sum_lanes(nans);
      const Affine affine(nan == nan ? -max_lanes(-low) : nan, nan == nan ? max_lanes(high) : nan,
                          bits);
#pragma omp simd
      for (long j = 0; j < n; j++) codes[j] = affine.code(values[j]);
      uchar* bytes = command->buffer<uchar>(1) + i * n / 8 * bits;
      for (long j = 0; j < n; j += 8, bytes += bits) {
        ulong packed = 0;
        for (int k = 7; k >= 0; k--) packed = packed << bits | codes[j + k];
        // The next 8 values overwrite the excess.
        (n - j) / 8 * bits >= 8 ? memcpy(bytes, &packed, 8) : memcpy(bytes, &packed, bits);
      }
      command->buffer<T>(2)[i] = narrow<T>(affine.scale);
      command->buffer<T>(3)[i] = narrow<T>(affine.bias);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    publish({"quantize.", name}, quantize<typename decltype(type)::type>);
  });
}

}  // namespace
}  // namespace nuvec::quantize_kernels
