// The choice of a GEMM's kernel: BLAS if one is given, and otherwise ours for this processor.
#include "amx.h"
#include "blocked.h"

namespace nuvec {
namespace {

template <typename C>
void by_panels(const Blas& blas, Tile t, long k, const Source<C>& a, const Source<C>& b,
               const Target<C>& out) {
  constexpr long kStep = kPanel + kLanes;
  C* const sums = work_space<C>(kPanel * (kPanel + 2 * kStep));
  C *const left = sums + kPanel * kPanel, *const right = left + kPanel * kStep;
  for (long done = 0; done < k; done += kPanel) {
    const long depth = std::min(kPanel, k - done);
    const Lines<C> x = a.read(a.part(t.row, t.rows, done, depth), left, kStep),
                   y = b.read(b.part(t.column, t.columns, done, depth), right, kStep);
    call_gemm<C>(blas, t.rows, t.columns, depth, {x.first, x.step, !a.along_depth},
                 {y.first, y.step, b.along_depth}, sums, t.columns, done > 0);
  }
  out.write({t.row, t.rows, t.column, t.columns}, sums, t.columns);
}

}  // namespace

namespace gemm_kernels {
bool has_amx() {
#ifdef __AVX512F__
  return amx::is_usable();
#else
  return false;
#endif
}
NUVEC_ON_LOAD() { publish("has_amx", has_amx); }
}  // namespace gemm_kernels

#ifdef __AVX512F__
// Intel's processors have AMD's instruction too, but are faster with floats.
bool multiplies_bfloat() {
  return amx::is_usable() || (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"));
}
#endif

template <typename C>
void TileGemm<C>::operator()(const Source<C>& a, const Source<C>& b,
                             const Target<SumOf<C>>& out) const {
  if constexpr (sizeof(C) > 2) {
    if (blas.gemm) return by_panels(blas, tile, k, a, b, out);
  }
#ifdef __AVX512F__
  if constexpr (sizeof(C) == 2) {
    if (amx::is_usable()) return blocked::multiply<amx::Tiles>(tile, k, a, b, out);
  }
#endif
  if constexpr (sizeof(C) <= 4) blocked::multiply<blocked::Vectors<C>>(tile, k, a, b, out);
}

template struct TileGemm<float>;
template struct TileGemm<double>;
template struct TileGemm<Complex>;
template struct TileGemm<WideComplex>;
#ifdef __AVX512F__
template struct TileGemm<BFloat16>;
#endif

}  // namespace nuvec
