// Runs a generated program (see `nuvec/gpu/codegen.py`), one chunk per thread.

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
  if (first < I(p.size)) program.run(first, int(lesser(I(Program::kChunk), I(p.size) - first)));
}
