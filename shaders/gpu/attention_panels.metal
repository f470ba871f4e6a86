// Tiles for attention and its gradient at any width and alignment, over a GEMM's `Tile` of 64 × 64.
// They hold no operand: each matmul stages its own panels.

// A matmul's sums reach the lanes that want them through `exchange`, and weights leave by it.
template <typename Tile>
struct PanelMatmuls {
  typedef typename Tile::Stored T;
  typedef Panel<Tile, 64, true> Along;
  typedef Chunk<float, 2> Pair;
  enum { kStep = 72, kPanels = 64 * kStep / 4 };
  threadgroup Bits128* scratch;
  Position at;

  // A loader from `exchange`.
  struct Weights {
    typedef Along Form;
    threadgroup const float* rows;
    int member, depth;

    void fetch(int k) { depth = k; }
    template <typename Layout>
    void stage(Layout, threadgroup Bits128* panel) const {
      NUVEC_UNROLL for (int n = member; n < 16 * Tile::kDepth; n += Tile::kTeam) {
        const int line = n / (Tile::kDepth / 4), chunk = n % (Tile::kDepth / 4);
        threadgroup const float* run = rows + line * kStep + depth + 4 * chunk;
        Layout::place(Form(), panel, line, chunk,
                      read(reinterpret_cast<threadgroup const Chunk<float, 4>*>(run)));
      }
    }
  };

  threadgroup float* exchange() const { return reinterpret_cast<threadgroup float*>(scratch); }
  threadgroup float* spare() const {
    return exchange() + 4 * (kPanels + int(Tile::Left::kSize) + int(Tile::Right::kSize));
  }
  // The lane's i-th two elements.
  threadgroup Pair* own(int i) const {
    const uint row = at.member / kSimd * 16 + at.member % kSimd / 4 + i % 2 * 8;
    return reinterpret_cast<threadgroup Pair*>(exchange() + row * kStep + i / 2 * 8) +
           at.member % 4;
  }

  template <typename Left, typename Right>
  void multiply(thread Left& left, thread Right& right, int depth) const {
    Tile tile;
    tile.clear();
    barrier();
    main_loop(tile, left, right, depth, scratch + kPanels, at);
    barrier();
    NUVEC_UNROLL for (int s = 0; s < Tile::kStrips; s++) {
      const int row = Tile::row(s, 0, at.member), gap = Tile::row(s, 1, at.member) - row;
      tile.spill(s, exchange() + row * kStep + Tile::column(at.member), gap * kStep,
                 at.member % kSimd);
    }
    barrier();
  }

  // out = own @ others.T
  void dots(thread float (&out)[1][8][4], RowSpan<T> a, RowSpan<T> b) const {
    typedef DenseSource<T, true> Source;
    Loader<Tile, Source, Along, false> left(
        Source{a.first, nullptr, a.step, a.rows, a.width, false}, at.member),
        right(Source{b.first, nullptr, b.step, b.rows, b.width, false}, at.member);
    multiply(left, right, a.width);
    NUVEC_UNROLL for (int i = 0; i < 32; i++)
      out[0][i / 4][i % 4] = read(own(i / 2)).at[i % 2];
  }

  // sums += weights @ the others' columns from `first` on
  template <int kChunks>
  void add(thread float (&sums)[1][kChunks][4], thread const float (&weights)[1][8][4],
           RowSpan<T> b, int first) const {
    typedef DenseSource<T, false> Source;
    NUVEC_ROLLED for (int slab = 0; slab < kChunks / 8 && first < b.width; slab++, first += 64) {
      NUVEC_UNROLL for (int i = 0; i < 16; i++)
        write(own(i), Pair{{weights[0][i / 2][i % 2 * 2], weights[0][i / 2][i % 2 * 2 + 1]}});
      Weights left = {exchange(), int(at.member), 0};
      Loader<Tile, Source, Panel<Tile, 64, false>, false> right(
          Source{b.first + first, nullptr, b.step, b.width - first, lesser(b.rows, 64), false},
          at.member);
      multiply(left, right, lesser(b.rows, 64));
      NUVEC_UNROLL for (int i = 0; i < 4 * kChunks; i++) {
        if (i / 32 == slab) sums[0][i / 4][i % 4] += read(own(i % 32 / 2)).at[i % 2];
      }
    }
  }
};

template <typename Tile, int kColumns>
struct PanelTiles {
  typedef typename Tile::Stored T;
  enum { kRows = 2, kOwn = 64, kKeys = 64, kSlab = kColumns, kAligned = 0, kTogether = 1 };
  PanelMatmuls<Tile> matmuls;
  RowSpan<T> queries, keys, values;
  LaneSums<1, kColumns> sums;

  PanelTiles(threadgroup Bits128* scratch, RowSpan<T> q, Position at)
      : matmuls{scratch, at}, queries(q) {
    sums.clear();
  }
  void stage_keys(RowSpan<T> k) { keys = k; }
  void stage_values(RowSpan<T> v) { values = v; }
  static void arrive() {}
  void score(thread float (&scores)[1][8][4]) const { matmuls.dots(scores, queries, keys); }
  void scale(thread const float (&shrink)[2]) { sums.scale(shrink); }
  void add(thread const float (&weights)[1][8][4]) { matmuls.add(sums.at, weights, values, 0); }
  Chunk<float, 2> pair(int r, int d) const { return sums.pair(r, d); }
};

template <typename Tile, int kColumns>
struct PanelGradientTiles {
  typedef typename Tile::Stored T;
  enum { kTiles = 1, kOwn = 64, kWalked = 64, kSlab = kColumns, kAligned = 0 };
  PanelMatmuls<Tile> matmuls;
  RowSpan<T> own[2], others[2], staged[2];

  PanelGradientTiles(threadgroup Bits128* scratch, RowSpan<T> upper, RowSpan<T> lower, Position at)
      : matmuls{scratch, at}, own{upper, lower} {}
  threadgroup float* spare() const { return matmuls.spare(); }
  void stage(RowSpan<T> upper, RowSpan<T> lower) { staged[0] = upper, staged[1] = lower; }
  void arrive() { others[0] = staged[0], others[1] = staged[1]; }
  void dots(thread float (&out)[1][8][4], int side) const {
    matmuls.dots(out, own[side], others[side]);
  }
  void add(thread float (&sums)[1][kColumns / 8][4], thread const float (&weights)[1][8][4],
           int side, int first) const {
    matmuls.add(sums, weights, others[side], first);
  }
  template <int kLeft, typename Sums>
  static void finish(thread Sums&) {}
};
