// Large GEMMs through BLAS, whose tiles our pool shares out.
#pragma once
#include "few_rows.h"

namespace nuvec {

// Follows a kernel's other parameters. The last two are null for a BLAS whose threads cannot be
// set.
struct Blas {
  void (*gemm)(const char*, const char*, const int*, const int*, const int*, const void*,
               const void*, const int*, const void*, const int*, const void*, void*, const int*);
  int (*get_threads)();
  void (*set_threads)(int);
};

struct OneThread {
  const Blas& blas;
  int usual = blas.set_threads ? blas.get_threads() : 1;
  explicit OneThread(const Blas& given) : blas(given) {
    if (usual > 1) blas.set_threads(1);
  }
  ~OneThread() {
    if (usual > 1) blas.set_threads(usual);
  }
};

template <typename T>
struct Matrix {
  const T* first;
  long step;  // between rows or, when transposed, between columns
  bool transposed;

  Matrix from(long row, long column) const {
    return {first + (transposed ? column * step + row : row * step + column), step, transposed};
  }
};

// BLAS is column-major, so it is asked for the transposed GEMM.
template <typename T>
void call_gemm(const Blas& blas, int m, int n, int k, Matrix<T> a, Matrix<T> b, T* out,
               int out_step, bool add) {
  const T one = T(1.0f), keep = T(add ? 1.0f : 0.0f);
  const int a_step = a.step, b_step = b.step;
  blas.gemm(b.transposed ? "T" : "N", a.transposed ? "T" : "N", &n, &m, &k, &one, b.first, &b_step,
            a.first, &a_step, &keep, out, &out_step);
}

constexpr long kPanel = 512;  // the side of the blocks in which operands become floats

// The first [rows, columns] of a matrix as floats, in the same order.
template <typename T>
Matrix<float> widen_panel(float* panel, Matrix<T> x, long rows, long columns) {
  if (x.transposed) std::swap(rows, columns);
  for (long i = 0; i < rows; i++)
    convert_floats(panel + i * columns, x.first + i * x.step, columns);
  return {panel, columns, x.transposed};
}

// Up to this many rows, BLAS would spend as long on arranging the other matrix as on the GEMM.
constexpr long kSomeRows = 64;

// Where `b` is transposed so are the sums, which keeps the rows of `b` as they lie in memory.
template <typename T, typename Right>
void multiply_some_rows(long m, long n, long k, Matrix<T> a, bool transposed, Right right, T* out,
                        long out_step) {
  const long height = divide_up(m, kLanes) * kLanes, stripe = transposed ? 8 : 128;
  float* sums = work_space<float>(height * (n + 2 * kPanel) + stripe * kPanel);
  float *left = sums + height * n, *columns_first = left + height * kPanel,
        *panel = columns_first + height * kPanel;
  std::fill_n(sums, height * n, 0.0f);
  for (long done = 0; done < k; done += kPanel) {
    const long depth = std::min(kPanel, k - done);
    widen_panel(left, a.from(0, done), m, depth);
    for (long i = 0; i < height && transposed; i++) {
      for (long j = 0; j < depth; j++)
        columns_first[j * height + i] = i < m ? left[i * depth + j] : 0.0f;
    }
    for (long column = 0; column < n; column += stripe) {
      const long columns = std::min(stripe, n - column);
      right(panel, done, depth, column, columns);
      if (transposed) {
        add_rows(sums + column * height, height, panel, depth, columns, columns_first, height,
                 height, depth);
      } else {
        add_rows(sums + column, n, left, depth, m, panel, columns, columns, depth);
      }
    }
  }
  for (long i = 0; i < m; i++) {
    for (long j = 0; j < n && transposed; j++) panel[j] = sums[j * height + i];
    convert_floats(out + i * out_step, transposed ? panel : sums + i * n, n);
  }
}

// out[m, n] = a[m, k] @ b[k, n], with n up to kPanel. `right(panel, row, rows, column, columns)`
// writes that part of b as floats, in the order that it has.
template <typename T, typename Right>
void multiply_panels(const Blas& blas, long m, long n, long k, Matrix<T> a, bool transposed,
                     Right right, T* out, long out_step) {
  if (m <= kSomeRows && !a.transposed)
    return multiply_some_rows(m, n, k, a, transposed, right, out, out_step);
  float* sums = work_space<float>(m * n + (m + n) * kPanel);
  float *left = sums + m * n, *panel = left + m * kPanel;
  for (long done = 0; done < k; done += kPanel) {
    const long depth = std::min(kPanel, k - done);
    right(panel, done, depth, 0, n);
    call_gemm(blas, m, n, depth, widen_panel(left, a.from(0, done), m, depth),
              Matrix<float>{panel, transposed ? depth : n, transposed}, sums, n, done > 0);
  }
  for (long i = 0; i < m; i++) convert_floats(out + i * out_step, sums + i * n, n);
}

struct Tile {
  long batch, row, column, rows, columns;
};

// Calls `multiply(Tile)` over the GEMMs. No side exceeds `limit`, and columns start at multiples
// of `unit`. BLAS runs on one thread meanwhile: its own threads would keep spinning after the call,
// on the cores that the next kernel needs. One whose threads cannot be set gets whole GEMMs,
// unless the kernel `converts` panels for it, which is work for our pool.
template <typename Multiply>
void for_tiles(const Blas& blas, long batch, long m, long n, long k, long limit, long unit,
               bool converts, Multiply multiply) {
  const long threads = blas.set_threads || converts ? thread_count() : 1;
  long down = divide_up(m, limit), across = divide_up(n, limit);
  while (batch * down * across % threads && batch * down * across < 4 * threads &&
         double(m) * n * k > 5e5 * down * across) {
    (m / down >= n / across ? down : across)++;
  }
  const long height = divide_up(m, 16 * down) * 16, width = divide_up(n, unit * across) * unit;
  down = divide_up(m, height);
  across = divide_up(n, width);
  const long tiles = batch * down * across;

  OneThread one_thread(blas);
  const long grain = threads > 1 ? long(2e5 / height / width / k) : tiles;
  parallel_for(tiles, grain, [&](long first, long last) {
    for (long tile = first; tile < last; tile++) {
      const long row = tile / across % down * height, column = tile % across * width;
      multiply(Tile{tile / (down * across), row, column, std::min(height, m - row),
                    std::min(width, n - column)});
    }
  });
}

}  // namespace nuvec
