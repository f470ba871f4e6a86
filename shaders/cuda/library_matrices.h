// The kernels that go with the routines of cuSOLVER and cuBLAS.

// A SIMD group takes one of the `p.piece` first rows of a matrix.
template <typename T, typename F>
inline void finish_matrices(const T* a, const T* b, const int* found, T* out, F* log_size,
                            uint* pivots, uint* order, int* status, const MatrixParams& p,
                            Position at) {
  const long task = thread_number<long>(at) / kSimd;
  if (task >= p.batch * p.piece) return;
  const Matrices<T, F> m = {a, b, found, out, log_size, pivots, order};
  if (!finish(int(p.job), m, p, task / p.piece, int(task % p.piece), at.member % kSimd, kSimd))
    report(status, p.cell);
}

struct AddressParams {
  long count, bytes;
};

// Batched routines take a list of pointers.
template <typename Address>
inline void list_addresses(const uchar* first, Address* out, const AddressParams& p, Position at) {
  const long i = thread_number<long>(at);
  if (i < p.count) out[i] = Address(first + i * p.bytes);
}

struct CutoffParams {
  long size, rows, columns;
  Real cutoff;
};

// Divides each row by its singular value, or clears it if that is too small beside the first.
template <typename T, typename F>
inline void over_singular_values(const F* values, T* rows, const CutoffParams& p, Position at) {
  const long i = thread_number<long>(at), row = i / p.columns;
  if (i >= p.size) return;
  const bool counts = values[row] > F(p.cutoff.value) * values[row - row % p.rows];
  rows[i] = counts ? rows[i] / T(values[row]) : T(F(0));
}
