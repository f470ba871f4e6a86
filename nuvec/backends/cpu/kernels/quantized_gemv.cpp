// Matmuls of a few rows with the transposes of packed matrices, which unpack only in registers.
//
// A method has `arrange`, which prepares a row of `x` in `extent` floats, and `dots`, which
// multiplies that by some rows of the matrix as if their biases were zero.
#include "packed.h"
#include "few_rows.h"

namespace nuvec::quantized_gemv_kernels {
namespace {

constexpr long kRun = 16;  // rows of the matrix whose scales are widened together

// Consecutive rows of a matrix, with their scales as floats.
struct Rows {
  const uint* words;
  const float* scales;
  long count, k, group;
};

struct Method {
  long (*extent)(long k);
  void (*arrange)(float* out, const float* x, long k);
  void (*dots)(float* out, float* x, Rows rows);
};

// For values that do not straddle words. A lane takes a word, and `Block::dot` a vector of them.
template <int kBits, typename Block>
struct ByWords {
  static constexpr long kValues = 32 / kBits * kLanes;

  static long extent(long k) { return divide_up(k, kValues) * Block::kExtent; }

  static void arrange(float* out, const float* x, long k) {
    for (; k >= kValues; k -= kValues, x += kValues, out += Block::kExtent) Block::arrange(out, x);
    if (k) {
      float last[kValues] = {};
      std::copy_n(x, k, last);
      Block::arrange(out, last);
    }
  }

  // The rows of one pass lie `gap` apart, and share their reads of `x`.
  template <bool kOneGroup, int kRows>
  static void trips(float* out, const float* x, Rows rows, int shift, long first, long gap) {
    const long words = rows.k * kBits / 32, groups = words >> shift;
    Ints places;
    for (int i = 0; i < kLanes; i++) places[i] = i >> shift;
    for (long j = first; j < first + gap; j++) {
      const uint* w = rows.words + j * words;
      const float *block = x, *scales = rows.scales + j * groups;
      Floats sums[kRows];
      std::fill_n(sums, kRows, Floats(0.0f));
      long i = 0;
      for (; i + kLanes <= words; i += kLanes, block += Block::kExtent) {
        for (int r = 0; r < kRows; r++) {
          const uint* own = w + r * gap * words + i;
          const float* scale = scales + r * gap * groups + (i >> shift);
          __builtin_prefetch(own + kRun * words);
          sums[r] = multiply_add(Block::dot(block, read_lanes<Uints>(own)),
                                 kOneGroup ? Floats(*scale) : spread(scale, places), sums[r]);
        }
      }
      for (int r = 0; r < kRows; r++) {
        if (!kOneGroup && i < words) {
          const Floats last =
                           load(reinterpret_cast<const float*>(w + r * gap * words + i), words - i),
                       scale = spread(scales + r * gap * groups + (i >> shift), places);
          sums[r] = multiply_add(Block::dot(block, bits_of(last)),
                                 pick(first_lanes(words - i), scale, 0.0f), sums[r]);
        }
        out[j + r * gap] = sum_lanes(sums[r]);
      }
    }
  }

  static void dots(float* out, float* x, Rows rows) {
    const int shift = __builtin_ctzl(rows.group * kBits / 32);
    const long gap = rows.count / 4;
    (1 << shift >= kLanes ? trips<true, 4> : trips<false, 4>)(out, x, rows, shift, 0, gap);
    trips<false, 1>(out, x, rows, shift, 4 * gap, rows.count % 4);
  }
};

// Step j takes the j-th value of each word. An affine value stays at its place in its half of the
// word, and `x` is scaled down to match, which saves a shift.
template <int kBits, bool kFloats>
struct InFloats {
  static constexpr int kSteps = 32 / kBits, kExtent = kSteps * kLanes;

  static constexpr int place(int j) { return kFloats ? 0 : j * kBits % 16; }

  __attribute__((noinline)) static void arrange(float* out, const float* x) {
#pragma GCC unroll 1
    for (int j = 0; j < kSteps; j++) {
      Floats column;
      for (int lane = 0; lane < kLanes; lane++) column.v[lane] = x[lane * kSteps + j];
      store(out + j * kLanes, column * as_type<float>(uint(127 - place(j)) << 23));
    }
  }

