// Runs a generated program (see `nuvec/backends/gpu/codegen.py`), one chunk per thread.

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

// A row-major position, with its place.
template <typename I, int kRank>
struct Cursor {
  I position;
  Place<I, kRank> place;
};

// For a coordinate that goes from `first` to `first + span`, and holds from 0 to below `limit`.
template <typename I>
inline bool all_within(I first, I span, I limit) {
  typedef typename Wrapping<I>::type U;
  return U(first) < U(limit) && U(first + span) < U(limit);
}
template <typename I>
inline bool all_outside(I first, I span, I limit) {
  return (first < 0 && first + span < 0) || (first >= limit && first + span >= limit);
}

// Takes the place of a kernel's output. What is put there is given to a program.
template <typename Program>
struct Epilogue {
  Program program;
  long position;

  Epilogue operator+(long more) const { return Epilogue{program, position + more}; }
};

template <typename S, int N>
inline void round_into(thread Chunk<S, N>& target, Chunk<float, N> values) {
  target = rounded(S(), values);
}

template <typename Program>
inline void put(Epilogue<Program> out, float value) {
  const auto here = out.program.seek(out.position);
  typename Program::Inputs inputs = out.program.fetch(here, 1);
  round_into(Program::given_in(inputs), Chunk<float, 1>{{value}});
  out.program.run(inputs, here, 1);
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
  const auto here = program.seek(first);
  program.run(program.fetch(here, valid), here, valid);
}

// A thread's way from `start` along one axis, whose steps are `distance` positions apart. The inputs
// that are the same all along it are loaded once, and several chunks of the others are in flight.
template <typename Program, typename Visitor, typename I>
inline void walk(Program program, thread Visitor& visitor, I start, I distance, I first, I end,
                 I stride) {
  enum { kAhead = Program::kAhead };
  if (first >= end) return;
  const auto origin = program.seek(start);
  const auto steady = program.fetch(origin, Program::kChunk);
  NUVEC_ROLLED for (I i = first; i < end; i += kAhead * stride) {
    typename Program::Inputs given[kAhead];
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const I step = u && end - i <= u * stride ? i : i + u * stride;
      given[u] = program.fetch_again(steady, program.moved(origin, step, distance));
    }
    NUVEC_UNROLL for (int u = 0; u < kAhead; u++) {
      const I step = i + u * stride;
      if (!u || end - i > u * stride)
        visitor.visit(program, given[u], program.moved(origin, step, distance), step);
    }
  }
}

struct Running {
  template <typename Program, typename Here, typename I>
  void visit(Program program, typename Program::Inputs given, Here here, I) {
    program.run(given, here, Program::kChunk);
  }
};

struct BandParams {
  long outer, length, inner, band;
};

// For inputs that are the same along the middle axis. A thread takes a chunk of each row of a band.
template <typename Program>
inline void map_bands(Program program, constant BandParams& p, Position at) {
  typedef typename Program::Index I;
  const I inner = I(p.inner), length = I(p.length), band = I(p.band);
  const I chunks = inner / Program::kChunk, bands = divide_up(length, band);
  const I task = thread_number<I>(at) / chunks, first = task % bands * band;
  if (task >= I(p.outer) * bands) return;
  const I start = task / bands * length * inner + thread_number<I>(at) % chunks * Program::kChunk;
  Running running;
  walk(program, running, start, inner, first, lesser(first + band, length), I(1));
}

struct TiledParams {
  long rows, columns;  // the last two axes
};

// Where a threadgroup's tile starts, and the rows and columns from there on.
template <typename I>
struct Corner {
  I start, step, rows, columns;

  Corner(constant TiledParams& p, I height, I width, Position at) : step(I(p.columns)) {
    const uint across = uint(divide_up(step, width)), down = uint(divide_up(I(p.rows), height));
    const I row = I(at.group / across % down) * height, column = I(at.group % across) * width;
    start = (I(at.group / across / down) * I(p.rows) + row) * step + column;
    rows = I(p.rows) - row, columns = step - column;
  }
  I position(I row, I column) const { return start + row * step + column; }
};

enum { kTileChunks = 8, kTileRows = kThreads / kTileChunks };

// For an input that runs along the rows, where the output runs along the columns. A threadgroup
// takes a tile, so that it reads both in whole cache lines. Larger tiles measured slower.
template <typename Program>
inline void map_tiled(Program program, constant TiledParams& p, Position at) {
  typedef typename Program::Index I;
  const Corner<I> tile(p, kTileRows, kTileChunks * Program::kChunk, at);
  const I row = I(at.member / kTileChunks), column = I(at.member % kTileChunks) * Program::kChunk;
  if (row >= tile.rows || column >= tile.columns) return;
  const auto here = program.seek(tile.position(row, column));
  program.run(program.fetch(here, Program::kChunk), here, Program::kChunk);
}

// The same where rows are ragged, so that a chunk is one element. The input `x`, which `transposed`
// finds among a program's, is read along its own rows and passes through `scratch`.
template <int kWide, int kRank, typename Program, typename T>
inline void map_transposed(Program program, constant TiledParams& p, device const T* x,
                           constant long* shape, constant long* strides, threadgroup T* scratch,
                           Position at) {
  typedef typename Program::Index I;
  const Corner<I> tile(p, kTileRows, kWide, at);
  const I down = I(at.member % kTileRows), along = I(at.member % kWide);
  x += offset_of(place_of<kRank>(shape, tile.start), strides) + lesser(down, tile.rows - 1);
  NUVEC_UNROLL for (int trip = 0; trip < kWide; trip += kThreads / kTileRows) {
    const I column = I(at.member / kTileRows) + trip;
    write(scratch + down * (kWide + 1) + column,
          read(x + lesser(column, tile.columns - 1) * I(strides[kRank - 1])));
  }
  barrier();
  const I rows = along < tile.columns ? lesser(I(kTileRows), tile.rows) : 0;
  NUVEC_BY_FOURS for (I row = I(at.member / kWide); row < rows; row += kThreads / kWide) {
    const auto here = program.seek(tile.position(row, along));
    typename Program::Inputs given = program.fetch(here, 1);
    transposed(given) = read(scratch + row * (kWide + 1) + along);
    program.run(given, here, 1);
  }
}
