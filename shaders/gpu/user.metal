// What a user's kernel in either language can call, besides its language's own library.

// The offset of a row-major position in a strided input.
inline long elem_to_loc(long position, constant int* shape, constant long* strides, int ndim) {
  long offset = 0;
  for (int axis = ndim - 1; axis >= 0; axis--) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return offset;
}

template <typename T, typename U>
inline T ceildiv(T a, U b) {
  return (a + b - 1) / b;
}
