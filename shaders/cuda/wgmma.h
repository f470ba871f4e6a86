// Hopper's wgmma: asynchronous matmuls by a warpgroup, which is four SIMD groups.
//
// A warpgroup's 64 rows of sums are four tiles as in `mma`. A matrix in threadgroup memory is
// cut into panels of 64 columns, aligned to 1,024 bytes, in which chunk c of row r lies at c ^ r
// % 8.

// What the threads have written becomes visible to wgmma, after the next barrier.
inline void publish_rows() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A warpgroup gives registers back, or waits for more. A kernel starts with an even share.
template <int kRegisters>
inline void keep_registers() {
  if (kRegisters < 128)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
  else
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A phase of a signal ends when it has been given `count` times. Phases alternate: 0, 1, 0, and so
// on, and at the start a phase 1 counts as ended.
typedef ulong Signal;
inline void open_signal(Signal* signal, uint count) {
  const uint address = uint(__cvta_generic_to_shared(signal));
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(count) : "memory");
}
inline void give_signal(Signal* signal) {
  const uint address = uint(__cvta_generic_to_shared(signal));
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
}
// Gives it when this thread's copies so far have ended.
inline void signal_copies(Signal* signal) {
  const uint address = uint(__cvta_generic_to_shared(signal));
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
}
inline void await_signal(Signal* signal, uint phase) {
  const uint address = uint(__cvta_generic_to_shared(signal));
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
      "@!ended bra again; }" ::"r"(address),
      "r"(phase)
      : "memory");
}

inline void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last kLeft commits.
template <int kLeft>
inline void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

// Keeps the compiler from moving any use of the sums across this point.
template <int kParts>
inline void settle(float (&sums)[kParts][4]) {
  NUVEC_UNROLL for (int i = 0; i < 4 * kParts; i++)
    asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// Of the matrix that lies `later` chunks after `first`, which is cheaper than a new address.
inline ulong described(const Bits128* first, uint panel_chunks, uint later = 0) {
  const uint start = uint(__cvta_generic_to_shared(first)) >> 4 & 0x3fff;
  return 1ul << 62 | 64ul << 32 | ((panel_chunks << 16 | start) + later);
}

#define NUVEC_SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define NUVEC_SUMS_16(i) \
  NUVEC_SUMS_4(i), NUVEC_SUMS_4(i + 1), NUVEC_SUMS_4(i + 2), NUVEC_SUMS_4(i + 3)
#define NUVEC_SUMS_FOR_16 NUVEC_SUMS_4(0), NUVEC_SUMS_4(1)
#define NUVEC_SUMS_FOR_32 NUVEC_SUMS_16(0)
#define NUVEC_SUMS_FOR_64 NUVEC_SUMS_16(0), NUVEC_SUMS_16(4)
#define NUVEC_SUMS_FOR_128 NUVEC_SUMS_FOR_64, NUVEC_SUMS_16(8), NUVEC_SUMS_16(12)
#define NUVEC_SUMS_FOR_256 \
  NUVEC_SUMS_FOR_128, NUVEC_SUMS_16(16), NUVEC_SUMS_16(20), NUVEC_SUMS_16(24), NUVEC_SUMS_16(28)
#define NUVEC_LIST_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NUVEC_LIST_32 NUVEC_LIST_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NUVEC_LIST_64 \
  NUVEC_LIST_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NUVEC_LIST_128                                                                         \
  NUVEC_LIST_64                                                                                \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
  ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NUVEC_LIST_256 \
  NUVEC_LIST_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
  ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99" \
  ", %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113" \
  ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define NUVEC_OPENING(name, n) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." name "." name " {" NUVEC_LIST_##n "}, "

// `wgmma_staged` takes 16 columns of 64 rows from `a` on, and of n rows from `b` on, and gives or
// adds their dot products. An operand that lies across is the transpose: 16 rows, whose panels lie
// that many chunks apart. `wgmma` has `a` in registers, and `b` across unless kDots. The last
// arguments of the macro name the operands that follow the sums.
#define NUVEC_WGMMA_SHAPE(T, name, n, first, second, third, fourth, fifth, sixth, seventh)       \
  template <bool kAdds, bool kLeftAcross = false, bool kRightAcross = false>                     \
  inline void wgmma_staged(T, float(&sums)[n / 8][4], const Bits128* a, const Bits128* b,        \
                           uint panel_chunks = 1) {                                              \
    asm volatile(NUVEC_OPENING(name, n) first ", " second ", " third ", 1, 1, " fourth           \
                                              ", " fifth ";"                                     \
                 : NUVEC_SUMS_FOR_##n                                                            \
                 : "l"(described(a, kLeftAcross ? panel_chunks : 1)),                            \
                   "l"(described(b, kRightAcross ? panel_chunks : 1)), "n"(int(kAdds)),          \
                   "n"(int(kLeftAcross)), "n"(int(kRightAcross)));                               \
  }                                                                                              \
  template <bool kAdds, bool kDots>                                                              \
  inline void wgmma(T, float(&sums)[n / 8][4], const uint(&a)[4], const Bits128* b,              \
                    uint panel_chunks, uint later = 0) {                                         \
    asm volatile(NUVEC_OPENING(name, n) "{" first ", " second ", " third ", " fourth "}, " fifth \
                                        ", " sixth ", 1, 1, " seventh ";"                        \
                 : NUVEC_SUMS_FOR_##n                                                            \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),                                   \
                   "l"(described(b, panel_chunks, later)), "n"(int(kAdds)), "n"(int(!kDots)));   \
  }
#define NUVEC_WGMMA_TYPE(T, name)                                                 \
  NUVEC_WGMMA_SHAPE(T, name, 16, "%8", "%9", "%10", "%11", "%12", "%13", "%14")   \
  NUVEC_WGMMA_SHAPE(T, name, 32, "%16", "%17", "%18", "%19", "%20", "%21", "%22") \
  NUVEC_WGMMA_SHAPE(T, name, 64, "%32", "%33", "%34", "%35", "%36", "%37", "%38") \
  NUVEC_WGMMA_SHAPE(T, name, 128, "%64", "%65", "%66", "%67", "%68", "%69", "%70") \
  NUVEC_WGMMA_SHAPE(T, name, 256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
NUVEC_WGMMA_TYPE(Float16, "f16")
NUVEC_WGMMA_TYPE(BFloat16, "bf16")
