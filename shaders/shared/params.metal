// The parameter blocks that both back ends' kernels take. `nuvec/lowering/blocks.py` reads every
// struct named …Params in `shaders/`, and packs it. Each member has 8 bytes; strides count
// elements.

struct Real {
  float value;
  int padding;
};

// A value that is filled in at each launch.
template <typename T>
union AtLaunch {
  T value;
  long bytes;
};

// Maps a row-major position to an offset.
struct Walk {
  long rank, shape[8], strides[8];
};

template <typename I>
inline I locate(constant Walk& walk, I position) {
  I offset = 0;
  NUVEC_ROLLED for (int axis = int(walk.rank) - 1; axis > 0; axis--) {
    I length = I(walk.shape[axis]);
    offset += position % length * I(walk.strides[axis]);
    position /= length;
  }
  return offset + position * I(walk.strides[0]);
}

struct GemmParams {
  long batch, m, n, k;
  long a_transposed, b_transposed, a_step, b_step;
  long chooses;  // whether a list names the matrix of `b` for each of the batch
  Walk a_batch, b_batch;
};

// `count` indices name rows of a table [limit, width].
struct IndexParams {
  // The cell that reports an index out of range. In a captured graph it is 0 or less, and is
  // subtracted from the number in cell 0.
  long cell;
  long count, limit, width;
  long folded;  // the indices were checked per axis already; one out of range had `limit` added
  Walk rows, columns;
};

// The row that an index names, clamped into the table. Negative indices count from the end.
struct Row {
  long number;
  bool valid;
};

template <typename T>
inline Row row_of(T index, constant IndexParams& p) {
  long row = index < T(0) ? long(index) + p.limit : long(index) < 0 ? p.limit : long(index);
  if (row < 0) return Row{0, false};
  if (row < p.limit) return Row{row, true};
  return Row{p.folded && row - p.limit < p.limit ? row - p.limit : p.limit - 1, false};
}

struct ScanParams {
  long outer, length, inner;
};

struct SortParams {
  long rows, length, bits;  // only that many low bits of a key can be set
  long carries;  // whether the result is given words in their keys' order, and not positions
};

// Rows `first` to `first + rows` of the matrix [images × output pixels, groups × taps ×
// group_width], from an input [images, size[0], size[1], size[2], channels] that has `spacing`
// between its pixels.
struct Im2colParams {
  long first, rows, channels, group_width;
  long size[3], out[3], taps[3], stride[3], padding[3], dilation[3], spacing[3];
};

template <typename I>
struct Patch {
  I image, corner[3];

  Patch(constant Im2colParams& p, I row) {
    for (int axis = 2; axis >= 0; axis--) {
      corner[axis] = row % I(p.out[axis]) * I(p.stride[axis]) - I(p.padding[axis]);
      row /= I(p.out[axis]);
    }
    image = row;
  }

  // From the number of an image, plane or line to that of a tap's part of it. -1 stands for zeros.
  I step(constant Im2colParams& p, I outer, int axis, I tap) const {
    I place = corner[axis] + tap * I(p.dilation[axis]);
    if (p.spacing[axis] > 1) place = place % I(p.spacing[axis]) ? -1 : place / I(p.spacing[axis]);
    return outer < 0 || place < 0 || place >= I(p.size[axis]) ? -1
                                                              : outer * I(p.size[axis]) + place;
  }
};

// A stack of packed matrices [n, k], and for a matmul `batch` matrices on their left: [m, k] if
// the packed ones are `transposed`, and otherwise [m, n].
struct QuantizedParams {
  long batch, m, n, k;
  long format, bits, group, chooses, transposed, x_step;
  Walk x_batch, w_batch, scale_batch;
};

enum { kAffine, kMxfp, kNvfp };

// The value of a 4-bit float (E2M1) or an 8-bit one (E4M3).
inline float small_float(uint code, uint bits) {
  const uint fraction = bits == 4 ? 1 : 3, size = code & ((1u << (bits - 1)) - 1);
  const uint normal =
      size == 127 ? 0x7fc00000u : (size << (23 - fraction)) + ((bits == 4 ? 126u : 120u) << 23);
  const uint small = bits == 4 ? size * 0x3f000000u : as_type<uint>(float(size) / 512);
  return as_type<float>((size >> fraction ? normal : small) | code >> (bits - 1) << 31);
}

inline float byte_scale(uint byte, long format) {
  if (format == kNvfp) return small_float(byte, 8);
  return as_type<float>(byte == 255 ? 0x7fc00000u : byte ? byte << 23 : 1u << 22);
}

struct NormParams {
  long rows, width, step;
  long has_weight, has_bias;
  Real epsilon;
};

struct NormSumsParams {
  long groups;
  NormParams rows;
};

// `rows` is as wide as there are classes.
struct EntropyParams {
  long cell;  // as in IndexParams
  NormParams rows;
  long wide_targets, signed_targets;
};

// The class that a target names, from its first and last word.
inline Row class_of(uint low, uint high, constant EntropyParams& p) {
  const long number = p.wide_targets     ? long(ulong(high) << 32 | ulong(low))
                      : p.signed_targets ? long(int(low))
                                         : long(low);
  const bool valid = number >= 0 && number < p.rows.width;
  return Row{valid ? number : 0, valid};
}

struct RopeParams {
  AtLaunch<int> offset;  // used where `offset_step` is negative
  long offset_step;      // otherwise the stride of the offsets, one per sequence
  long rows, rows_per_sequence, length, width, dims;
  long traditional, has_frequencies;
  Real log2_base, scale;
  Walk walk;
  long out_steps[3];  // between sequences, heads and positions
  NormParams norm;    // of a kernel that first normalizes each row
};

struct AttentionParams {
  long batch, heads, group, queries, keys, width, value_width;
  long causal, masking, has_sinks, has_statistics;  // masking: 0 none, 1 bool, 2 additive
  Real scale;
  long q[3], k[3], v[3], out[3], mask[4];  // strides: batch, head, position, and the mask's key
  // Only GPUs read the rest.
  long sinks[2];               // strides: head, position
  long summarized, summary[4];  // whether the mask has a summary, and its strides
  long span, spans;            // the keys of one threadgroup, and how many share a query
};

struct GradientParams {
  AttentionParams attention;
  long g[3];  // the strides of the cotangent
};

// Element i is start + i * step, in the dtype's own arithmetic for integers.
template <typename T>
struct RangeParams {
  long count;
  AtLaunch<T> start, step;
};

template <typename T>
inline T range_element(constant RangeParams<T>& p, long i) {
  return Sum::apply(T(p.start.value), Product::apply(T(i), T(p.step.value)));
}

// Word i of the first half and word i of the second come from one block of the cipher.
struct RandomParams {
  long count, key_step;  // per key
  long keys, keys_step;
};

// What `random.normal` makes of a word, given as a float: step for step, so that the bits agree.
template <typename F>
inline F standard_normal(F word) {
  const F unit = word * F(2.3283064365386963e-10f), top = F(0.99999994f), low = -top;
  return inverse_error_function(low + (F(1.0f) - low) * pick(unit < top, unit, top)) *
         F(1.41421356f);
}
