// Convolutions in which each channel is a group with one output.
//
// A task takes a patch of the output in some channels. It first copies the window of the input that
// it needs, as floats and with all its zeros, so that the loops over the taps test nothing.
#include "common.h"

namespace nuvec::depthwise_kernels {
namespace {

constexpr int kRun = 4, kTaps = 9;  // the vectors of one weight, and the taps of one cotangent

// With `p.width` below a vector's, that holds neighbouring pixels.
struct Window {
  const CpuDepthwiseParams& p;
  const Im2colParams& g;
  long image, first[3], count[3], channel, channels, size[3];
  long pixels, gap, vectors;  // in a vector; the floats from one to the next; and in a line

  Window(const CpuDepthwiseParams& params, long task) : p(params), g(params.patch) {
    const long blocks = divide_up(g.channels, p.width);
    channel = task % blocks * p.width, channels = std::min(p.width, g.channels - channel);
    task /= blocks;
    for (int axis = 2; axis >= 0; axis--) {
      const long parts = divide_up(g.out[axis], p.tile[axis]);
      first[axis] = task % parts * p.tile[axis];
      count[axis] = std::min(p.tile[axis], g.out[axis] - first[axis]);
      size[axis] = (count[axis] - 1) * g.stride[axis] + (g.taps[axis] - 1) * g.dilation[axis] + 1;
      task /= parts;
    }
    image = task;
    pixels = std::max(1l, kLanes / p.width), gap = pixels * g.stride[2] * p.width;
    vectors = divide_up(count[2], pixels);
    size[2] += pixels - 1;
  }

  long floats() const { return size[0] * size[1] * size[2] * p.width; }
  long taps() const { return g.taps[0] * g.taps[1] * g.taps[2]; }

  // The input's position of one of the window's, or -1.
  long source(int axis, long i) const {
    long place = first[axis] * g.stride[axis] - g.padding[axis] + i;
    if (g.spacing[axis] > 1) place = place % g.spacing[axis] ? -1 : place / g.spacing[axis];
    return place < g.size[axis] ? std::max(place, -1l) : -1;
  }

  // `n` pixels that lie `step` apart in the window.
  template <typename T>
  void widen_pixels(float* to, long step, const T* from, long n) const {
    if (g.channels == p.width && step == p.width) return convert_floats(to, from, n * step);
    for (long i = 0; i < n; i++, to += step, from += g.channels) {
      for (long c = 0; c < channels; c += kLanes) store(to + c, load(from + c, channels - c));
    }
  }

  template <typename T>
  void stage(float* window, const T* x) const {
    const long spacing = g.spacing[2], left = first[2] * g.stride[2] - g.padding[2];
    const long begin = divide_up(std::max(left, 0l), spacing),
               end = std::min(g.size[2], divide_up(std::max(left + size[2], 0l), spacing));
    for (long n = 0; n < size[0] * size[1]; n++, window += size[2] * p.width) {
      const long z = source(0, n / size[1]), y = source(1, n % size[1]);
      const long before = begin * spacing - left, after = before + end - begin;
      if (z < 0 || y < 0 || begin >= end || spacing > 1) {
        std::fill_n(window, size[2] * p.width, 0.0f);
        if (z < 0 || y < 0 || begin >= end) continue;
      } else {
        std::fill_n(window, before * p.width, 0.0f);
        std::fill_n(window + after * p.width, (size[2] - after) * p.width, 0.0f);
      }
      const long pixel = ((image * g.size[0] + z) * g.size[1] + y) * g.size[2] + begin;
      widen_pixels(window + before * p.width, spacing * p.width, x + pixel * g.channels + channel,
                   end - begin);
    }
  }

  // Where each tap lies from a pixel's first.
  std::vector<long> tap_offsets() const {
    std::vector<long> offsets;
    offsets.reserve(taps() + kTaps);
    for (long i = 0; i < g.taps[0]; i++) {
      for (long j = 0; j < g.taps[1]; j++) {
        const long line = (i * g.dilation[0] * size[1] + j * g.dilation[1]) * size[2];
        for (long k = 0; k < g.taps[2]; k++)
          offsets.push_back((line + k * g.dilation[2]) * p.width);
      }
    }
    return offsets;
  }

