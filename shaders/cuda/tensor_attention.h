// The tiles of attention and its gradient on NVIDIA's tensor cores. A threadgroup's own rows stay
// in its memory, and scores and sums in registers.

template <typename T, int kWidth, int kColumns, int kTiles, int kKeysAtOnce, int kTeam>
struct WarpTiles : LaneSums<kTiles, kColumns> {
  typedef WarpRows<T, kWidth, kTiles, kTeam> Rows;
  typedef WarpRows<T, kColumns, kTiles, kTeam> Values;
  enum { kRows = 2 * kTiles, kOwn = Rows::kOwn, kKeys = kKeysAtOnce, kSlab = kColumns };
  enum { kAligned = 1, kTogether = 0 };
  Bits128 *const queries, *const keys, *const values;
  const Position place;

  WarpTiles(Bits128* scratch, RowSpan<T> q, Position at)
      : queries(scratch),
        keys(queries + kOwn * Rows::kStep),
        values(keys + kKeys * Rows::kStep),
        place(at) {
    stage_rows<Rows, kOwn>(queries, q, at.member);
    this->clear();
  }
  // Without any keys, the queries may still be on their way.
  ~WarpTiles() { await_copies(); }

  void stage_keys(RowSpan<T> k) const { stage_rows<Rows, kKeys>(keys, k, place.member); }
  void stage_values(RowSpan<T> v) const { stage_rows<Values, kKeys>(values, v, place.member); }
  static void arrive() { Rows::arrive(); }
  void score(float (&scores)[kTiles][kKeys / 8][4]) const {
    Rows::dots(scores, queries, keys, place);
  }
  void add(const float (&weights)[kTiles][kKeys / 8][4]) {
    Values::add(this->at, weights, values, place);
  }
};

// The other rows have two buffers: one is copied while the other is multiplied.
template <typename T, typename Rows, int kOthers, int kColumns>
struct GradientTiles {
  enum { kTiles = Rows::kTiles, kOwn = Rows::kOwn, kWalked = kOthers, kSlab = kColumns };
  enum { kAligned = 1, kStep = Rows::kStep, kSide = kWalked * kStep, kBuffer = 2 * kSide };
  Bits128* const own;
  const Position at;
  int held = kBuffer;

  GradientTiles(Bits128* scratch, RowSpan<T> upper, RowSpan<T> lower, Position position)
      : own(Rows::start(scratch)), at(position) {
    stage_rows<Rows, kOwn>(own, upper, at.member);
    stage_rows<Rows, kOwn>(own + kOwn * kStep, lower, at.member);
  }
  ~GradientTiles() { await_copies(); }

  Bits128* others(int buffer, int side) const {
    return own + 2 * kOwn * kStep + buffer + side * kSide;
  }
  float* spare() const { return reinterpret_cast<float*>(others(2 * kBuffer, 0)); }
  void stage(RowSpan<T> upper, RowSpan<T> lower) const {
    stage_rows<Rows, kWalked>(others(kBuffer - held, 0), upper, at.member);
    stage_rows<Rows, kWalked>(others(kBuffer - held, 1), lower, at.member);
  }
  void arrive() { held = kBuffer - held, Rows::arrive(); }
  void dots(float (&out)[kTiles][kWalked / 8][4], int side) const {
    Rows::begin();
    Rows::dots(out, own + side * kOwn * kStep, others(held, side), at);
    Rows::commit();
  }
  void add(float (&sums)[kTiles][kSlab / 8][4], const float (&weights)[kTiles][kWalked / 8][4],
           int side, int first) const {
    const int chunk = kSlab * sizeof(T) == 16 * Rows::kChunks ? 0 : first * sizeof(T) / 16;
    Rows::add(sums, weights, others(held, side) + Rows::place(kWalked, 0, chunk), at);
    Rows::commit();
  }
  template <int kLeft, typename Sums>
  static void finish(Sums& sums) {
    Rows::template finish<kLeft>(sums);
  }
};
