// The dense GEMM.

struct TiledGemmParams {
  BlockingParams blocking;
  GemmParams gemm;
};

// `table` is that of the schedule, or else has the choices of `b`.
template <typename Tile, bool kLeftTransposed, bool kRightTransposed, bool kAligned, typename T,
          typename Out>
inline void gemm(device const T* a, device const T* b, device const uint* table,
                 device const long* listed, Out out,
                 constant TiledGemmParams& params, threadgroup Bits128* scratch, Position at) {
  constant GemmParams& p = params.gemm;
  // Without a table, the addresses are found while the kernel before is still running.
  if (p.chooses) await_predecessor(at.beside);
  const Block<Tile> block(params.blocking, table, at);
  if (block.rows <= 0) return;
  const bool chooses = p.chooses && params.blocking.schedule == kByMatrices;
  b += locate(p.b_batch, chooses ? long(table[block.batch]) : block.batch);
  Loader<Tile, DenseSource<T, !kLeftTransposed>, Panel<Tile, Tile::kRows, !kLeftTransposed>,
         kAligned>
      left(left_part<!kLeftTransposed>(a, p.a_step, p.a_batch, listed, block, params.blocking),
           at.member);
  Loader<Tile, DenseSource<T, kRightTransposed>, Panel<Tile, Tile::kColumns, kRightTransposed>,
         kAligned>
      right(dense_part<kRightTransposed>(b, p.b_step, block.column, block.columns, block),
            at.member);
  if (!p.chooses) await_predecessor(at.beside);
  multiply_block(block, left, right, listed, out, params.blocking, scratch,
                 at);
}
