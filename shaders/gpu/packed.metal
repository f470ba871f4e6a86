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

  // The 8 values from the 8 i-th on, which take `bits` bytes.
  Chunk<float, 8> eight(constant QuantizedParams& p, long i) const {
    const uint bits = uint(p.bits);
    device const uchar* bytes = reinterpret_cast<device const uchar*>(words) + i * bits;
    ulong packed = 0;
    for (uint j = 0; j < bits; j++) packed |= ulong(bytes[j]) << 8 * j;
    const long group = 8 * i >> lowest_bit(uint(p.group));
    const float factor = scale(group, p.format), offset = bias(group, p.format);
    Chunk<float, 8> values;
    NUVEC_UNROLL for (uint j = 0; j < 8; j++) {
      const uint code = uint(packed >> j * bits) & ((1u << bits) - 1);
      values.at[j] =
          p.format == kAffine ? float(code) * factor + offset : small_float(code, bits) * factor;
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
  void fetch(Packed<T> w, constant QuantizedParams& p, long number) {
    NUVEC_UNROLL for (int j = 0; j < kWords; j += kLoad) {
      const Chunk<uint, kLoad> part = load<kLoad, true>(w.words + number * kWords + j, 1, kLoad);
      NUVEC_UNROLL for (int i = 0; i < kLoad; i++)
        words[j + i] = part.at[i];
    }
    const long group = number >> lowest_bit(uint(p.group) / kValues);
    factor = w.scale(group, kFormat) * float(kFormat == kAffine ? 1 << kBits : 1);
    offset = kFormat == kAffine ? w.bias(group, kFormat) - factor : 0.0f;
  }

  // As the top of a mantissa an affine code reads 1 + code / 2^bits, which needs no conversion.
  float raw(int j) const {
    const int word = j * kBits / 32, shift = j * kBits % 32;
    const uint mask = (1u << kBits) - 1;
    uint code = words[word] >> shift;
    if (shift + kBits > 32) code |= words[word + 1] << (32 - shift) % 32;
    if (kFormat != kAffine) return small_float(code & mask, kBits);
    const int top = 23 - kBits;
    const uint moved = shift + kBits > 32 ? code << top
                       : shift < top      ? words[word] << (top - shift) % 32u
                                          : words[word] >> (shift - top) % 32u;
    return as_type<float>((moved & mask << top) | 0x3f800000u);
  }
};
