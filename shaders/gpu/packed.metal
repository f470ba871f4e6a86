// Reading matrices in packed form. `scales` holds elements of T for the affine format, and else
// bytes.

template <typename T>
struct Packed {
  device const uint* words;
  device const uchar* scales;
  device const T* biases;
  long first_scale;

  Packed(device const uint* w, device const uchar* s, device const T* b,
         constant QuantizedParams& p, long matrix)
      : words(w + locate(p.w_batch, matrix)),
        scales(s),
        biases(b),
        first_scale(locate(p.scale_batch, matrix)) {}

  float scale(long group, long format) const {
    if (format == kAffine)
      return get(reinterpret_cast<device const T*>(scales) + first_scale + group);
    return byte_scale(scales[first_scale + group], format);
  }
  float bias(long group, long format) const {
    return format == kAffine ? get(biases + first_scale + group) : 0.0f;
  }

  // A group's scale and bias as they are stored, so that reading them waits for nothing.
  struct Scaling {
    T scale, bias;
    uchar byte;
  };
  Scaling scaling(long group, int format) const {
    if (format != kAffine) return Scaling{T(), T(), scales[first_scale + group]};
    return Scaling{read(reinterpret_cast<device const T*>(scales) + first_scale + group),
                   read(biases + first_scale + group), 0};
  }

  // The 8 values from the 8 i-th on, which take kBits bytes.
  template <int kFormat, int kBits>
  Chunk<float, 8> eight(constant QuantizedParams& p, long i) const {
    device const uchar* bytes = reinterpret_cast<device const uchar*>(words) + i * kBits;
    ulong packed = 0;
    NUVEC_UNROLL for (int j = 0; j < kBits; j += kBits % 4 ? 1 : 4)
      packed |= ulong(kBits % 4 ? uint(bytes[j]) : words[i * (kBits / 4) + j / 4]) << 8 * j;
    const long group = 8 * i >> lowest_bit(uint(p.group));
    const float factor = scale(group, kFormat), offset = bias(group, kFormat);
    Chunk<float, 8> values;
    NUVEC_UNROLL for (uint j = 0; j < 8; j++) {
      const uint code = uint(packed >> j * kBits) & ((1u << kBits) - 1);
      // As the end of a mantissa the code needs no conversion, which has a low rate.
      const float whole = as_type<float>(code | 0x4b000000u) - 8388608.0f;
      values.at[j] =
          kFormat == kAffine ? whole * factor + offset : small_float(code, kBits) * factor;
    }
    return values;
  }
};

// Whole words of values that share a scale. Value j is `raw(j) * factor + offset`.
template <int kFormat, int kBits>
struct Unit {
  enum { kValues = kFormat == kNvfp ? 16 : 32, kWords = kValues * kBits / 32 };
  enum { kLoad = kWords % 4 == 0 ? 4 : kWords % 2 == 0 ? 2 : 1 };
  uint words[kWords + 1];
  float factor, offset;

  template <typename T>
  void fetch_words(Packed<T> w, long number) {
    NUVEC_UNROLL for (int j = 0; j < kWords; j += kLoad) {
      const Chunk<uint, kLoad> part = load<kLoad, true>(w.words + number * kWords + j, 1, kLoad);
      NUVEC_UNROLL for (int i = 0; i < kLoad; i++)
        words[j + i] = part.at[i];
    }
  }

  template <typename Scaling>
  void scale_by(Scaling s) {
    factor = kFormat == kAffine ? widen(s.scale) : byte_scale(s.byte, kFormat);
    offset = kFormat == kAffine ? widen(s.bias) : 0.0f;
  }

  template <typename T>
  void fetch(Packed<T> w, constant QuantizedParams& p, long number) {
    fetch_words(w, number);
    scale_by(w.scaling(number >> lowest_bit(uint(p.group) / kValues), kFormat));
  }

  // All values become zeros. Only an 8-bit float's code can be NaN.
  void clear() {
    factor = offset = 0.0f;
    NUVEC_UNROLL for (int j = 0; j < (kFormat != kAffine && kBits == 8 ? int(kWords) : 0); j++)
      words[j] = 0;
  }

  // An affine code stays where it is in a mantissa, under the exponent that makes it whole. So it
  // needs no conversion, which has a low rate.
  float raw(int j) const {
    const int word = j * kBits / 32, shift = j * kBits % 32;
    const uint mask = (1u << kBits) - 1;
    uint code = words[word] >> shift;
    if (shift + kBits > 32) code |= words[word + 1] << (32 - shift) % 32;
    if (kFormat != kAffine) return small_float(code & mask, kBits);
    const int low = shift + kBits > 32 ? 0 : shift % 16;
    const uint moved = shift + kBits > 32 ? code : words[word] >> (shift - low);
    const uint base = uint(150 - low) << 23;
    return as_type<float>((moved & mask << low) | base) - as_type<float>(base);
  }
};
