// The GEMM whose right operand is packed.

struct TiledQuantizedParams {
  BlockingParams blocking;
  QuantizedParams packed;
};

// Each thread reads whole units, and unpacks them as it stages them.
template <typename Tile, int kFormat, int kBits, bool kAlong>
struct PackedLoader {
  typedef typename Tile::Stored T;
  typedef Panel<Tile, Tile::kColumns, kAlong> Form;
  typedef Unit<kFormat, kBits> Part;
  enum { kValues = Part::kValues, kAcross = Form::kChunks * int(Form::kWidth) / kValues };
  enum {
    kUnits = Form::kLines * int(kAcross),
    kCount = (kUnits + int(Tile::kTeam) - 1) / Tile::kTeam
  };
  Packed<T> matrix;
  long first, row_units;
  int lines, units, group_shift;  // the lines and the units of each that the block has
  uint member;
  Part held[kCount];
  typename Packed<T>::Scaling scalings[kCount];
  bool exists[kCount];

  PackedLoader(Packed<T> given, constant QuantizedParams& p, thread const Block<Tile>& block,
               uint number)
      : matrix(given),
        row_units(p.k / kValues),
        lines(kAlong ? block.columns : block.depth),
        units((kAlong ? block.depth : block.columns) / kValues),
        group_shift(int(lowest_bit(uint(p.group) / kValues))),
        member(number) {
    first =
        (kAlong ? block.column * p.k + block.start : block.start * p.k + block.column) / kValues;
  }

  // Neighbouring threads take neighbouring units of a line.
  int line(int i) const { return int((member + i * Tile::kTeam) / kAcross); }
  int unit(int i) const { return int((member + i * Tile::kTeam) % kAcross); }

  void fetch(int k) {
    NUVEC_UNROLL for (int i = 0; i < kCount; i++) {
      const int row = line(i) + (kAlong ? 0 : k), place = unit(i) + (kAlong ? k / kValues : 0);
      exists[i] = row < lines && place < units;
      const long number = exists[i] ? first + row * row_units + place : 0;
      held[i].fetch_words(matrix, number);
      scalings[i] = matrix.scaling(number >> group_shift, kFormat);
    }
  }

  template <typename Layout>
  void stage(Layout, threadgroup Bits128* panel) {
    enum { kWidth = Form::kWidth, kChunks = kValues / int(kWidth) };
    NUVEC_UNROLL for (int i = 0; i < kCount; i++) {
      if (kUnits % int(Tile::kTeam) && line(i) >= Form::kLines) continue;
      held[i].scale_by(scalings[i]);
      if (!exists[i]) held[i].clear();
      NUVEC_UNROLL for (int c = 0; c < kChunks; c++) {
        Chunk<float, kWidth> values;
        NUVEC_UNROLL for (int j = 0; j < kWidth; j++)
          values.at[j] = multiply_add(held[i].raw(c * kWidth + j), held[i].factor, held[i].offset);
        Layout::place(Form(), panel, line(i), unit(i) * kChunks + c, rounded(T(), values));
      }
    }
  }
};

template <typename Tile, int kFormat, int kBits, bool kTransposed, typename T, typename Out>
inline void quantized_gemm(device const T* x, device const uint* w, device const uchar* scales,
                           device const T* biases, device const uint* table,
                           device const long* listed, Out out,
                           constant TiledQuantizedParams& params, threadgroup Bits128* scratch,
                           Position at) {
  constant QuantizedParams& p = params.packed;
  const Block<Tile> block(params.blocking, table, at);
  if (block.rows <= 0) return;
  const bool chooses = p.chooses && params.blocking.schedule == kByMatrices;
  const Packed<T> matrix(w, scales, biases, p, chooses ? long(table[block.batch]) : block.batch);
  Loader<Tile, DenseSource<T, true>, Panel<Tile, Tile::kRows, true>, true> left(
      left_part<true>(x, p.x_step, p.x_batch, listed, block, params.blocking), at.member);
  PackedLoader<Tile, kFormat, kBits, kTransposed> right(matrix, p, block, at.member);
  multiply_block(block, left, right, listed, out, params.blocking, scratch,
                 at);
}
