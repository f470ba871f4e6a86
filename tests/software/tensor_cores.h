// Takes the place of CUDA's `tensor_cores.h`, with the layouts that NVIDIA's PTX manual gives.

inline void copy_later(void* target, const void* source, bool valid) {
  write(static_cast<Bits128*>(target),
        valid ? read(static_cast<const Bits128*>(source)) : Bits128());
}

inline void await_copies() {}
inline void commit_copies() {}
template <int kLeft>
inline void await_commits() {}

// For what touches only a thread's own variables, which need no checks.
#define IN_REGISTERS __attribute__((noinline, no_sanitize("thread", "alignment"))) inline

// Every lane's 16 bytes.
IN_REGISTERS void from_lanes(Bits128 (&all)[32], Bits128 mine) {
  const Bits128* offered = static_cast<const Bits128*>(runner::exchange(&mine, 16));
  for (int i = 0; i < 32; i++) all[i] = offered[i];
}

template <bool kTransposed>
inline void load_matrices(uint (&words)[4], const void* row) {
  Bits128 rows[32];
  from_lanes(rows, read(static_cast<const Bits128*>(row)));
  const uint lane = runner::member() % 32;
  for (uint m = 0; m < 4; m++) {
    words[m] = 0;
    for (uint h = 0; h < 2; h++) {
      const uint across = lane % 4 * 2 + h, i = kTransposed ? across : lane / 4,
                 j = kTransposed ? lane / 4 : across;
      words[m] |= (rows[8 * m + i].at[j / 2] >> j % 2 * 16 & 0xffff) << 16 * h;
    }
  }
}

template <typename T>
IN_REGISTERS void mma(T, float (&sums)[4], const uint (&a)[4], uint b0, uint b1) {
  Bits128 left[32], right[32];
  from_lanes(left, Bits128{{a[0], a[1], a[2], a[3]}});
  from_lanes(right, Bits128{{b0, b1}});
  const uint lane = runner::member() % 32;
  for (uint n = 0; n < 4; n++) {
    for (uint k = 0; k < 16; k++) {
      const uint x = left[lane / 4 * 4 + k % 8 / 2].at[k / 8 * 2 + n / 2],
                 y = right[(lane % 4 * 2 + n % 2) * 4 + k % 8 / 2].at[k / 8];
      sums[n] += widen(T{ushort(x >> k % 2 * 16)}) * widen(T{ushort(y >> k % 2 * 16)});
    }
  }
}

template <typename T>
inline uint paired(T, float first, float second) {
  return narrow<T>(first).bits | uint(narrow<T>(second).bits) << 16;
}

IN_REGISTERS void mma_tf32(float (&sums)[4], const uint (&a)[4], uint b0, uint b1) {
  Bits128 left[32], right[32];
  from_lanes(left, Bits128{{a[0], a[1], a[2], a[3]}});
  from_lanes(right, Bits128{{b0, b1}});
  const uint lane = runner::member() % 32;
  for (uint n = 0; n < 4; n++) {
    for (uint k = 0; k < 8; k++) {
      const uint x = left[lane / 4 * 4 + k % 4].at[k / 4 * 2 + n / 2],
                 y = right[(lane % 4 * 2 + n % 2) * 4 + k % 4].at[k / 4];
      sums[n] += as_type<float>(x & ~0x1fffu) * as_type<float>(y & ~0x1fffu);
    }
  }
}

inline uint masked_or(uint word, uint mask, uint rest) { return (word & mask) | rest; }

template <typename T>
inline uint pair_fma(T, uint a, uint b, uint c) {
  auto half = [&](int shift) {
    auto of = [&](uint word) { return widen(T{ushort(word >> shift)}); };
    return multiply_add(of(a), of(b), of(c));
  };
  return paired(T(), half(0), half(16));
}

inline uint pick_bytes(uint low, uint high, uint picks) {
  uint word = 0;
  for (int i = 0; i < 4; i++)
    word |= uint((ulong(high) << 32 | low) >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}
