// Takes the place of `shaders/cuda/clusters.h`. A cluster's threadgroups run one after another
// here, so each leaves a copy of its memory, and the last does the work of all.

inline Bits128 left_behind[8][4096];
inline uint arrivals;

IN_REGISTERS void leave_chunk(uint rank, int place, Bits128 chunk) {
  for (int i = 0; i < 4; i++) left_behind[rank][place].at[i] = chunk.at[i];
}
IN_REGISTERS uint left_word(uint rank, int place, int i) { return left_behind[rank][place].at[i]; }
IN_REGISTERS uint arrive(uint count) { return arrivals += count; }

template <int kSize, typename Work>
inline void share_in_cluster(const Bits128* scratch, int chunks, Position at, Work work) {
  if (runner::groups() % kSize) runner::fail("a grid is not made of whole clusters");
  barrier();
  for (int i = at.member; i < chunks; i += runner::members())
    leave_chunk(at.group % kSize, i, read(scratch + i));
  // Counting in 840ths suits every size up to 8.
  if (at.member == 0) arrive(840 / kSize);
  barrier();
  for (int own = 0; own < kSize && arrive(0) % 840 == 0; own++) {
    work(own, [&](int rank, int place) {
      if (rank >= kSize || place >= chunks) runner::fail("a kernel read outside its cluster");
      Bits128 got;
      for (int i = 0; i < 4; i++) got.at[i] = left_word(rank, place, i);
      return got;
    });
  }
}
