// Resampling. A task takes a stretch of one line of the result. It first blends the lines of the
// image that it needs into one, whatever the number of channels, and then goes along that.
#include "common.h"

namespace nuvec::resampling_kernels {
namespace {

#define constant const
#include "bands.metal"
#undef constant

constexpr long kStretch = 8192;  // elements

// One pixel, from `count` that follow each other, or from kCount if that is not 0.
template <int kCount, typename T>
inline void weigh(T* out, const float* from, const float* weights, long count, long channels) {
  if (channels == 1) {
    float sum = 0;
    for (long i = 0; i < (kCount ? kCount : count); i++) sum += weights[i] * from[i];
    *out = narrow<T>(sum);
    return;
  }
  Floats kept[kCount + 1];
  for (int i = 0; i < kCount; i++) kept[i] = weights[i];
  for (long c = 0; c < channels; c += kLanes) {
    Floats sum = 0.0f;
    for (long i = 0; i < (kCount ? kCount : count); i++)
      sum = multiply_add(kCount ? kept[i] : weights[i], load(from + i * channels + c), sum);
    store(out + c, sum, channels - c);
  }
}

// `blend` has the image's pixels from `first` on.
template <typename T>
void along_line(T* out, const float* blend, long first, const std::vector<Band<long>>& bands,
                const float* table, long channels) {
  for (const Band<long> band : bands) {
    const float *from = blend + (band.first - first) * channels, *weights = table + band.weights;
    switch (band.count) {
      case 1:
        weigh<1>(out, from, weights, 1, channels);
        break;
      case 2:
        weigh<2>(out, from, weights, 2, channels);
        break;
      case 4:
        weigh<4>(out, from, weights, 4, channels);
        break;
      default:
        weigh<0>(out, from, weights, band.count, channels);
    }
    out += channels;
  }
}

// Buffers: image, table, result.
template <typename T>
const char* resample(const Command* command) {
  const auto& p = command->as<ResampleParams>();
  const int* table = command->buffer<int>(1);
  const float* weights = command->buffer<float>(1);
  const long channels = p.image[4], width = p.result[3];
  const long line_size = std::max(width, p.image[3]) * channels;
  const long stretch = divide_up(width, divide_up(line_size, kStretch));
  const long stretches = divide_up(width, stretch), lines = p.result[0] * p.result[1] * p.result[2];
  parallel_for(stretches * lines, 4 * kStretch * stretches / line_size, [&](long task, long last) {
    std::vector<Band<long>> bands;
    long first = 0, end = 0;
    for (; task < last; task++) {
      const long line = task % lines, left = task / lines * stretch;
      if (!line || bands.empty()) {
        bands.clear(), first = p.image[3], end = 0;
        for (long i = left; i < std::min(left + stretch, width); i++) {
          const Band<long> band = bands.emplace_back(band_of(table, p, 2, i));
          if (!band.count) continue;
          first = std::min(first, band.first), end = std::max(end, band.first + band.count);
        }
      }
      const long size = std::max(end - first, 0l) * channels;
      float* const blend = work_space<float>(size + kLanes);
      std::fill_n(blend, size + kLanes, 0.0f);
      const long plane = line / p.result[2], image = plane / p.result[1];
      const Band<long> deep = band_of(table, p, 0, plane % p.result[1]),
                       high = band_of(table, p, 1, line % p.result[2]);
      for (long z = 0; z < deep.count; z++) {
        for (long y = 0; y < high.count; y++) {
          const long source = (image * p.image[1] + deep.first + z) * p.image[2] + high.first + y;
          const T* from = command->buffer<T>(0) + (source * p.image[3] + first) * channels;
          const Floats weight = weights[deep.weights + z] * weights[high.weights + y];
          auto add = [&](long i, long n) {
            store(blend + i, multiply_add(weight, load(from + i, n), load(blend + i)));
          };
          for (long i = 0; i + kLanes <= size; i += kLanes) add(i, kLanes);
          if (size % kLanes) add(size - size % kLanes, size % kLanes);
        }
      }
      T* const out = command->buffer<T>(2) + (line * width + left) * channels;
      along_line(out, blend, first, bands, weights, channels);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    publish({"resample.", name}, resample<typename decltype(type)::type>);
  });
}

}  // namespace
}  // namespace nuvec::resampling_kernels
