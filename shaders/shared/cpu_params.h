// The parameter blocks that only the CPU's kernels take.

// The parameters are followed by the text that opens an error message, and by the file's path.
struct ReadParams {
  long descriptor, position, bytes;
  long modified, changed, size, links, mode, owner, group;  // when it was opened; times in ns
};

// The interpreter's code follows. The last `results` bindings are the outputs. For rows, each has
// `across` values side by side, with a register in `sources` for each.
struct CpuReduceParams {
  long outer, length, inner, piece, results, across, sources[16];
};

// Then come the steps: each a `BlockStepParams`, a `BlockUseParams` per buffer, and its parameters.
struct BlocksParams {
  long blocks, steps, scratch;  // `scratch` is the bytes that one block's steps keep among them
};
struct BlockStepParams {
  long run, buffers, bytes;
};
struct BlockUseParams {
  long binding, offset, stride;  // in bytes, from one block to the next. Binding -1 is the scratch.
};

// A `Blas` follows, with the routine in the place of its GEMM. An argument is a value, or where
// `buffers` has its bit a binding, which moves by some bytes from matrix to matrix and piece to
// piece. The last piece has `shortfall` less in the argument `cut`.
struct LapackParams {
  long batch, pieces, cut, shortfall, own_threads, buffers;
  long values[11], by_matrix[11], by_piece[11];
};

// The interpreter's code follows, which leaves the updates in the register `source`.
struct CpuScatterParams {
  IndexParams index;
  long source;
};

// Each of `batch` has `m` rows of `k` items of that many bytes. `gemv` and `gemm` are kernels.
struct GroupedParams {
  long batch, m, n, k, item, step, matrices, few_rows, gemv, gemm;
  Walk offsets;
};
struct SegmentedParams {
  long segments, item, gemm;
};

// A task takes `width` channels of a `tile` of the output.
struct CpuDepthwiseParams {
  Im2colParams patch;
  long width, tile[3], tasks, grain;
};

// What a matmul adds: where each row of the whole result finds its own, which has one value for
// each column, or one for all.
struct AddendParams {
  Walk rows;
  long has_columns;
};

// Each of `groups` has that many `outputs`. For their gradient the rows are summed a `piece` at a
// time. Weights are row-major, or else have their outputs side by side, at `depth` of each tap and
// channel. A `Blas` follows.
struct CpuConvolutionParams {
  Im2colParams patch;
  long groups, outputs, piece, row_major;
  Walk depth;
};
