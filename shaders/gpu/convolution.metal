// Convolutions as implicit GEMMs: the matrix of patches is never written. A batch is the groups.

struct ImplicitParams {
  BlockingParams blocking;
  PatchParams patch;
  long other_step, other_batch;
};

// The patches [output pixels, taps × channels]. With kAlong the pixels are the side.
template <typename T, bool kAlong>
struct PatchSource {
  device const T* first;
  constant PatchParams* p;
  int first_side, first_depth, sides, depths;

  // A position that the block lacks gets a coordinate that no other can bring inside.
  Term term(bool of_pixel, int number, bool exists) const {
    const int channel = of_pixel ? 0 : split_off(number, p->width);
    const Spot spot = of_pixel ? spot_of_output(number, *p) : spot_of_tap(number, *p);
    return Term{long(spot.pixel) * int(p->channels) + channel,
                {exists ? spot.at[0] : -(1 << 30), spot.at[1], spot.at[2]}};
  }
  Term side(int i) const { return term(kAlong, first_side + i, i < sides); }
  Term depth(int k) const { return term(!kAlong, first_depth + k, k < depths); }
  bool holds(Term i, Term k) const {
    return is_inside(i.at[0] + k.at[0], i.at[1] + k.at[1], i.at[2] + k.at[2], *p);
  }
};

// The patches times the transposed weights.
template <typename Tile, bool kAligned, typename T, typename Out>
inline void convolve(device const T* x, device const T* w, Out out,
                     constant ImplicitParams& p, threadgroup Bits128* scratch, Position at) {
  const Block<Tile> block(p.blocking, nullptr, at);
  const PatchSource<T, true> patches = {x + block.batch * p.patch.width.divisor,
                                        &p.patch,
                                        int(block.row),
                                        int(block.start),
                                        block.rows,
                                        block.depth};
  Loader<Tile, PatchSource<T, true>, Panel<Tile, Tile::kRows, true>, kAligned> left(patches,
                                                                                    at.member);
  Loader<Tile, DenseSource<T, true>, Panel<Tile, Tile::kColumns, true>, kAligned> right(
      dense_part<true>(w + block.batch * p.other_batch, p.other_step, block.column, block.columns,
                       block),
      at.member);
  multiply_block(block, left, right, nullptr, out, p.blocking, scratch, at);
}

// The gradient of the weights: the transposed cotangent times the patches.
template <typename Tile, bool kAligned, typename T, typename Out>
inline void convolve_weights(device const T* x, device const T* g, Out out, constant ImplicitParams& p,
                             threadgroup Bits128* scratch, Position at) {
  const Block<Tile> block(p.blocking, nullptr, at);
  const PatchSource<T, false> patches = {x + block.batch * p.patch.width.divisor,
                                         &p.patch,
                                         int(block.column),
                                         int(block.start),
                                         block.columns,
                                         block.depth};
  Loader<Tile, DenseSource<T, false>, Panel<Tile, Tile::kRows, false>, kAligned> left(
      dense_part<false>(g + block.batch * p.other_batch, p.other_step, block.row, block.rows,
                        block),
      at.member);
  Loader<Tile, PatchSource<T, false>, Panel<Tile, Tile::kColumns, false>, kAligned> right(
      patches, at.member);
  multiply_block(block, left, right, nullptr, out, p.blocking, scratch, at);
}
