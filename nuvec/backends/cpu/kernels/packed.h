// Reading matrices in packed form.
#pragma once
#include "common.h"

namespace nuvec {

template <int kValue>
using Number = std::integral_constant<int, kValue>;

// The scales of `count` groups from `first` on as floats, followed by their biases `gap` further.
template <typename T>
void widen_groups(float* out, long gap, const QuantizedParams& p, const char* scales,
                  const T* biases, long first, long count) {
  if (p.format == kAffine) {
    convert_inline(out, reinterpret_cast<const T*>(scales) + first, count);
    return convert_inline(out + gap, biases + first, count);
  }
  for (long i = 0; i < count; i++) out[i] = byte_scale(uchar(scales[first + i]), p.format);
  std::fill_n(out + gap, count, 0.0f);
}

// `small_float` of each lane.
template <int kBits>
inline Floats small_floats(Uints code) {
  constexpr int kFraction = kBits == 4 ? 1 : 3;
  const Uints size = code & ((1 << (kBits - 1)) - 1);
  const Floats normal = from_bits((size << (23 - kFraction)) + ((kBits == 4 ? 126u : 120u) << 23));
  const Floats small =
      __builtin_convertvector((Ints)size, FloatLanes) * (kBits == 4 ? 0.5f : 1.0f / 512);
  Floats value = pick((Ints)size < (1 << kFraction), small, normal);
  if (kBits == 8) value = pick((Ints)size == 127, __builtin_nanf(""), value);
  return from_bits(bits_of(value) | code >> (kBits - 1) << 31);
}

// Unpacks `count` values, a multiple of the group. Each 4 of them lie within one 32-bit read.
template <int kBits, bool kFloats>
__attribute__((noinline)) void unpack(float* out, const uchar* bytes, const float* scales,
                                      const float* biases, long group, long count) {
  Uints shifts;
  for (int i = 0; i < kLanes; i++) shifts[i] = i % (kBits == 4 ? 8 : 4) * kBits;
  for (long start = 0; start < count; start += group) {
    const Floats scale = *scales++, bias = *biases++;
    for (long i = start; i < start + group; i += 16, bytes += 2 * kBits) {
      uchar window[2 * kBits + 4] = {};
      memcpy(window, bytes, 2 * kBits);
      for (int first = 0; first < 16; first += kLanes) {
        Uints words;
        if constexpr (kBits == 4) {
          // Two broadcasts, where the general form inserts lane by lane.
          const uchar* word = bytes + first / 8 * 4;
          words = Uints{} + (read_lanes<uint>(word) >> first % 8 * 4);
          if (kLanes > 8) words = first_lanes(8) ? words : Uints{} + read_lanes<uint>(word + 4);
        }
        for (int lane = 0; lane < kLanes && kBits != 4; lane++) {
          const int bit = (first + lane) / 4 * 4 * kBits;
          words[lane] = read_lanes<uint>(window + bit / 8) >> bit % 8;
        }
        const Uints code = words >> shifts & ((1 << kBits) - 1);
        if constexpr (kFloats) {
          store(out + i + first, small_floats<kBits>(code) * scale);
        } else {
          store(out + i + first,
                Floats(__builtin_convertvector((Ints)code, FloatLanes)) * scale + bias);
        }
      }
    }
  }
}

// Calls `visit(bits, whether they are floats, their name)`, the first two as constants.
template <typename Visit>
void for_packings(Visit visit) {
  auto each = [&](auto floats, auto... bits) {
    const char* names[] = {"int1", "int2", "int3", "int4", "int5", "int6", "int7", "int8"};
    (visit(bits, floats, !floats ? names[bits - 1] : bits == 4 ? "fp4" : "fp8"), ...);
  };
  each(std::false_type(), Number<1>(), Number<2>(), Number<3>(), Number<4>(), Number<5>(),
       Number<6>(), Number<7>(), Number<8>());
  each(std::true_type(), Number<4>(), Number<8>());
}

}  // namespace nuvec
