// What the GEMMs share whose operands pass through threadgroup memory in stages, and whose SIMD
// groups share out the depth.

// Padding puts the same chunk of neighbouring rows into different banks.
template <int kRowChunks, bool kPadded>
struct StageRows {
  enum { kThreads = nuvec::kThreads, kChunks = kRowChunks, kStep = kChunks + kPadded };
  static int place(int rows, int row, int chunk) { return row * kStep + chunk; }
};

// `stage` starts the copies from a depth on, and `use` gets them. A stage has `size` chunks.
template <int kStages, int kDepth, typename Stage, typename Use>
inline void in_stages(Bits128* scratch, int size, int depth, Stage stage, Use use) {
  auto start = [&](uint trip) {
    if (int(trip) * kDepth < depth) stage(scratch + trip % kStages * size, trip * kDepth);
    commit_copies();
  };
  NUVEC_UNROLL for (int trip = 0; trip < kStages - 1; trip++)
    start(trip);
  NUVEC_ROLLED for (uint trip = 0; int(trip) * kDepth < depth; trip++) {
    await_commits<kStages - 2>();
    barrier();
    start(trip + kStages - 1);
    use(scratch + trip % kStages * size);
  }
  barrier();
}

// Stores the sum of kParts blocks, whose rows lie kWide apart, where `rows` and `columns` are left.
template <int kParts, int kRows, int kColumns, int kWide, typename Out>
inline void join_parts(const float* parts, Out out, long step, int rows, int columns, Position at) {
  barrier();
  NUVEC_UNROLL for (int n = 0; n < kRows * kColumns; n += kThreads) {
    const int row = (n + at.member) / kColumns, column = at.member % kColumns;
    float sum = 0.0f;
    NUVEC_UNROLL for (int i = 0; i < kParts; i++)
      sum += parts[(i * kRows + row) * kWide + column];
    if (row < rows && column < columns) put(out + row * step + column, sum);
  }
}
