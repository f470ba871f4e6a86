// The instructions that feed and use NVIDIA's tensor cores, from sm_80 on. A word holds two 16-bit
// numbers, the first in its low half.

// Starts a copy of 16 bytes to threadgroup memory. Unless `valid`, it writes zeros and reads
// nothing.
inline void copy_later(void* target, const void* source, bool valid) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(uint(__cvta_generic_to_shared(target))),
      "l"(source), "r"(valid ? 16 : 0)
      : "memory");
}

inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for the copies of all but the last kLeft commits.
template <int kLeft>
inline void await_commits() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
}

// Four 8 × 8 matrices, whose rows the 32 lanes point to. Of each, a lane gets row lane / 4 and the
// two columns from 2 * (lane % 4) on; or those of the transpose.
template <bool kTransposed>
inline void load_matrices(uint (&words)[4], const void* row) {
  const uint address = uint(__cvta_generic_to_shared(row));
  if (kTransposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

// `mma` adds a 16 × 16 matrix times a 16 × 8 one to `sums`, all in 8 × 8 parts as above.
// Those of `a` go down first, and those of `b` are transposed. `paired` rounds into a word, and
// `pair_fma` multiplies and adds both halves of words with one rounding.
#define NUVEC_TENSOR_TYPE(T, name)                                                   \
  inline void mma(T, float(&sums)[4], const uint(&a)[4], uint b0, uint b1) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." name "." name                       \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));             \
  }                                                                                  \
  inline uint paired(T, float first, float second) {                                 \
    uint word;                                                                       \
    asm("cvt.rn." name "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first)); \
    return word;                                                                     \
  }                                                                                  \
  inline uint pair_fma(T, uint a, uint b, uint c) {                                  \
    asm("fma.rn." name "x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));             \
    return c;                                                                        \
  }
NUVEC_TENSOR_TYPE(Float16, "f16")
NUVEC_TENSOR_TYPE(BFloat16, "bf16")

// The same for TF32, of which a word holds one: the matrices have a depth of 8.
inline void mma_tf32(float (&sums)[4], const uint (&a)[4], uint b0, uint b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// word & mask | rest, as one instruction.
inline uint masked_or(uint word, uint mask, uint rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(rest));
  return word;
}

// Each of the four low nibbles of `picks` names one of the eight bytes of `low` and `high`.
inline uint pick_bytes(uint low, uint high, uint picks) { return __byte_perm(low, high, picks); }
