// Convolutions as implicit GEMMs, whose kernels gather the patches that they are about to multiply.
#include "gemm.h"

namespace nuvec::convolution_kernels {
namespace {

struct Tap {
  long at[3];
  long offset;  // in the input, from the first tap
  long run;     // the elements from here on that are contiguous in the input too
};

std::vector<Tap> taps_of(const Im2colParams& p) {
  const bool adjacent = p.group_width == p.channels && p.dilation[2] == 1;
  std::vector<Tap> taps;
  for (long i = 0; i < p.taps[0]; i++) {
    for (long j = 0; j < p.taps[1]; j++) {
      const long line = (i * p.dilation[0] * p.size[1] + j * p.dilation[1]) * p.size[2];
      for (long k = 0; k < p.taps[2]; k++) {
        const long run = (adjacent ? p.taps[2] - k : 1) * p.group_width;
        taps.push_back({{i, j, k}, (line + k * p.dilation[2]) * p.channels, run});
      }
    }
  }
  return taps;
}

// A line for each pixel of the result from `top` on: its patch of one group's channels.
template <typename C, typename T>
struct Patches : Source<C> {
  const Im2colParams& p;
  const std::vector<Tap>& taps;
  const T* x;
  long top;

  Patches(const Im2colParams& params, const std::vector<Tap>& all, const T* group, long first,
          bool along)
      : Source<C>(along), p(params), taps(all), x(group), top(first) {}

  // The pixel under the patch's first tap, if all of it lies inside the input, and otherwise -1.
  long corner_inside(const Patch<long>& patch) const {
    long pixel = patch.image;
    for (int axis = 0; axis < 3; axis++) {
      const long first = patch.corner[axis], last = first + (p.taps[axis] - 1) * p.dilation[axis];
      if (first < 0 || last >= p.size[axis] || p.spacing[axis] > 1) return -1;
      pixel = pixel * p.size[axis] + first;
    }
    return pixel;
  }

  void gather(C* to, const Patch<long>& patch, const Tap* tap, long skipped, long count) const {
    const long corner = corner_inside(patch);
    for (long n; count > 0; count -= n, to += n, skipped = 0) {
      if (corner >= 0) {
        n = std::min(count, tap->run - skipped);
        copy_run(to, x + corner * p.channels + tap->offset + skipped, n);
        tap += tap->run > p.group_width ? p.taps[2] - tap->at[2] : 1;
        continue;
      }
      long pixel = patch.image;
      for (int axis = 0; axis < 3; axis++) pixel = patch.step(p, pixel, axis, tap->at[axis]);
      n = std::min(count, p.group_width - skipped), tap++;
      pixel < 0 ? void(memset(static_cast<void*>(to), 0, n * sizeof(C)))
                : copy_run(to, x + pixel * p.channels + skipped, n);
    }
  }

  Lines<C> read(const Part& part, C* room, long step) const override {
    const Tap* const tap = &taps[part.first / p.group_width];
    const long skipped = part.first % p.group_width;
    const long last = (p.out[2] - 1) * p.stride[2] - p.padding[2];
    Patch<long> patch(p, top + part.line);
    for (long i = 0; i < part.lines; i++) {
      gather(room + i * step, patch, tap, skipped, part.count);
      patch.corner[2] += p.stride[2];
      if (patch.corner[2] > last) patch = Patch<long>(p, top + part.line + i + 1);
    }
    return {room, step};
  }
};

// Weights whose outputs lie side by side, as they do for the input's gradient.
template <typename C, typename T>
struct TransposedWeights : Source<C> {
  const Walk& depth;
  const T* w;

