// Small matrices, each eliminated in a tile of threadgroup memory by a team of threads.

// A member takes the rows `first` + i × `down`, and of those the columns `lane` + j × `across`. One
// without a matrix has all of them out of range, and only goes through the barriers.
struct Team {
  int first, lane, down, across;

  // Its first row after row k. It has one row at most.
  int after(int k) const { return first > k ? first : first + down; }

  template <typename T>
  void subtract(threadgroup T* row, T factor, threadgroup const T* other, int from, int to) const {
    for (int j = from + lane; j < to; j += across)
      write(row + j, read(row + j) - factor * read(other + j));
  }

  template <typename T>
  void swap(threadgroup T* row, threadgroup T* other, int width) const {
    for (int j = first + lane * down; j < width && row != other; j += down * across) {
      const T kept = read(row + j);
      write(row + j, read(other + j));
      write(other + j, kept);
    }
  }
};

// Neighbouring members take neighbouring columns, so that they share lines of memory.
template <typename T>
inline void load_tile(threadgroup T* tile, int step, device const T* from, long row_stride,
                      long column_stride, int rows, int columns, Team team) {
  for (int i = team.lane; i < rows; i += team.across) {
    for (int j = team.first; j < columns; j += team.down)
      write(tile + i * step + j, read(from + i * row_stride + j * column_stride));
  }
}

// The tile has the transpose of the lower triangle. Each row ends as a column of L, times its root.
template <typename T, typename F>
inline bool small_cholesky(threadgroup T* tile, int step, int n, device T* out, Team team) {
  bool definite = true;
  for (int k = 0; k < n; k++) {
    barrier();
    threadgroup const T* row = tile + k * step;
    const F pivot = real_part(read(row + k));
    definite &= !(pivot <= F(0));
    for (int i = team.after(k); i < n; i += team.down)
      team.subtract(tile + i * step, conjugated(read(row + i)) / T(pivot), row, i, n);
  }
  for (int j = team.first; j < n; j += team.down) {
    const F root = precise::sqrt(real_part(read(tile + j * step + j)));
    for (int i = team.lane; i < n; i += team.across)
      write(out + i * n + j, i < j    ? T(F(0))
                             : i == j ? T(root)
                                      : read(tile + j * step + i) / T(root));
  }
  return definite;
}

// Gaussian elimination with partial pivoting, of `width` columns. Each column of L is left
// multiplied by its pivot. Returns whether an odd number of rows were exchanged.
template <typename T, typename F>
inline bool eliminate(threadgroup T* tile, int step, int rows, int steps, int width, bool records,
                      device uint* pivots, device uint* order, Team team) {
  bool odd = false;
  for (int k = 0; k < steps; k++) {
    threadgroup T* row = tile + k * step;
    int best = k;
    barrier();
    F largest = pivot_size(read(row + k));
    for (int i = k + 1; i < rows; i++) {
      const F size = pivot_size(read(tile + i * step + k));
      // A NaN is taken, or else a column with one could pass for a column of zeros.
      best = size > largest || size != size ? i : best;
      largest = larger(size, largest);
    }
    odd ^= best != k;
    if (records) {
      pivots[k] = uint(best);
      exchange(order, k, best);
    }
    barrier();
    team.swap(row, tile + best * step, width);
    barrier();
    const T pivot = read(row + k);
    for (int i = team.after(k); i < rows && largest != F(0); i += team.down)
      team.subtract(tile + i * step, read(tile + i * step + k) / pivot, row, k + 1, width);
  }
  barrier();
  return odd;
}

// Solves for the columns after an upper triangle. Returns whether its diagonal has no zero.
template <typename T, typename F>
inline bool back_substitute(threadgroup T* tile, int step, int n, int width, Team team) {
  bool regular = true;
  for (int k = n - 1; k >= 0; k--) {
    threadgroup T* row = tile + k * step;
    barrier();
    const T pivot = read(row + k);
    regular &= !(pivot == T(F(0)));
    for (int j = n + team.first + team.lane * team.down; j < width; j += team.down * team.across)
      write(row + j, read(row + j) / pivot);
    barrier();
    for (int i = team.first; i < k; i += team.down)
      team.subtract(tile + i * step, read(tile + i * step + k), row, n, width);
  }
  return regular;
}

