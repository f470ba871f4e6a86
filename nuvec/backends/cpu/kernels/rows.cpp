// Kernels that work a row at a time: softmax, cross entropy, the norms and rotary embeddings.
#include "common.h"

namespace nuvec::rows_kernels {
namespace {

constexpr long kGrain = 16384;

// The sum of `term(position, valid lanes)` over a row.
template <typename Term>
inline float sum_row(long n, Term term) {
  double total = 0;
  for (long start = 0; start < n; start += 64 * kLanes) {
    Floats sum = 0.0f;
    long end = std::min(n, start + 64 * kLanes), i = start;
    for (; i + kLanes <= end; i += kLanes) sum = sum + term(i, kLanes);
    if (i < end) sum = sum + pick(first_lanes(end - i), term(i, end - i), 0.0f);
    total += sum_lanes(sum);
  }
  return total;
}

// A NaN is left out.
template <typename T>
inline float largest_of(const T* x, long n) {
  Floats most = -infinity();
  for (long i = 0; i < n; i += kLanes)
    most = maximum(pick(first_lanes(n - i), load(x + i, n - i), most), most);
  return max_lanes(most);
}

// Buffers: input, output.
template <typename T>
const char* softmax(const Command* command) {
  const auto& p = command->as<NormParams>();
  const long n = p.width;
  parallel_for(p.rows, kGrain / n, [&](long first, long last) {
    float* weights = work_space<float>(n + kLanes);
    for (long row = first; row < last; row++) {
      const T* x = command->buffer<T>(0) + row * p.step;
      T* out = command->buffer<T>(1) + row * n;
      const Floats most = largest_of(x, n);
      Floats scale = 1.0f / sum_row(n, [&](long i, long valid) {
                       Floats weight = precise::exp(load(x + i, valid) - most);
                       store(weights + i, weight);
                       return weight;
                     });
      for (long i = 0; i < n; i += kLanes) store(out + i, load(weights + i) * scale, n - i);
    }
  });
  return nullptr;
}

// Buffers: logits, targets; the losses, shifts, totals and classes; status.
template <typename T>
const char* cross_entropy(const Command* command) {
  const auto& p = command->as<EntropyParams>();
  const long n = p.rows.width;
  parallel_for(p.rows.rows, kGrain / n, [&](long first, long last) {
    for (long row = first; row < last; row++) {
      const T* x = command->buffer<T>(0) + row * p.rows.step;
      const uint* words = command->buffer<uint>(1) + (row << p.wide_targets);
      const Row target = class_of(words[0], words[p.wide_targets], p);
      if (!target.valid) __atomic_store_n(command->buffer<int>(6) + p.cell, 1, __ATOMIC_RELAXED);
      const float most = largest_of(x, n), shift = most - most == 0 ? most : 0.0f;
      const float total =
          sum_row(n, [&](long i, long valid) { return precise::exp(load(x + i, valid) - shift); });
      command->buffer<float>(2)[row] = precise::log(total) + (shift - widen(x[target.number]));
      command->buffer<float>(3)[row] = shift;
      command->buffer<float>(4)[row] = total;
      command->buffer<long>(5)[row] = target.number;
    }
  });
  return nullptr;
}

// Buffers: input, weight, bias, output. An RMS norm is a layer norm that does not centre.
template <typename T, bool kCentre>
const char* normalize(const Command* command) {
  const auto& p = command->as<NormParams>();
  const long n = p.width;
  const T *weight = command->buffer<T>(1), *bias = command->buffer<T>(2);
  parallel_for(p.rows, kGrain / n, [&](long first, long last) {
    for (long row = first; row < last; row++) {
      const T* x = command->buffer<T>(0) + row * p.step;
      T* out = command->buffer<T>(3) + row * n;
      Floats mean =
          kCentre ? sum_row(n, [&](long i, long valid) { return load(x + i, valid); }) / n : 0.0f;
      float squares = sum_row(n, [&](long i, long valid) {
        Floats deviation = load(x + i, valid) - mean;
        return deviation * deviation;
      });
      Floats scale = 1.0f / precise::sqrt(squares / n + p.epsilon.value);
      for (long i = 0; i < n; i += kLanes) {
        Floats y = (load(x + i, n - i) - mean) * scale;
        if (p.has_weight) y = y * load(weight + i, n - i);
        if (p.has_bias) y = y + load(bias + i, n - i);
        store(out + i, y, n - i);
      }
    }
  });
  return nullptr;
}

// Buffers: input, offsets, frequencies, output. A task takes some positions of one sequence through
// all its heads, which share the angles.
template <typename T>
const char* rope(const Command* command) {
  const auto& p = command->as<RopeParams>();
  const long pairs = p.dims / 2, padded = divide_up(pairs, kLanes) * kLanes;
  const long heads = p.rows_per_sequence / p.length;
  parallel_for(p.rows / heads, kGrain / (heads * p.width), [&](long first, long last) {
    float* rates = work_space<float>(3 * padded + p.dims);
    float *cosines = rates + padded, *sines = cosines + padded, *rotated = sines + padded;
    for (long i = 0; i < padded; i++) {
      rates[i] = i >= pairs          ? 0.0f
                 : p.has_frequencies ? 1.0f / command->buffer<float>(2)[i]
                                     : precise::exp2(-float(i) / pairs * p.log2_base.value);
    }
    for (long task = first; task < last; task++) {
      long sequence = task / p.length, position = task % p.length;
      long offset =
          p.offset_step < 0 ? p.offset.value : command->buffer<int>(1)[sequence * p.offset_step];
      for (long i = 0; i < padded; i += kLanes) {
        Floats angles = load(rates + i) * (p.scale.value * float(position + offset));
        store(cosines + i, precise::cos(angles));
        store(sines + i, precise::sin(angles));
      }
      for (long head = 0; head < heads; head++) {
        long row = sequence * p.rows_per_sequence + head * p.length + position;
        const T* x = command->buffer<T>(0) + locate(p.walk, row);
        T* out = command->buffer<T>(3) + row * p.width;
        convert_floats(rotated, x, p.dims);
        auto rotate = [&](long step, long gap) {
#pragma omp simd
          for (long i = 0; i < pairs; i++) {
            float a = rotated[i * step], b = rotated[i * step + gap];
            rotated[i * step] = a * cosines[i] - b * sines[i];
            rotated[i * step + gap] = a * sines[i] + b * cosines[i];
          }
        };
        p.traditional ? rotate(2, 1) : rotate(1, pairs);
        convert_floats(out, rotated, p.dims);
        memcpy(out + p.dims, x + p.dims, (p.width - p.dims) * sizeof(T));
      }
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"softmax.", name}, softmax<T>);
    publish({"cross_entropy.", name}, cross_entropy<T>);
    publish({"rms_norm.", name}, normalize<T, false>);
    publish({"layer_norm.", name}, normalize<T, true>);
    publish({"rope.", name}, rope<T>);
  });
}

}  // namespace
}  // namespace nuvec::rows_kernels
