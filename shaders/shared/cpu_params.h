// The parameter blocks that only the CPU's kernels take.

// The parameters are followed by the text that opens an error message, and by the file's path.
struct ReadParams {
  long descriptor, position, bytes;
  long modified, changed, size, links, mode, owner, group;  // when it was opened; times in ns
};

// The interpreter's code follows. The last `results` bindings are the outputs. Only columns have
// several.
struct CpuReduceParams {
  long outer, length, inner, piece, results, sources[4];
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