// A task is a matrix, with one piece of its right-hand sides. Returns false if it has no result.
template <typename T, typename F>
inline bool decompose(int job, Matrices<T, F> m, constant MatrixParams& p, long matrix, long piece,
                      threadgroup T* tile, Team team) {
  const int rows = int(p.rows), n = int(p.columns), step = int(p.step), steps = rows < n ? rows : n;
  device const T* a = m.a + locate(p.a_batch, matrix);
  const bool leads = team.first == 0 && team.lane == 0;
  if (job == kCholesky) {
    load_tile(tile, step, a, p.a[1], p.a[0], n, n, team);
    return small_cholesky<T, F>(tile, step, n, m.out + matrix * n * n, team);
  }
  if (job == kSolve || job == kSolveTriangular) {
    const long done = piece * p.piece, left = p.sides - done;
    const int sides = int(left < p.piece ? left : p.piece);
    const long last = orientation(job, p).last, way = orientation(job, p).way;
    device const T* b = m.b + locate(p.b_batch, matrix) + done * p.b[1] + last * p.b[0];
    load_tile(tile, step, a + last * (p.a[0] + p.a[1]), way * p.a[0], way * p.a[1], n, n, team);
    load_tile(tile + n, step, b, way * p.b[0], p.b[1], n, sides, team);
    if (job == kSolve) eliminate<T, F>(tile, step, n, n, n + sides, false, m.pivots, m.order, team);
    const bool regular = back_substitute<T, F>(tile, step, n, n + sides, team);
    device T* out = m.out + (matrix * n + last) * p.sides + done;
    for (int i = team.lane; i < n; i += team.across) {
      for (int j = team.first; j < sides; j += team.down)
        write(out + way * i * p.sides + j, read(tile + i * step + n + j));
    }
    return regular;
  }
  const bool records = job == kLU && leads;
  device uint* order = m.order + (records ? matrix * rows : 0);
  for (int i = 0; i < rows && records; i++) order[i] = uint(i);
  load_tile(tile, step, a, p.a[0], p.a[1], rows, n, team);
  const bool odd = eliminate<T, F>(tile, step, rows, steps, n, records,
                                   m.pivots + (records ? matrix * steps : 0), order, team);
  if (job != kLU && leads) put_determinant(job, m, matrix, tile, step + 1, n, odd);
  for (int i = team.lane; i < rows && job == kLU; i += team.across) {
    for (int j = team.first; j < n; j += team.down) {
      const T x = read(tile + i * step + j);
      const bool stays = i <= j || x == T(F(0));
      write(m.out + (matrix * rows + i) * n + j, stays ? x : x / read(tile + j * step + j));
    }
  }
  return true;
}

// Each of a threadgroup's teams has a tile, and as many threads for each row.
template <int kJob, typename T, typename F, int kMembers>
inline void small_matrices(device const T* a, device const T* b, device const int* found,
                           device T* out, device F* log_size, device uint* pivots,
                           device uint* order, device int* status, constant MatrixParams& p,
                           threadgroup T* scratch, Position at) {
  const int rows = int(p.rows), across = kMembers / int(p.teams) / rows;
  const int number = int(at.member) / (rows * across), member = int(at.member) % (rows * across);
  const long pieces = divide_up(p.sides, p.piece), task = long(at.group) * p.teams + number;
  const bool idle = number >= int(p.teams) || task >= p.batch * pieces;
  const Team team = {idle ? 1 << 20 : member % rows, idle ? 1 << 20 : member / rows, rows, across};
  const Matrices<T, F> m = {a, b, found, out, log_size, pivots, order};
  const long matrix = idle ? 0 : pieces == 1 ? task : task / pieces;
  threadgroup T* tile = scratch + (idle ? 0 : number * rows * int(p.step));
  if (!decompose(kJob, m, p, matrix, idle ? 0 : task - matrix * pieces, tile, team) && !idle)
    report(status, p.cell);
}

// A thread solves for one right-hand side in its registers, with no barrier. Its matrix is filled
// up with the identity to N × N, and the steps beyond its own rows are passed over.
template <int N>
inline void tiny_solve(device const float* a, device const float* b, device float* out,
                       device int* status, constant MatrixParams& p, Position at) {
  const long task = thread_number<long>(at), matrix = p.sides == 1 ? task : task / p.sides;
  if (matrix >= p.batch) return;
  const int n = int(p.rows);
  const long side = task - matrix * p.sides;
  a += locate(p.a_batch, matrix), b += locate(p.b_batch, matrix) + side * p.b[1];
  float m[N][N + 1];
  NUVEC_UNROLL for (int i = 0; i < N; i++) {
    NUVEC_UNROLL for (int j = 0; j < N; j++)
      m[i][j] = i < n && j < n ? a[i * p.a[0] + j * p.a[1]] : float(i == j);
    m[i][N] = i < n ? b[i * p.b[0]] : 0.0f;
  }
  NUVEC_UNROLL for (int k = 0; k < N; k++) {
    NUVEC_UNROLL for (int i = k + 1; i < N; i++) {
      // The best pivot so far moves up. A NaN is taken, as in `eliminate`.
      const bool moves = fabs(m[i][k]) > fabs(m[k][k]) || m[i][k] != m[i][k];
      if (i >= n) continue;
      NUVEC_UNROLL for (int j = k; j <= N; j++) {
        const float kept = m[k][j];
        m[k][j] = moves ? m[i][j] : kept, m[i][j] = moves ? kept : m[i][j];
      }
    }
    NUVEC_UNROLL for (int i = k + 1; i < N; i++) {
      if (i >= n) continue;
      const float factor = m[i][k] / m[k][k];
      NUVEC_UNROLL for (int j = k + 1; j <= N; j++)
        m[i][j] = multiply_add(-factor, m[k][j], m[i][j]);
    }
  }
  NUVEC_UNROLL for (int k = N - 1; k >= 0; k--) {
    if (k >= n) continue;
    if (m[k][k] == 0.0f) report(status, p.cell);
    const float x = m[k][N] / m[k][k];
    out[(matrix * n + k) * p.sides + side] = x;
    NUVEC_UNROLL for (int i = 0; i < k; i++)
      m[i][N] = multiply_add(-m[i][k], x, m[i][N]);
  }
}
