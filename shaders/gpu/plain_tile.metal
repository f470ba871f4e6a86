// The tile of plain multiply-adds. Two rows of SIMD groups have 32 columns each, and a lane has
// runs of 4 rows by two runs of 4 columns.

template <typename F>
inline ComplexOf<F> multiply_add(ComplexOf<F> a, ComplexOf<F> b, ComplexOf<F> c) {
  return a * b + c;
}

template <typename T, int kHeight, int kWidth, int kPanelDepth, int kPanels>
struct PlainTile {
  typedef T Stored;
  typedef typename Value<T>::type V;
  typedef Chunk<V, 4> Run;
  typedef WidenedLayout<V, kHeight, kPanelDepth, false> Left;
  typedef WidenedLayout<V, kWidth, kPanelDepth, false> Right;
  enum { kRows = kHeight, kColumns = kWidth, kDepth = kPanelDepth, kStages = kPanels };
  enum { kTeam = 2 * kWidth, kStrips = kHeight / 16, kStripColumns = 32 };
  Run sums[kStrips][2];

  static int row(int strip, int i, uint member) {
    return int(member / kSimd % 2) * (kHeight / 2) + strip / 4 * 32 + 4 * i + strip % 4;
  }
  static int column(uint member) { return int(member / kSimd / 2) * 32; }

  void clear() {
    NUVEC_UNROLL for (int n = 0; n < 8 * kStrips; n++)
      sums[n / 8][n / 4 % 2].at[n % 4] = V();
  }

  template <typename A, typename B>
  void add(A, B, threadgroup const Bits128* left, threadgroup const Bits128* right, uint member) {
    threadgroup const V* a =
        reinterpret_cast<threadgroup const V*>(left) + row(0, int(member % kSimd / 4), member);
    threadgroup const V* b =
        reinterpret_cast<threadgroup const V*>(right) + column(member) + member % 4 * 4;
    NUVEC_UNROLL for (int k = 0; k < kDepth; k++) {
      Run down[kStrips / 4], across[2];
      NUVEC_UNROLL for (int i = 0; i < kStrips / 4; i++)
        down[i] = read(reinterpret_cast<threadgroup const Run*>(a + k * Left::kStep + 32 * i));
      NUVEC_UNROLL for (int j = 0; j < 2; j++)
        across[j] = read(reinterpret_cast<threadgroup const Run*>(b + k * Right::kStep + 16 * j));
      NUVEC_UNROLL for (int n = 0; n < 8 * kStrips; n++) {
        const int i = n / 8, j = n / 4 % 2, c = n % 4;
        sums[i][j].at[c] = multiply_add(down[i / 4].at[i % 4], across[j].at[c], sums[i][j].at[c]);
      }
    }
  }

  void spill(int strip, threadgroup V* to, int step, uint lane) const {
    NUVEC_UNROLL for (int j = 0; j < 2; j++)
      write(reinterpret_cast<threadgroup Run*>(to + lane / 4 * step + 16 * j + lane % 4 * 4),
            sums[strip][j]);
  }
};
