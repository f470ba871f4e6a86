// The tile of `mma.sync`, held by 2 × 2 SIMD groups.

// A layout that keeps the stored type, with each chunk where `Layout::at` says.
template <typename Layout>
struct StoredLayout {
  template <typename Shape>
  static void place_words(Shape, Bits128* panel, int line, int chunk, Bits128 words) {
    write(panel + Layout::template at<Shape>(line, chunk), words);
  }
  template <typename Shape, typename Piece>
  static void place(Shape, Bits128* panel, int line, int chunk, Piece given) {
    place_words(Shape(), panel, line, chunk, as_type<Bits128>(given));
  }
};

// A panel keeps its lines, and exchanges their chunks so that `load_matrices` meets every bank.
template <int kSide, int kDepth>
struct SwizzledLayout : StoredLayout<SwizzledLayout<kSide, kDepth>> {
  enum { kSize = kSide * kDepth / 8 };

  template <typename Shape>
  static int at(int line, int chunk) {
    return line * Shape::kChunks + (chunk ^ (Shape::kChunks < 8 ? (line & 7) * Shape::kChunks >> 3 : line & 7));
  }

  // 16 × 16 elements from (side, k) on. The left operand's 8 × 8 parts go along its side first, and
  // the right one's along the depth.
  template <typename Shape, bool kLeft>
  static void fetch(uint (&words)[4], const Bits128* panel, int side, int k, uint lane) {
    const int first = lane / 8 % 2, second = lane / 16;
    const int aside = kLeft ? first : second, deeper = kLeft ? second : first;
    const int found = Shape::kAlong
                          ? at<Shape>(8 * aside + lane % 8, k / 8 + deeper) + side * Shape::kChunks
                          : at<Shape>(8 * deeper + lane % 8, side / 8 + aside) + k * Shape::kChunks;
    load_matrices<!Shape::kAlong>(words, panel + found);
  }
};

// Tensor cores' types round a pair at a time.
#define NUVEC_ROUNDED(T)                                                 \
  inline Chunk<T, 8> rounded(T, Chunk<float, 8> values) {                \
    Bits128 words;                                                       \
    NUVEC_UNROLL for (int j = 0; j < 4; j++)                             \
      words.at[j] = paired(T(), values.at[2 * j], values.at[2 * j + 1]); \
    return as_type<Chunk<T, 8>>(words);                                  \
  }
NUVEC_ROUNDED(Float16)
NUVEC_ROUNDED(BFloat16)

// One half, of 8 rows, of a row of `mma`'s sums.
template <int kParts>
inline void spill_half(const float (&sums)[kParts][4], int half, float* to, int step, uint lane) {
  NUVEC_UNROLL for (int j = 0; j < kParts; j++)
    write(reinterpret_cast<Chunk<float, 2>*>(to + lane / 4 * step + 8 * j + lane % 4 * 2),
          Chunk<float, 2>{{sums[j][2 * half], sums[j][2 * half + 1]}});
}

// The sums of one SIMD group.
template <typename T, int kHeight, int kWidth>
struct MmaSums {
  enum { kDown = kHeight / 16, kAcross = kWidth / 8 };
  float sums[kDown][kAcross][4];

  void clear() {
    NUVEC_UNROLL for (int n = 0; n < 4 * kDown * kAcross; n++)
      sums[n / 4 / kAcross][n / 4 % kAcross][n % 4] = 0.0f;
  }

  // Over 16 depths from k on.
  template <typename Left, typename Right, typename A, typename B>
  void multiply(const Bits128* left, const Bits128* right, int row, int column, int k, uint lane) {
    uint down[kDown][4], across[4];
    NUVEC_UNROLL for (int i = 0; i < kDown; i++)
      Left::template fetch<A, true>(down[i], left, row + 16 * i, k, lane);
    NUVEC_UNROLL for (int j = 0; j < kAcross; j += 2) {
      Right::template fetch<B, false>(across, right, column + 8 * j, k, lane);
      NUVEC_UNROLL for (int i = 0; i < kDown; i++) {
        mma(T(), sums[i][j], down[i], across[0], across[1]);
        mma(T(), sums[i][j + 1], down[i], across[2], across[3]);
      }
    }
  }

  void spill(int strip, float* to, int step, uint lane) const {
    spill_half(sums[strip / 2], strip % 2, to, step, lane);
  }
};

template <typename T, int kHeight, int kWidth, int kPanelDepth, int kPanels>
struct MmaTile : MmaSums<T, kHeight / 2, kWidth / 2> {
  typedef T Stored;
  typedef SwizzledLayout<kHeight, kPanelDepth> Left;
  typedef SwizzledLayout<kWidth, kPanelDepth> Right;
  enum { kRows = kHeight, kColumns = kWidth, kDepth = kPanelDepth, kStages = kPanels };
  enum { kTeam = 4 * kSimd, kStrips = kHeight / 16, kStripColumns = kWidth / 2 };

  static int row(int strip, int i, uint member) {
    return member / kSimd % 2 * (kHeight / 2) + 8 * strip + i;
  }
  static int column(uint member) { return member / kSimd / 2 * kStripColumns; }

  template <typename A, typename B>
  void add(A, B, const Bits128* left, const Bits128* right, uint member) {
    NUVEC_UNROLL for (int k = 0; k < kDepth; k += 16)
      this->template multiply<Left, Right, A, B>(left, right, row(0, 0, member), column(member), k,
                                                 member % kSimd);
  }
};

// Whole chunks can go straight to threadgroup memory, by asynchronous copies.
template <typename Layout, typename Tile, typename Source, typename Shape>
inline void send(Loader<Tile, Source, Shape, true>& loader, Bits128* panel, int k) {
  NUVEC_UNROLL for (int i = 0; i < Shape::kCount; i++) {
    const typename Tile::Stored* from;
    const bool exists = loader.find_next(from, k, i);
    const int place =
        Layout::template at<Shape>(Shape::line(loader.member, i), Shape::chunk(loader.member));
    copy_later(panel + place, from, exists);
  }
}
