// Matrices in packed form: unpacking, and products with a few rows that unpack only in registers.
#include "products.h"

namespace nuvec {
namespace {

// The scales of `count` groups from `first` on as floats, followed by their biases `gap` further.
template <typename T>
void widen_groups(float* out, long gap, const QuantizedParams& p, const char* scales,
                  const T* biases, long first, long count) {
  if (p.format == kAffine) {
    convert_floats(out, reinterpret_cast<const T*>(scales) + first, count);
    return convert_floats(out + gap, biases + first, count);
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
template <int kBits, bool kFloats, typename T>
void unpack(T* out, const uchar* bytes, const float* scales, const float* biases, long group,
            long count) {
  Uints shifts;
  for (int i = 0; i < kLanes; i++) shifts[i] = i % 4 * kBits;
  for (long start = 0; start < count; start += group) {
    const Floats scale = *scales++, bias = *biases++;
    for (long i = start; i < start + group; i += 16, bytes += 2 * kBits) {
      uchar window[2 * kBits + 4] = {};
      memcpy(window, bytes, 2 * kBits);
      for (int first = 0; first < 16; first += kLanes) {
        Uints words;
        for (int lane = 0; lane < kLanes; lane++) {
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

// Buffers: words, scales, biases, output.
template <typename T, int kBits, bool kFloats>
const char* dequantize(const Command* command) {
  constexpr long kPiece = 16384;
  const auto& p = command->as<QuantizedParams>();
  const long size = p.n * p.k, pieces = divide_up(size, kPiece);
  parallel_for(p.batch * pieces, 2 * kPiece / std::min(size, kPiece), [&](long first, long last) {
    float scales[2 * kPiece / 16];
    for (long task = first; task < last; task++) {
      const long matrix = task / pieces, start = task % pieces * kPiece;
      const long count = std::min(kPiece, size - start);
      widen_groups(scales, kPiece / 16, p, command->buffer(1), command->buffer<T>(2),
                   locate(p.scale_batch, matrix) + start / p.group, count / p.group);
      unpack<kBits, kFloats>(
          command->buffer<T>(3) + matrix * size + start,
          command->buffer<uchar>(0) + 4 * locate(p.w_batch, matrix) + start * kBits / 8, scales,
          scales + kPiece / 16, p.group, count);
    }
  });
  return nullptr;
}

// Products where values do not straddle words. A lane takes a word, and step j its j-th value; `x`
// is put in that order once. An affine value stays at its place in the word, and `x` is scaled
// down to match, which saves a shift.
template <int kBits, bool kFloats>
struct WholeWords {
  static constexpr int kSteps = 32 / kBits, kStride = (kSteps + 1) * kLanes;

  static constexpr int place(int j) { return kFloats ? 0 : j * kBits % 16; }

  static long room(long k) { return divide_up(k / kSteps, kLanes) * kStride; }

  // After each block's steps come the sums of its lanes, which the biases multiply.
  static void arrange(float* out, const float* x, long k) {
    std::fill_n(out, room(k), 0.0f);
    for (long word = 0; word < k / kSteps; word++) {
      float* lane = out + word / kLanes * kStride + word % kLanes;
      for (int j = 0; j < kSteps; j++) {
        lane[j * kLanes] = x[word * kSteps + j] * (1.0f / (1 << place(j)));
        lane[kSteps * kLanes] += x[word * kSteps + j];
      }
    }
  }

  static Floats block(const float* x, Uints words) {
    Floats sums[2] = {0.0f, 0.0f};
    const Uints high = words >> 16;
#pragma GCC unroll 32
    for (int j = 0; j < kSteps; j++) {
      constexpr uint kMask = (1 << kBits) - 1;
      Floats weights;
      if constexpr (kFloats) {
        weights = small_floats<kBits>(words >> j * kBits & kMask);
      } else {
        weights = __builtin_convertvector(
            (Ints)((2 * j < kSteps ? words : high) & kMask << place(j)), FloatLanes);
      }
      sums[j % 2] = j < 2 ? weights * load(x + j * kLanes)
                          : multiply_add(weights, load(x + j * kLanes), sums[j % 2]);
    }
    return sums[0] + sums[1];
  }

  static float dot(const float* x, const uint* row, const float* scales, const float* biases,
                   long words, int group_shift) {
    Ints groups;
    for (int i = 0; i < kLanes; i++) groups[i] = i >> group_shift;
    Floats sum = 0.0f, offset = 0.0f;
    auto add = [&](long i, Uints packed, auto used) {
      sum = multiply_add(block(x, packed), used(spread(scales + (i >> group_shift), groups)), sum);
      if (!kFloats)
        offset = multiply_add(load(x + kSteps * kLanes),
                              used(spread(biases + (i >> group_shift), groups)), offset);
      x += kStride;
    };
    long i = 0;
    for (; i + kLanes <= words; i += kLanes)
      add(i, read_lanes<Uints>(row + i), [](Floats all) { return all; });
    if (i < words) {
      add(i, bits_of(load(reinterpret_cast<const float*>(row + i), words - i)),
          [&](Floats some) { return pick(first_lanes(words - i), some, 0.0f); });
    }
    return sum_lanes(sum + offset);
  }
};

// Few rows of `x` times the transposed matrix. Buffers: x, words, scales, biases, choices, output.
template <typename T, int kBits, bool kFloats>
const char* matrix_vector(const Command* command) {
  constexpr bool kWhole = 32 % kBits == 0;
  constexpr long kRun = 16;  // rows of the matrix whose scales are widened together
  typedef WholeWords<kWhole ? kBits : 8, kFloats> Fast;
  const auto& p = command->as<QuantizedParams>();
  const long band =
      std::max(64l, divide_up(p.n, 64 * thread_count() * divide_up(p.n * p.k, 1 << 23)) * 64);
  const long bands = divide_up(p.n, band), groups = p.k / p.group, words = p.k * kBits / 32;
  const long step = kWhole ? Fast::room(p.k) : p.k, gap = kRun * groups + kLanes;
  parallel_for(p.batch * bands, 65536 / (std::min(band, p.n) * p.k), [&](long first, long last) {
    float* x = work_space<float>(p.m * (step + kRun) + p.k + 2 * gap);
    float *plain = x + p.m * step, *sums = plain + p.k, *scales = sums + p.m * kRun;
    for (long task = first; task < last; task++) {
      const long batch = task / bands, end = std::min(p.n, (task % bands + 1) * band);
      const long matrix = p.chooses ? long(command->buffer<uint>(4)[batch]) : batch;
      for (long i = 0; i < p.m; i++) {
        const T* given = command->buffer<T>(0) + locate(p.x_batch, batch) + i * p.x_step;
        convert_floats(kWhole ? plain : x + i * step, given, p.k);
        if (kWhole) Fast::arrange(x + i * step, plain, p.k);
      }
      for (long from = task % bands * band; from < end; from += kRun) {
        const long count = std::min(kRun, end - from);
        const uint* row = command->buffer<uint>(1) + locate(p.w_batch, matrix) + from * words;
        widen_groups(scales, gap, p, command->buffer(2), command->buffer<T>(3),
                     locate(p.scale_batch, matrix) + from * groups, count * groups);
        for (long j = 0; j < count; j++, row += words) {
          const float* own = scales + j * groups;
          if constexpr (kWhole) {
            const int shift = __builtin_ctzl(p.group * kBits / 32);
            for (long i = 0; i < p.m; i++)
              sums[i * kRun + j] = Fast::dot(x + i * step, row, own, own + gap, words, shift);
          } else {
            unpack<kBits, false>(plain, reinterpret_cast<const uchar*>(row), own, own + gap,
                                 p.group, p.k);
            dot_rows(sums + j, kRun, x, step, p.m, plain, 0, 1, p.k);
          }
        }
        for (long i = 0; i < p.m; i++)
          convert_floats(command->buffer<T>(5) + (batch * p.m + i) * p.n + from, sums + i * kRun,
                         count);
      }
    }
  });
  return nullptr;
}

template <bool kFloats, int... kBits>
void publish_widths(const std::string& kind) {
  for_floats([&](auto type, std::string name) {
    typedef typename decltype(type)::type T;
    auto suffix = [&](int bits) { return kind + std::to_string(bits) + "." + name; };
    (publish("dequantize." + suffix(kBits), dequantize<T, kBits, kFloats>), ...);
    (publish("quantized_gemv." + suffix(kBits), matrix_vector<T, kBits, kFloats>), ...);
  });
}

NUVEC_ON_LOAD() {
  publish_widths<false, 1, 2, 3, 4, 5, 6, 7, 8>("int");
  publish_widths<true, 4, 8>("fp");
}

}  // namespace
}  // namespace nuvec
