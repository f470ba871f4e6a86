// Convolutions as implicit GEMMs, whose kernels gather the patches that they are about to multiply.
#include "gemm.h"

namespace nuvec::convolution_kernels {
namespace {

// A line for each pixel of the result from `top` on: its patch of one group's channels.
template <typename C, typename T>
struct Patches : Source<C> {
  static constexpr long kVector = std::is_same_v<C, T> ? sizeof(Uints) / sizeof(T) : kLanes;
  const Im2colParams& p;
  const T *x, *end;
  long top;

  Patches(const Im2colParams& params, const T* input, long group, long first, bool along)
      : Source<C>(along), p(params), x(input + group * p.group_width), top(first) {
    const long images = p.rows / (p.out[0] * p.out[1] * p.out[2]);
    end = input + images * p.size[0] * p.size[1] * p.size[2] * p.channels;
  }

  // In whole vectors: what runs over is written again later, or lies in the spare one.
  void copy(C* to, long step, const T* from, long jump, long pixels, long n) const {
    for (; pixels && end - (from + (pixels - 1) * jump) < n + kVector; pixels--)
      copy_run(to + (pixels - 1) * step, from + (pixels - 1) * jump, n);
    for (; pixels; pixels--, to += step, from += jump) {
      long i = 0;
      do {
        if constexpr (std::is_same_v<C, T>) {
          memcpy(to + i, from + i, sizeof(Uints));
        } else {
          store(to + i, load(from + i));
        }
        asm("");  // or it becomes a call of memcpy
      } while ((i += kVector) < n);
    }
  }

  static void clear(C* to, long n) { memset(static_cast<void*>(to), 0, n * sizeof(C)); }

  // For some pixels of one line of the result, `n` elements that follow each other in a line of the
  // input, from channel `skipped` of a tap on.
  void gather(C* to, long step, Patch<long> patch, long pixels, long line, long tap, long skipped,
              long n) const {
    const long stride = p.stride[2], place = patch.corner[2] + tap * p.dilation[2];
    const long reach = n + skipped > p.group_width ? p.taps[2] - tap : 1;
    auto at_the_edge = [&](long i) {
      Patch<long> own = patch;
      own.corner[2] += i * stride;
      for (long done = 0, t = tap, c = skipped, count; done < n; done += count, t++, c = 0) {
        const long pixel = own.step(p, line, 2, t);
        count = line < 0 ? n : std::min(n - done, p.group_width - c);
        pixel < 0 ? clear(to + i * step + done, count)
                  : copy_run(to + i * step + done, x + pixel * p.channels + c, count);
      }
    };
    long first = 0;
    while (first < pixels && (line < 0 || p.spacing[2] > 1 || place + first * stride < 0))
      at_the_edge(first++);
    while (first < pixels && place + (pixels - 1) * stride + reach > p.size[2])
      at_the_edge(--pixels);
    if (first == pixels) return;
    const T* from = x + (line * p.size[2] + place + first * stride) * p.channels + skipped;
    copy(to + first * step, step, from, stride * p.channels, pixels - first, n);
  }

  Lines<C> read(const Part& part, C* room, long step) const override {
    const long width = p.group_width, first_tap = part.first / width;
    const long first_line = first_tap / p.taps[2];
    const bool adjacent = width == p.channels && p.dilation[2] == 1;
    for (long row = 0, pixels; row < part.lines; row += pixels) {
      const long number = top + part.line + row;
      const Patch<long> patch(p, number);
      pixels = std::min(part.lines - row, p.out[2] - number % p.out[2]);
      long z = first_line / p.taps[1], y = first_line % p.taps[1], tap = first_tap % p.taps[2];
      for (long done = 0, skipped = part.first % width, n; done < part.count; done += n) {
        const long taps = adjacent ? p.taps[2] - tap : 1;
        const long line = patch.step(p, patch.step(p, patch.image, 0, z), 1, y);
        n = std::min(part.count - done, taps * width - skipped);
        gather(room + row * step + done, step, patch, pixels, line, tap, skipped, n);
        skipped = 0;
        if ((tap += taps) < p.taps[2]) continue;
        tap = 0;
        if (++y == p.taps[1]) y = 0, z++;
      }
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
void with_patches(const Command* command, long group, long top, bool along_depth, Use use) {
  const Im2colParams& p = command->as<CpuConvolutionParams>().patch;
  const T* x = command->buffer<T>(0);
  is_pointwise(p)
      ? use(Dense<C, T>(x + top * p.channels + group * p.group_width, p.channels, along_depth))
      : use(Patches<C, T>(p, x, group, top, along_depth));
}

long depth_of(const Im2colParams& p) { return p.taps[0] * p.taps[1] * p.taps[2] * p.group_width; }

// Buffers: input, weights, output.
template <typename T>
const char* convolve(const Command* command) {
  const auto& p = command->as<CpuConvolutionParams>();
  const Blas& blas = *reinterpret_cast<const Blas*>(&p + 1);
  const long depth = depth_of(p.patch);
  for_gemm_tiles<T>(blas, p.groups, p.patch.rows, p.outputs, depth, 32, [&](auto gemm) {
    typedef typename decltype(gemm)::Element C;
    const long group = gemm.tile.batch, first = group * p.outputs;
    const T* w = command->buffer<T>(1);
    const Result<C, T> out(command->buffer<T>(2) + first, p.groups * p.outputs);
    with_patches<C, T>(command, group, 0, true, [&](const Source<C>& patches) {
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
  const long depth = depth_of(p.patch), step = p.groups * p.outputs;
  const long pieces = divide_up(p.patch.rows, p.piece);
  for_gemm_tiles<T>(blas, pieces * p.groups, p.outputs, depth, p.piece, 32, [&](auto gemm) {
    typedef typename decltype(gemm)::Element C;
    const long batch = gemm.tile.batch, group = batch % p.groups;
    const long top = batch / p.groups * p.piece, first = batch * p.outputs * depth;
    const Dense<C, T> g(command->buffer<T>(1) + top * step + group * p.outputs, step, false);
    gemm.k = std::min(p.piece, p.patch.rows - top);
    with_patches<C, T>(command, group, top, false, [&](const Source<C>& patches) {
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
