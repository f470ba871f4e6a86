// The general GEMM: a threadgroup computes one block of one matrix of the batch.

template <typename S, bool kLeftTransposed, bool kRightTransposed, typename I>
inline void gemm(device const S* a, device const S* b, device const uint* chosen, device S* out,
                 constant GemmParams& p, threadgroup typename Value<S>::type* scratch,
                 Position at) {
  const uint across = uint(divide_up(p.n, long(kBlock))), down = uint(divide_up(p.m, long(kBlock)));
  const I column = I(at.group % across) * kBlock, row = I(at.group / across % down) * kBlock;
  const I batch = I(at.group / across / down), rows = I(p.m) - row, columns = I(p.n) - column;
  a += locate(p.a_batch, batch) + row * I(kLeftTransposed ? 1 : p.a_step);
  b += locate(p.b_batch, p.chooses ? I(chosen[batch]) : batch) +
       column * I(kRightTransposed ? p.b_step : 1);
  const Window<S, I> left = {a, I(p.a_step), rows, I(p.k)},
                     right = {b, I(p.b_step), I(p.k), columns};
  write_block(block_gemm<kLeftTransposed, kRightTransposed>(left, right, scratch, at), scratch,
              out + (batch * I(p.m) + row) * I(p.n) + column, I(p.n), rows, columns, at);
}
