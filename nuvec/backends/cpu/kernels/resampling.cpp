// Resampling. A task takes a stretch of one line of the result. It first blends the lines of the
// image that it needs into one, whatever the number of channels, and then goes along that.
#include "common.h"

namespace nuvec::resampling_kernels {
namespace {

#define constant const
#include "bands.metal"
#undef constant

constexpr long kStretch = 8192;  // elements

// Out of the blend of the image's pixels from `first` on, `count` pixels of the result's line.
void along_line(float* out, const float* blend, long first, const Band<long>* bands, long count,
                const float* table, long channels) {
  for (const Band<long>* band = bands; band < bands + count; band++, out += channels) {
    const float* from = blend + (band->first - first) * channels;
    // A pixel's last vector runs over into the next pixel, which is written later.
    for (long c = 0; c < channels; c += kLanes) {
      Floats sum = 0.0f;
      for (long i = 0; i < band->count; i++)
        sum = multiply_add(table[band->weights + i], load(from + i * channels + c), sum);
      store(out + c, sum);
    }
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
      const long size = std::max(end - first, 0l) * channels, made = bands.size() * channels;
      float* const blend = work_space<float>(size + made + 2 * kLanes);
      float* const result = blend + size + kLanes;
      std::fill_n(blend, size + kLanes, 0.0f);
      const long plane = line / p.result[2], image = plane / p.result[1];
      const Band<long> deep = band_of(table, p, 0, plane % p.result[1]),
                       high = band_of(table, p, 1, line % p.result[2]);
      for (long z = 0; z < deep.count; z++) {
        for (long y = 0; y < high.count; y++) {
          const long source = (image * p.image[1] + deep.first + z) * p.image[2] + high.first + y;
          const T* from = command->buffer<T>(0) + (source * p.image[3] + first) * channels;
          const Floats weight = weights[deep.weights + z] * weights[high.weights + y];
          for (long i = 0; i < size; i += kLanes)
            store(blend + i, multiply_add(weight, load(from + i, size - i), load(blend + i)));
        }
      }
      along_line(result, blend, first, bands.data(), bands.size(), weights, channels);
      convert_floats(command->buffer<T>(2) + (line * width + left) * channels, result, made);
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
