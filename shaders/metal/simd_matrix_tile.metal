// The tile of Metal's 8 × 8 matrices, held by 2 × 2 SIMD groups. Which lane holds which element is
// Metal's business.

template <typename T, int kHeight, int kWidth, int kPanelDepth, int kPanels>
struct SimdMatrixTile {
  typedef T Stored;
  typedef metal::simdgroup_matrix<float, 8, 8> Matrix;
  typedef WidenedLayout<float, kHeight, kPanelDepth, true> Left;
  typedef WidenedLayout<float, kWidth, kPanelDepth, false> Right;
  enum { kRows = kHeight, kColumns = kWidth, kDepth = kPanelDepth, kStages = kPanels };
  enum {
    kTeam = 4 * kSimd,
    kStrips = kHeight / 16,
    kStripColumns = kWidth / 2,
    kAcross = kWidth / 16
  };
  Matrix sums[kStrips][kAcross];

  static int row(int strip, int i, uint member) {
    return int(member / kSimd % 2) * (kHeight / 2) + 8 * strip + i;
  }
  static int column(uint member) { return int(member / kSimd / 2) * kStripColumns; }

  void clear() {
    NUVEC_UNROLL for (int n = 0; n < kStrips * kAcross; n++)
      sums[n / kAcross][n % kAcross] = metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  }

  template <typename A, typename B>
  void add(A, B, threadgroup const Bits128* left, threadgroup const Bits128* right, uint member) {
    threadgroup const float* a =
        reinterpret_cast<threadgroup const float*>(left) + row(0, 0, member) * Left::kStep;
    threadgroup const float* b = reinterpret_cast<threadgroup const float*>(right) + column(member);
    NUVEC_UNROLL for (int k = 0; k < kDepth; k += 8) {
      Matrix down, across[kAcross];
      NUVEC_UNROLL for (int j = 0; j < kAcross; j++)
        metal::simdgroup_load(across[j], b + k * Right::kStep + 8 * j, ulong(Right::kStep));
      NUVEC_UNROLL for (int i = 0; i < kStrips; i++) {
        metal::simdgroup_load(down, a + 8 * i * Left::kStep + k, ulong(Left::kStep));
        NUVEC_UNROLL for (int j = 0; j < kAcross; j++)
          metal::simdgroup_multiply_accumulate(sums[i][j], down, across[j], sums[i][j]);
      }
    }
  }

  void spill(int strip, threadgroup float* to, int step, uint) const {
    NUVEC_UNROLL for (int j = 0; j < kAcross; j++)
      metal::simdgroup_store(sums[strip][j], to + 8 * j, ulong(step));
  }
};