  static Floats dot(const float* x, Uints words) {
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
};

// For half precision, whose results are rounded far more coarsely than this: a block of `x` becomes
// 16-bit integers times a power of two. Step j takes the j-th value of each half of each word.
// Where most of a block is over kRange times below its largest, a second part has what is left.
template <int kBits, int kRange>
struct InIntegers {
  static constexpr int kSteps = 16 / kBits, kValues = 2 * kSteps * kLanes;
  static constexpr int kPart = (kSteps + 1) * kLanes, kExtent = 2 * kPart, kUnit = kSteps * kLanes;

  __attribute__((noinline)) static void arrange(float* out, const float* x) {
    float rest[kValues];
    out[kPart + kUnit] = 0;
    if (arrange_part(out, x, rest)) arrange_part(out + kPart, rest, rest);
  }

  // Returns whether the `rest` matters.
  static bool arrange_part(float* out, const float* x, float* rest) {
    Floats most = 0.0f, poison = 0.0f, large = 0.0f;
    for (int i = 0; i < kValues; i += kLanes) {
      most = maximum(fabs(load(x + i)), most);
      poison = multiply_add(load(x + i), 0.0f, poison);
    }
    const float largest = max_lanes(most);
    const uint exponent = std::clamp(as_type<uint>(largest) >> 23, 15u, 254u) - 14;
    const float unit = as_type<float>(exponent << 23);
    // The sum leaves the nearest integer in the low bits.
    uint whole[kValues];
    for (int i = 0; i < kValues; i += kLanes) {
      const Floats given = load(x + i), sum = multiply_add(given, 1.0f / unit, 12582912.0f);
      memcpy(whole + i, &sum, sizeof sum);
      store(rest + i, multiply_add(sum - 12582912.0f, -unit, given));
      large = large + pick(fabs(given) < Floats(largest / kRange), 0.0f, 1.0f);
    }
    ushort ordered[kValues];
    for (int half = 0; half < 2 * kLanes; half++) {
      for (int j = 0; j < kSteps; j++) ordered[j * 2 * kLanes + half] = whole[half * kSteps + j];
    }
    memcpy(out, ordered, sizeof ordered);
    store(out + kUnit, poison + unit);
    return sum_lanes(large) < kValues / 4;
  }

  static Floats dot(const float* x, Uints words) {
    const Floats sum = dot_part(x, words);
    return __builtin_expect(as_type<uint>(x[kPart + kUnit]), 0) ? sum + dot_part(x + kPart, words)
                                                                : sum;
  }

  static Floats dot_part(const float* x, Uints words) {
    typedef ushort Halves __attribute__((vector_size(4 * kLanes)));
    constexpr ushort kMask = (1 << kBits) - 1;
    Ints sum = {};
#pragma GCC unroll 16
    for (int j = 0; j < kSteps; j++) {
      const Halves moved = (Halves)words >> j * kBits;
      const Uints codes = (Uints)(j + 1 < kSteps ? moved & kMask : moved);
      sum += multiply_pairs(codes, read_lanes<Uints>(x + j * kLanes));
    }
    return Floats(__builtin_convertvector(sum, FloatLanes)) * load(x + kUnit);
  }
};

// For values that straddle words: a row is unpacked beside `x`.
template <int kBits>
struct ByRows {
  static long extent(long k) { return 2 * k + k / 16; }

  static void arrange(float* out, const float* x, long k) {
    std::copy_n(x, k, out);
    std::fill_n(out + 2 * k, k / 16, 0.0f);
  }

