// Convolutions in which each output channel reads one input channel. A thread takes kWidth
// neighbouring outputs; if that is more than one, each has an input channel of its own.
//
// The unit of work is a run of a line's output pixels, under a few taps of one line of weights.

enum { kRunPixels = 4, kRunTaps = 3 };
// Along a line: neighbouring pixels and taps share inputs; they do not; or the input has spacing.
enum { kSliding, kStrided, kSpaced };

// `patch.out[2]` counts a line's runs, and `length` its pixels.
struct DepthwiseParams {
  PatchParams patch;
  DivisorParams spacing[3], multiplier;  // the outputs of each input channel
  long runs, length, outputs, piece;
};

template <int kWidth, typename T>
inline Bits128 words_or_zeros(device const T* p, bool exists) {
  if (kWidth == 1) return Bits128{{exists ? uint(Bits<T>::of(read(p))) : 0u, 0, 0, 0}};
  return exists ? read(reinterpret_cast<device const Bits128*>(p)) : Bits128();
}

template <typename T, int kWidth>
inline void add_products(T, thread Chunk<float, kWidth>& sums, Bits128 a, Bits128 b) {
  NUVEC_UNROLL for (int j = 0; j < kWidth; j++)
    sums.at[j] = multiply_add(widen(element_of<T>(a, j)), widen(element_of<T>(b, j)), sums.at[j]);
}

template <typename T, int kWidth, int kMode>
struct PixelRun {
  enum { kInputs = kMode == kSliding ? kRunPixels + kRunTaps - 1 : kRunPixels * kRunTaps };
  int image, corner[3], pixel, pixels;  // the first output pixel, and how many there are
  Bits128 inputs[kInputs];

  PixelRun(int number, constant DepthwiseParams& p) {
    const int first = split_off(number, p.patch.out[2]) * kRunPixels;
    pixel = number * int(p.length) + first;
    pixels = int(p.length) - first;
    NUVEC_UNROLL for (int axis = 2; axis >= 0; axis--) {
      const int place = axis == 2 ? first : split_off(number, p.patch.out[axis]);
      corner[axis] = place * int(p.patch.stride[axis]) - int(p.patch.padding[axis]);
    }
    image = number;
  }

  // The input's coordinate under a tap, or -1 outside the input and between its pixels.
  int coordinate(int axis, int output, int tap, constant DepthwiseParams& p) const {
    int place =
        corner[axis] + output * int(p.patch.stride[axis]) + tap * int(p.patch.dilation[axis]);
    if (kMode == kSpaced && place >= 0 && split_off(place, p.spacing[axis])) return -1;
    return uint(place) < uint(p.patch.size[axis]) ? place : -1;
  }

  // Reads what lies under the taps from (i, j, k) on. It is false if their line has only zeros.
  bool fetch(device const T* x, int i, int j, int k, constant DepthwiseParams& p) {
    const int z = coordinate(0, 0, i, p), y = coordinate(1, 0, j, p);
    if (z < 0 || y < 0) return false;
    const int line =
        ((image * int(p.patch.size[0]) + z) * int(p.patch.size[1]) + y) * int(p.patch.size[2]);
    NUVEC_UNROLL for (int n = 0; n < kInputs; n++) {
      const int place =
          kMode == kSliding ? corner[2] + k + n : coordinate(2, n / kRunTaps, k + n % kRunTaps, p);
      inputs[n] = words_or_zeros<kWidth>(x + long(line + place) * int(p.patch.channels),
                                         uint(place) < uint(p.patch.size[2]));
    }
    return true;
  }

  Bits128 input(int output, int tap) const {
    return inputs[kMode == kSliding ? output + tap : output * kRunTaps + tap];
  }
};

