// The parameter blocks that only the CPU's kernels take.

// The parameters are followed by the text that opens an error message, and by the file's path.
struct ReadParams {
  long descriptor, position, bytes;
  long modified, changed, size, links, mode, owner, group;  // when it was opened; times in ns
};

// The interpreter's code follows. The last binding is the output.
struct CpuReduceParams {
  long outer, length, inner, piece, source;
};
