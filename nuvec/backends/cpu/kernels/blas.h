// Calls of BLAS, and the tiles of a GEMM, which our pool shares out.
#pragma once
#include "common.h"

namespace nuvec {

// Follows a kernel's other parameters. All are null where our own GEMM is to run, and the last two
// for a BLAS whose threads cannot be set.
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