  static void dots(float* out, float* x, Rows rows) {
    const long k = rows.k;
    for (long j = 0; j < rows.count; j++) {
      unpack<kBits, false>(x + k, reinterpret_cast<const uchar*>(rows.words + j * k * kBits / 32),
                           rows.scales + j * k / rows.group, x + 2 * k, rows.group, k);
      dot_rows(out + j, 0, x, 0, 1, x + k, 0, 1, k);
    }
  }
};

// Adds to each of `count` sums its row's biases times the totals of x's groups.
void add_biases(float* sums, const float* biases, const float* totals, long count, long groups) {
  const long whole = groups / kLanes * kLanes;
  const Ints rest = first_lanes(groups - whole);
  for (long j = 0; j < count; j++, biases += groups) {
    Floats sum = pick(rest, load(biases + whole) * load(totals + whole), 0.0f);
    for (long i = 0; i < whole; i += kLanes)
      sum = multiply_add(load(biases + i), load(totals + i), sum);
    sums[j] += sum_lanes(sum);
  }
}

// Buffers: x, words, scales, biases, choices, output.
template <typename T>
__attribute__((noinline)) const char* matrix_vector(const Command* command, Method method) {
  const auto& p = command->as<QuantizedParams>();
  const long stripe =
      std::max(64l, divide_up(p.n, 32 * thread_count() * divide_up(p.n * p.k, 1 << 22)) * 32);
  const long stripes = divide_up(p.n, stripe), groups = p.k / p.group, words = p.k * p.bits / 32;
  const long extent = divide_up(method.extent(p.k), 16) * 16, gap = kRun * groups + kLanes;
  const long step = extent + divide_up(groups + kLanes, 16) * 16;
  parallel_for(
      p.batch * stripes, 65536 / (std::min(stripe, p.n) * p.k), [&](long first, long last) {
        float* x = work_space<float>(p.m * step + p.k + 2 * gap);
        float *plain = x + p.m * step, *scales = plain + p.k, sums[kRun];
        for (long task = first; task < last; task++) {
          const long batch = task / stripes, end = std::min(p.n, (task % stripes + 1) * stripe);
          const long matrix = p.chooses ? long(command->buffer<uint>(4)[batch]) : batch;
          const uint* w = command->buffer<uint>(1) + locate(p.w_batch, matrix);
          const long first_scale = locate(p.scale_batch, matrix);
          for (long i = 0; i < p.m; i++) {
            convert_floats(plain, command->buffer<T>(0) + locate(p.x_batch, batch) + i * p.x_step,
                           p.k);
            method.arrange(x + i * step, plain, p.k);
            for (long group = 0; group < groups; group++) {
              Floats total = 0.0f;
              for (long j = 0; j < p.group; j += kLanes)
                total = total + load(plain + group * p.group + j);
              x[i * step + extent + group] = sum_lanes(total);
            }
          }
          for (long from = task % stripes * stripe; from < end; from += kRun) {
            const long count = std::min(kRun, end - from);
            for (long i = 0; i < kRun * groups && p.format == kAffine; i += 64 / sizeof(T)) {
              for (int buffer : {2, 3})
                __builtin_prefetch(command->buffer<T>(buffer) + first_scale +
                                   (from + 2 * kRun) * groups + i);
            }
            widen_groups(scales, gap, p, command->buffer(2), command->buffer<T>(3),
                         first_scale + from * groups, count * groups);
            for (long i = 0; i < p.m; i++) {
              method.dots(sums, x + i * step, Rows{w + from * words, scales, count, p.k, p.group});
              if (p.format == kAffine)
                add_biases(sums, scales + gap, x + i * step + extent, count, groups);
              convert_floats(command->buffer<T>(5) + (batch * p.m + i) * p.n + from, sums, count);
            }
          }
        }
      });
  return nullptr;
}

template <typename T, int kBits, bool kFloats>
const char* multiply(const Command* command) {
  typedef std::conditional_t<sizeof(T) == 2 && !kFloats, InIntegers < kBits,
                             std::is_same_v<T, Float16> ? 16 : 128>,
      InFloats < kBits, kFloats >> Block;
  typedef std::conditional_t<32 % kBits == 0, ByWords<kBits, Block>, ByRows<kBits>> Chosen;
  return matrix_vector<T>(command, {Chosen::extent, Chosen::arrange, Chosen::dots});
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* dtype) {
    typedef typename decltype(type)::type T;
    for_packings([&](auto bits, auto floats, const char* name) {
      publish({"quantized_gemv.", name, ".", dtype}, multiply<T, bits, floats>);
    });
  });
}

}  // namespace
}  // namespace nuvec::quantized_gemv_kernels