// The weights are [taps, outputs].
template <typename T, int kWidth, int kMode>
inline void depthwise(device const T* x, device const T* w, device T* out,
                      constant DepthwiseParams& p, Position at) {
  const uint task = thread_number<uint>(at), chunks = uint(p.outputs) / kWidth;
  if (task / chunks >= uint(p.runs)) return;
  PixelRun<T, kWidth, kMode> run(int(task / chunks), p);
  const int channel = int(task % chunks) * kWidth, outputs = int(p.outputs);
  const int down = int(p.patch.taps[1].divisor), across = int(p.patch.taps[2].divisor);
  int source = channel;
  if (kWidth == 1) split_off(source, p.multiplier);
  Chunk<float, kWidth> sums[kRunPixels] = {};
  NUVEC_ROLLED for (int i = 0; i < int(p.patch.taps[0].divisor); i++) {
    NUVEC_ROLLED for (int j = 0; j < down; j++) {
      NUVEC_ROLLED for (int k = 0; k < across && run.fetch(x + source, i, j, k, p); k += kRunTaps) {
        Bits128 weights[kRunTaps];
        NUVEC_UNROLL for (int t = 0; t < kRunTaps; t++)
          weights[t] = words_or_zeros<kWidth>(
              w + (((i * down + j) * across + k + t) * outputs + channel), k + t < across);
        NUVEC_UNROLL for (int t = 0; t < kRunTaps; t++) {
          if (t && k + t >= across) break;
          NUVEC_UNROLL for (int r = 0; r < kRunPixels; r++)
            add_products(T(), sums[r], run.input(r, t), weights[t]);
        }
      }
    }
  }
  NUVEC_UNROLL for (int r = 0; r < kRunPixels; r++) {
    if (r < run.pixels) store_rounded(out + ((run.pixel + r) * outputs + channel), sums[r]);
  }
}

// The gradient of the weights. A thread sums its taps over a `piece` of the runs, into `partial`
// [pieces, taps, outputs].
template <typename T, int kWidth, int kMode>
inline void depthwise_weights(device const T* x, device const T* g, device float* partial,
                              constant DepthwiseParams& p, Position at) {
  const uint task = thread_number<uint>(at), chunks = uint(p.outputs) / kWidth;
  const uint across = uint(p.patch.taps[2].divisor), parts = divide_up(across, uint(kRunTaps));
  const uint down = uint(p.patch.taps[1].divisor), lines = uint(p.patch.taps[0].divisor) * down;
  const uint first = task / chunks % parts * kRunTaps, line = task / chunks / parts % lines;
  const long piece = task / chunks / parts / lines;
  if (piece * p.piece >= p.runs) return;
  const int channel = int(task % chunks) * kWidth, i = int(line / down), j = int(line % down);
  const int end = int(lesser((piece + 1) * p.piece, long(p.runs)));
  int source = channel;
  if (kWidth == 1) split_off(source, p.multiplier);
  Chunk<float, kWidth> sums[kRunTaps] = {};
  NUVEC_ROLLED for (int number = int(piece * p.piece); number < end; number++) {
    PixelRun<T, kWidth, kMode> run(number, p);
    if (!run.fetch(x + source, i, j, int(first), p)) continue;
    Bits128 slopes[kRunPixels];
    NUVEC_UNROLL for (int r = 0; r < kRunPixels; r++)
      slopes[r] =
          words_or_zeros<kWidth>(g + ((run.pixel + r) * int(p.outputs) + channel), r < run.pixels);
    NUVEC_UNROLL for (int r = 0; r < kRunPixels; r++) {
      if (r && r >= run.pixels) break;
      NUVEC_UNROLL for (int t = 0; t < kRunTaps; t++)
        add_products(T(), sums[t], run.input(r, t), slopes[r]);
    }
  }
  partial += ((piece * lines + line) * across + first) * p.outputs + channel;
  NUVEC_UNROLL for (int t = 0; t < kRunTaps; t++) {
    if (first + t < across) store_rounded(partial + t * p.outputs, sums[t]);
  }
}
