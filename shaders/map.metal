// Runs a generated program (see `nuvec/gpu/codegen.py`), one chunk per thread.

#ifdef NUVEC_HAS_HALF_ARITHMETIC
inline Float16 narrow_add(Float16 a, Float16 b) { return {half_fma(a.bits, 0x3c00, b.bits)}; }
inline Float16 narrow_subtract(Float16 a, Float16 b) { return {half_fma(b.bits, 0xbc00, a.bits)}; }
inline Float16 narrow_multiply(Float16 a, Float16 b) { return {half_fma(a.bits, b.bits, 0x8000)}; }
inline BFloat16 narrow_add(BFloat16 a, BFloat16 b) { return {bfloat_fma(a.bits, 0x3f80, b.bits)}; }
inline BFloat16 narrow_subtract(BFloat16 a, BFloat16 b) {
  return {bfloat_fma(b.bits, 0xbf80, a.bits)};
}
inline BFloat16 narrow_multiply(BFloat16 a, BFloat16 b) {
  return {bfloat_fma(a.bits, b.bits, 0x8000)};
}
#else
#define NUVEC_NARROW(name, sign)              \
  template <typename S>                       \
  inline S narrow_##name(S a, S b) {          \
    return narrow<S>(widen(a) sign widen(b)); \
  }
NUVEC_NARROW(add, +)
NUVEC_NARROW(subtract, -)
NUVEC_NARROW(multiply, *)
#endif

// The index along each axis of a row-major position.
template <typename I, int kRank>
struct Place {
  I at[kRank];
};

template <int kRank, typename I>
inline Place<I, kRank> place_of(constant long* shape, I position) {
  typedef typename Wrapping<I>::type U;
  Place<I, kRank> place;
  U rest = U(position);
  NUVEC_UNROLL for (int axis = kRank - 1; axis > 0; axis--) {
    place.at[axis] = I(rest % U(shape[axis]));
    rest /= U(shape[axis]);
  }
  place.at[0] = I(rest);
  return place;
}

template <typename I, int kRank>
inline I offset_of(Place<I, kRank> place, constant long* strides) {
  I offset = 0;
  NUVEC_UNROLL for (int axis = 0; axis < kRank; axis++)
    offset += place.at[axis] * I(strides[axis]);
  return offset;
}

struct MapParams {
  long size;
};

template <typename Program>
inline void map(Program program, constant MapParams& p, Position at) {
  typedef typename Program::Index I;
  I first = thread_number<I>(at) * Program::kChunk;
  if (first >= I(p.size)) return;
  const int valid = int(lesser(I(Program::kChunk), I(p.size) - first));
  program.run(program.fetch(first, valid), first, valid);
}

struct TiledParams {
  long rows, columns;  // the last two axes
};

enum { kTileChunks = 8, kTileRows = kThreads / kTileChunks };

// For an input that runs along the rows, where the output runs along the columns. A threadgroup
// takes a tile, so that it reads both in whole cache lines. Larger tiles measured slower. Where
// rows are ragged a chunk is one element, and a thread takes four.
template <typename Program>
inline void map_tiled(Program program, constant TiledParams& p, Position at) {
  typedef typename Program::Index I;
  enum { kTurns = Program::kChunk == 1 ? 4 : 1, kStep = kTileChunks * Program::kChunk };
  const I rows = I(p.rows), columns = I(p.columns);
  const uint across = uint(divide_up(columns, I(kTurns * kStep))),
             down = uint(divide_up(rows, I(kTileRows)));
  const I matrix = I(at.group / across / down);
  const I row = I(at.group / across % down) * kTileRows + I(at.member / kTileChunks);
  I column = I(at.group % across) * (kTurns * kStep) + I(at.member % kTileChunks) * Program::kChunk;
  if (row >= rows || column >= columns) return;
  const I start = (matrix * rows + row) * columns;
  typename Program::Inputs given[kTurns];
  NUVEC_UNROLL for (int turn = 0; turn < kTurns; turn++) {
    const I inside = column + turn * kStep < columns ? column + turn * kStep : column;
    given[turn] = program.fetch(start + inside, Program::kChunk);
  }
  NUVEC_UNROLL for (int turn = 0; turn < kTurns; turn++, column += kStep) {
    if (column < columns) program.run(given[turn], start + column, Program::kChunk);
  }
}
