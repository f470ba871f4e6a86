// A block of attention's matmuls: 64 × 64 sums, in four SIMD groups of one 32 × 32 tile each.
// Operands pass through threadgroup memory in panels of depth 16. A target with matrix instructions
// specializes Tile.

enum { kBlockThreads = 4 * kSimd, kBlock = 64, kTile = 32, kDepth = 16 };
// The odd steps keep a column's elements in different banks.
enum { kLeftStep = kDepth + 1, kRightStep = kBlock + 1 };
enum { kPanels = kBlock * kLeftStep + kDepth * kRightStep };

// A lane holds the rows lane / 8 + 4 i and the columns lane % 8 + 8 j.
template <typename T>
struct Tile {
  T sums[8][4];

  void clear() {
    NUVEC_UNROLL for (int i = 0; i < 32; i++)
      sums[i / 4][i % 4] = T();
  }

  // += a[32, 16] @ b[16, 32]
  void add(threadgroup const T* a, int a_step, threadgroup const T* b, int b_step, uint lane) {
    NUVEC_ROLLED for (int k = 0; k < kDepth; k++) {
      T right[4];
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        right[j] = read(b + k * b_step + lane % 8 + 8 * j);
      NUVEC_UNROLL for (int i = 0; i < 8; i++) {
        const T left = read(a + (lane / 8 + 4 * i) * a_step + k);
        NUVEC_UNROLL for (int j = 0; j < 4; j++)
          sums[i][j] = multiply_add(left, right[j], sums[i][j]);
      }
    }
  }

  // `factors` is [32, 8]: four diagonal matrices, one above the other. A NaN in a row, or
  // in its factor, may spread to the rows that share its matrix.
  void scale_rows(threadgroup const T* factors, uint lane) {
    NUVEC_UNROLL for (int i = 0; i < 8; i++) {
      const uint row = lane / 8 + 4 * i;
      const T factor = read(factors + row * 8 + row % 8);
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        sums[i][j] = sums[i][j] * factor;
    }
  }

  void store(threadgroup T* out, int step, uint lane) const {
    NUVEC_UNROLL for (int i = 0; i < 32; i++) {
      write(out + (lane / 8 + 4 * (i / 4)) * step + lane % 8 + 8 * (i % 4), sums[i / 4][i % 4]);
    }
  }
};

#ifdef NUVEC_HAS_SIMD_MATRIX
// 4 × 4 of Metal's 8 × 8 matrices. Which lane holds which element is Metal's business.
template <>
struct Tile<float> {
  typedef metal::simdgroup_matrix<float, 8, 8> Matrix;
  Matrix sums[4][4];

  void clear() {
    NUVEC_UNROLL for (int i = 0; i < 16; i++)
      sums[i / 4][i % 4] = metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  }

  void add(threadgroup const float* a, int a_step, threadgroup const float* b, int b_step,
           uint lane) {
    NUVEC_UNROLL for (int k = 0; k < kDepth; k += 8) {
      Matrix left, right[4];
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        metal::simdgroup_load(right[j], b + k * b_step + 8 * j, ulong(b_step));
      NUVEC_UNROLL for (int i = 0; i < 4; i++) {
        metal::simdgroup_load(left, a + 8 * i * a_step + k, ulong(a_step));
        NUVEC_UNROLL for (int j = 0; j < 4; j++)
          metal::simdgroup_multiply_accumulate(sums[i][j], left, right[j], sums[i][j]);
      }
    }
  }

  void scale_rows(threadgroup const float* factors, uint lane) {
    const Matrix zero = metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    NUVEC_UNROLL for (int i = 0; i < 4; i++) {
      Matrix diagonal;
      metal::simdgroup_load(diagonal, factors + 64 * i, ulong(8));
      NUVEC_UNROLL for (int j = 0; j < 4; j++)
        metal::simdgroup_multiply_accumulate(sums[i][j], diagonal, sums[i][j], zero);
    }
  }

  void store(threadgroup float* out, int step, uint lane) const {
    NUVEC_UNROLL for (int i = 0; i < 16; i++)
      metal::simdgroup_store(sums[i / 4][i % 4], out + 8 * (i / 4 * step + i % 4), ulong(step));
  }
};
#endif

// The part of a matrix from one element on. Outside `rows` and `columns` it reads as zeros.
template <typename S, typename I>
struct Window {
  device const S* first;
  I step, rows, columns;  // step: between rows or, when transposed, between columns
};

// Copies [kRows, kColumns] from (row, column) on, with neighbouring threads on neighbouring memory.
template <int kRows, int kColumns, bool kTransposed, typename S, typename I>
inline void stage(threadgroup typename Value<S>::type* panel, int step, Window<S, I> source, I row,
                  I column, Position at) {
  typedef typename Value<S>::type T;
  NUVEC_UNROLL for (int trip = 0; trip < kRows * kColumns / kBlockThreads; trip++) {
    const int n = trip * kBlockThreads + int(at.member);
    const int i = kTransposed ? n % kRows : n / kColumns,
              j = kTransposed ? n / kRows : n % kColumns;
    const I r = row + i, c = column + j;
    const bool inside = r < source.rows && c < source.columns;
    write(panel + i * step + j,
          inside ? get(source.first + (kTransposed ? c * source.step + r : r * source.step + c))
                 : T());
  }
}

inline uint tile_row(Position at) { return at.member / (2 * kSimd) * kTile; }
inline uint tile_column(Position at) { return at.member / kSimd % 2 * kTile; }

// This SIMD group's tile of the first 64 rows of `a` times the first 64 columns of `b`.
template <bool kLeftTransposed, bool kRightTransposed, typename S, typename I>
inline Tile<typename Value<S>::type> block_gemm(Window<S, I> a, Window<S, I> b,
                                                threadgroup typename Value<S>::type* panels,
                                                Position at) {
  typedef typename Value<S>::type T;
  threadgroup T* right = panels + kBlock * kLeftStep;
  Tile<T> tile;
  tile.clear();
  NUVEC_ROLLED for (I k = 0; k < a.columns; k += kDepth) {
    barrier();
    stage<kBlock, kDepth, kLeftTransposed>(panels, kLeftStep, a, I(0), k, at);
    stage<kDepth, kBlock, kRightTransposed>(right, kRightStep, b, k, I(0), at);
    barrier();
    tile.add(panels + tile_row(at) * kLeftStep, kLeftStep, right + tile_column(at), kRightStep,
             at.member % kSimd);
  }
  return tile;
}

// Gathers the tiles in 64 × 64 values of `scratch`, from where any thread can read them.
template <typename T>
inline void collect(Tile<T> tile, threadgroup T* scratch, Position at) {
  barrier();
  tile.store(scratch + tile_row(at) * kBlock + tile_column(at), kBlock, at.member % kSimd);
  barrier();
}