  // Of the patch's line y, in the window and in the output.
  long line(long y) const { return y * g.stride[1] * size[2] * p.width; }
  long output(long y) const {
    const long line = (image * g.out[0] + first[0]) * g.out[1] + first[1] + y;
    return (line * g.out[2] + first[2]) * g.channels + channel;
  }
  // How many lanes of a line's vector v exist, from channel c on.
  long lanes(long v, long c) const {
    return pixels > 1 ? (count[2] - v * pixels) * p.width : channels - c;
  }
};

template <typename T, int kVectors>
inline void convolve_run(const Window& w, const float* from, const float* weights,
                         const std::vector<long>& offsets, T* out, long v, long c) {
  Floats sums[kVectors];
  std::fill_n(sums, kVectors, Floats(0.0f));
  const long gap = w.gap, step = w.pixels * w.g.channels;
  for (const long offset : offsets) {
    const Floats weight = load(weights);
    weights += kLanes;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; i++)
      sums[i] = multiply_add(load(from + offset + i * gap), weight, sums[i]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; i++) store(out + (v + i) * step, sums[i], w.lanes(v + i, c));
}

// Buffers: input, weights [taps, channels], output.
template <typename T>
const char* convolve(const Command* command) {
  const auto& p = command->as<CpuDepthwiseParams>();
  parallel_for(p.tasks, p.grain, [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const Window w(p, task);
      float* const weights = work_space<float>(w.taps() * kLanes + w.floats() + kLanes);
      float* const window = weights + w.taps() * kLanes;
      w.stage(window, command->buffer<T>(0));
      const std::vector<long> offsets = w.tap_offsets();
      for (long c = 0; c < w.channels; c += kLanes) {
        for (long tap = 0; tap < w.taps(); tap++) {
          const T* given = command->buffer<T>(1) + tap * w.g.channels + w.channel + c;
          if (w.pixels == 1) store(weights + tap * kLanes, load(given, w.channels - c));
          for (long i = 0; i < kLanes && w.pixels > 1; i++)
            weights[tap * kLanes + i] = widen(given[i & (p.width - 1)]);
        }
        for (long y = 0; y < w.count[1]; y++) {
          const float* from = window + w.line(y) + c;
          T* out = command->buffer<T>(2) + w.output(y) + c;
          long v = 0;
          for (; v + 2 * kRun <= w.vectors; v += 2 * kRun)
            convolve_run<T, 2 * kRun>(w, from + v * w.gap, weights, offsets, out, v, c);
          // The last run overlaps the one before it.
          for (; v < w.vectors && w.vectors >= kRun; v += kRun) {
            v = std::min(v, w.vectors - kRun);
            convolve_run<T, kRun>(w, from + v * w.gap, weights, offsets, out, v, c);
          }
          for (; v < w.vectors; v++)
            convolve_run<T, 1>(w, from + v * w.gap, weights, offsets, out, v, c);
        }
      }
    }
  });
  return nullptr;
}

// Adds the products of kTaps taps with the cotangent, over the patch, to `totals` [taps, channels].
template <typename T>
inline void add_taps(const Window& w, const float* window, const T* g, const long* offsets,
                     long taps, long c, float* totals) {
  Floats sums[kTaps];
  std::fill_n(sums, kTaps, Floats(0.0f));
  for (long y = 0; y < w.count[1]; y++) {
    const float* from = window + w.line(y) + c;
    const T* slopes = g + w.output(y) + c;
    for (long v = 0; v < w.vectors; v++, from += w.gap, slopes += w.pixels * w.g.channels) {
      const Floats slope = load(slopes, w.lanes(v, c));
#pragma GCC unroll 9
      for (int i = 0; i < kTaps; i++)
        sums[i] = multiply_add(load(from + offsets[i]), slope, sums[i]);
    }
  }
  float lanes[kTaps][kLanes];
#pragma GCC unroll 9
  for (int i = 0; i < kTaps; i++) store(lanes[i], sums[i]);
  for (long i = 0; i < taps; i++, totals += w.g.channels) {
    for (long lane = w.p.width; lane < kLanes; lane++)
      lanes[i][lane & (w.p.width - 1)] += lanes[i][lane];
    store(totals + c, load(totals + c, w.channels - c) + load(lanes[i]), w.channels - c);
  }
}

// Buffers: input, cotangent, sums [pieces, taps, channels]. A piece is `grain` patches.
template <typename T>
const char* gradient(const Command* command) {
  const auto& p = command->as<CpuDepthwiseParams>();
  const long blocks = divide_up(p.patch.channels, p.width), patches = p.tasks / blocks;
  parallel_for(divide_up(patches, p.grain) * blocks, 1, [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const long piece = task / blocks;
      for (long i = piece * p.grain; i < std::min(patches, (piece + 1) * p.grain); i++) {
        const Window w(p, i * blocks + task % blocks);
        float* const totals =
            command->buffer<float>(2) + piece * w.taps() * w.g.channels + w.channel;
        for (long tap = 0; tap < w.taps() && i == piece * p.grain; tap++)
          std::fill_n(totals + tap * w.g.channels, w.channels, 0.0f);
        float* const window = work_space<float>(w.floats() + kLanes);
        w.stage(window, command->buffer<T>(0));
        std::vector<long> offsets = w.tap_offsets();
        offsets.resize(w.taps() + kTaps);
        for (long c = 0; c < w.channels; c += kLanes) {
          for (long tap = 0; tap < w.taps(); tap += kTaps)
            add_taps(w, window, command->buffer<T>(1), &offsets[tap],
                     std::min(long(kTaps), w.taps() - tap), c, totals + tap * w.g.channels);
        }
      }
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    typedef typename decltype(type)::type T;
    publish({"depthwise.", name}, convolve<T>);
    publish({"depthwise_weights.", name}, gradient<T>);
  });
}

}  // namespace
}  // namespace nuvec::depthwise_kernels
