// Hopper's clusters: kSize neighbouring threadgroups that run at once, and share their memory.

// Once all have filled the first `chunks` of `scratch`, each calls `work` with its rank, and with a
// function that gives a chunk of any rank's. A cluster of one needs no Hopper.
template <int kSize, typename Work>
inline void share_in_cluster(const Bits128* scratch, int chunks, Position at, Work work) {
  if constexpr (kSize == 1) {
    barrier();
    work(0, [&](int, int place) { return read(scratch + place); });
  } else {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    work(at.group % kSize, [&](int rank, int place) {
      Bits128 got;
      asm volatile(
          "{ .reg .b32 far; mapa.shared::cluster.u32 far, %4, %5;"
          "ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [far]; }"
          : "=r"(got.at[0]), "=r"(got.at[1]), "=r"(got.at[2]), "=r"(got.at[3])
          : "r"(uint(__cvta_generic_to_shared(scratch + place))), "r"(rank)
          : "memory");
      return got;
    });
    // A threadgroup's memory ends with it.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
}