  TransposedWeights(const Walk& walk, const T* first) : Source<C>(false), depth(walk), w(first) {}
  Lines<C> read(const Part& part, C* room, long step) const override {
    const long length = depth.shape[depth.rank - 1], stride = depth.strides[depth.rank - 1];
    const bool evenly_spaced = part.line % length + part.lines <= length && stride >= part.count;
    if (evenly_spaced) {
      const Dense<C, T> lines(w + locate(depth, part.line), stride, false);
      return lines.read({0, part.lines, part.first, part.count}, room, step);
    }
    for (long i = 0; i < part.lines; i++)
      copy_run(room + i * step, w + locate(depth, part.line + i) + part.first, part.count);
    return {room, step};
  }
};

bool is_pointwise(const Im2colParams& p) {
  for (int axis = 0; axis < 3; axis++) {
    if (p.taps[axis] * p.stride[axis] * p.spacing[axis] > 1 || p.padding[axis]) return false;
    if (p.size[axis] != p.out[axis]) return false;
  }
  return true;
}

// Calls `use(Source)` with one group's patches, from row `top` on.
template <typename C, typename T, typename Use>
void with_patches(const Command* command, const std::vector<Tap>& taps, long group, long top,
                  bool along_depth, Use use) {
  const Im2colParams& p = command->as<CpuConvolutionParams>().patch;
  const T* x = command->buffer<T>(0) + group * p.group_width;
  is_pointwise(p) ? use(Dense<C, T>(x + top * p.channels, p.channels, along_depth))
                  : use(Patches<C, T>(p, taps, x, top, along_depth));
}

// Buffers: input, weights, output.
template <typename T>
const char* convolve(const Command* command) {
  const auto& p = command->as<CpuConvolutionParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const std::vector<Tap> taps = taps_of(p.patch);
  const long depth = taps.size() * p.patch.group_width;
  for_gemm_tiles<T>(blas, p.groups, p.patch.rows, p.outputs, depth, 32, [&](auto gemm) {
    typedef typename decltype(gemm)::Element C;
    const long group = gemm.tile.batch, first = group * p.outputs;
    const T* w = command->buffer<T>(1);
    const Result<C, T> out(command->buffer<T>(2) + first, p.groups * p.outputs);
    with_patches<C, T>(command, taps, group, 0, true, [&](const Source<C>& patches) {
      p.row_major ? gemm(patches, Dense<C, T>(w + first * depth, depth, true), out)
                  : gemm(patches, TransposedWeights<C, T>(p.depth, w + first), out);
    });
  });
  return nullptr;
}

// Buffers: input, cotangent, and the gradient or, for several pieces, the sums of each.
template <typename T>
const char* gradient(const Command* command) {
  const auto& p = command->as<CpuConvolutionParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const std::vector<Tap> taps = taps_of(p.patch);
  const long depth = taps.size() * p.patch.group_width, step = p.groups * p.outputs;
  const long pieces = divide_up(p.patch.rows, p.piece);
  for_gemm_tiles<T>(blas, pieces * p.groups, p.outputs, depth, p.piece, 32, [&](auto gemm) {
    typedef typename decltype(gemm)::Element C;
    const long batch = gemm.tile.batch, group = batch % p.groups;
    const long top = batch / p.groups * p.piece, first = batch * p.outputs * depth;
    const Dense<C, T> g(command->buffer<T>(1) + top * step + group * p.outputs, step, false);
    gemm.k = std::min(p.piece, p.patch.rows - top);
    with_patches<C, T>(command, taps, group, top, false, [&](const Source<C>& patches) {
      typedef SumOf<T> S;
      pieces > 1 ? gemm(g, patches, Result<S, S>(command->buffer<S>(2) + first, depth))
                 : gemm(g, patches, Result<C, T>(command->buffer<T>(2) + first, depth));
    });
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  auto both = [](auto type, const char* name) {
    publish({"convolution.", name}, convolve<typename decltype(type)::type>);
    publish({"convolution_weights.", name}, gradient<typename decltype(type)::type>);
  };
  for_floats(both);
  both(Type<double>(), "float64");
  both(Type<Complex>(), "complex64");
  both(Type<WideComplex>(), "complex128");
}

}  // namespace
}  // namespace nuvec::convolution_kernels
