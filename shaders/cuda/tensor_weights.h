// Rows of a packed matrix, read from memory straight into the left operand of tensor cores.
//
// A sum does not mind the order of its terms. So a lane takes a unit of kValues neighbouring values
// of a row, and reads the same places of `x`. A unit's `pair(j)` is the word of values j and j + 1.

template <typename T>
inline uint twice(T x) {
  return x.bits * 0x10001u;
}

// The number whose last mantissa bit is worth 1, so that a code in those bits adds to it.
inline uint whole_base(Float16) { return 0x64006400; }
inline uint whole_base(BFloat16) { return 0x43004300; }

// The 4-bit codes at bits 0 and 16, as exact numbers.
template <typename T>
inline uint code_pair(T, uint word) {
  const uint base = whole_base(T());
  return pair_fma(T(), masked_or(word, 0xf000f, base), twice(narrow<T>(1.0f)), base | 0x80008000);
}

// Values j and j + 1 of the eight in a word of affine codes.
template <typename T>
inline uint affine_pair(uint word, int j, T scale, T bias) {
  const uint codes = code_pair(T(), pick_bytes(word, word >> 4, 0x400 + j / 2 * 0x101));
  return pair_fma(T(), codes, twice(scale), twice(bias));
}

template <typename T, int kFormat, int kBits>
struct PackedWeights {
  typedef Unit<kFormat, kBits> Codes;
  enum { kValues = Codes::kValues };
  struct Part {
    Codes codes;
    typename Packed<T>::Scaling scaling;

    uint pair(int j) {
      if (kFormat == kAffine && kBits == 4)
        return affine_pair(codes.words[j / 8], j % 8, scaling.scale, scaling.bias);
      codes.scale_by(scaling);
      return paired(T(), multiply_add(codes.raw(j), codes.factor, codes.offset),
                    multiply_add(codes.raw(j + 1), codes.factor, codes.offset));
    }
  };
  Packed<T> matrix;
  uint units, per_group;

  PackedWeights(Packed<T> matrix, const QuantizedParams& p)
      : matrix(matrix), units(p.k / kValues), per_group(lowest_bit(uint(p.group) / kValues)) {}

  Part fetch(long row, uint unit) const {
    const long number = row * units + lesser(unit, units - 1);
    Part part;
    part.codes.fetch_words(matrix, number);
    part.scaling = matrix.scaling(number >> per_group, kFormat);
    return part;
  }
};

// A SIMD group multiplies 16 * kStripes rows of weights, from `first` and below `rows`, by 8 *
// kTiles rows of `x`, over the 4 * kAhead units from `start` on. `x` has this lane's rows.
template <int kAhead, typename T, int kStripes, int kTiles, typename Weights>
inline void add_units(float (&sums)[kStripes][kTiles][4], const Weights& weights, long first,
                      long rows, const T* const (&x)[kTiles], uint start, uint lane) {
  typename Weights::Part parts[kAhead][2 * kStripes];
  NUVEC_UNROLL for (int i = 0; i < kAhead * 2 * kStripes; i++) {
    const int u = i % kAhead, r = i / kAhead;
    parts[u][r] =
        weights.fetch(lesser(first + 8 * r + lane / 4, rows - 1), start + 4 * u + lane % 4);
  }
  NUVEC_UNROLL for (int i = 0; i < kAhead * Weights::kValues; i += 8) {
    const int u = i / Weights::kValues, piece = i % Weights::kValues;
    const uint unit = start + 4 * u + lane % 4;
    Bits128 given[kTiles];
    NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
      const T* const mine = x[t] + unit * Weights::kValues + piece;
      given[t] = unit < weights.units ? read(reinterpret_cast<const Bits128*>(mine)) : Bits128();
    }
    NUVEC_UNROLL for (int step = 0; step < 2 * kStripes; step++) {
      const int stripe = step % kStripes, half = step / kStripes;
      uint a[4];
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        a[j] = parts[u][2 * stripe + j % 2].pair(piece + 4 * half + j / 2 * 2);
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        mma(T(), sums[stripe][t], a, given[t].at[2 * half], given[t].at[2 * half + 1]);
    }
  }
}
