// Takes the place of `shaders/cuda/wgmma.h`, with the layouts that NVIDIA's PTX manual gives.

inline void publish_rows() {}
template <int kRegisters>
inline void keep_registers() {}

struct Signal {
  ushort count, given;
  uint phase;
};
inline void open_signal(Signal* signal, uint count) { *signal = {ushort(count), 0, 0}; }
inline void give_signal(Signal* signal) {
  if (++signal->given == signal->count) signal->given = 0, signal->phase ^= 1;
}
inline void await_signal(Signal* signal, uint phase) {
  for (int tries = 0; runner::ballot(signal->phase == phase); tries++) {
    if (tries == 1000) runner::fail("a SIMD group waits for a signal that never comes");
    runner::step_aside();
  }
}

inline void begin_wgmma() {}
inline void commit_wgmma() {}
template <int kLeft>
inline void await_wgmma() {}
template <int kParts>
inline void settle(float (&)[kParts][4]) {}

// The hardware exchanges chunks by the bits of their address.
inline Bits128 swizzled(const Bits128* plain) {
  const ulong address = reinterpret_cast<ulong>(plain);
  return read(reinterpret_cast<const Bits128*>(address ^ (address >> 7 & 7) << 4));
}

template <typename T>
inline float element(T, const uint* words, uint i) {
  return widen(T{ushort(words[i / 2] >> i % 2 * 16)});
}

template <bool kAdds, typename T, int kParts>
inline void wgmma_dots(T, float (&sums)[kParts][4], const Bits128* a, const Bits128* b) {
  const uint lane = runner::member() % 32, row = runner::member() % 128 / 32 * 16 + lane / 4;
  for (uint n = 0; n < 4 * kParts; n++) {
    float& sum = sums[n / 4][n % 4];
    if (!kAdds) sum = 0.0f;
    for (uint chunk = 0; chunk < 2; chunk++) {
      const Bits128 x = swizzled(a + (row + n % 4 / 2 * 8) * 8 + chunk),
                    y = swizzled(b + (n / 4 * 8 + lane % 4 * 2 + n % 2) * 8 + chunk);
      for (uint k = 0; k < 8; k++) sum += element(T(), x.at, k) * element(T(), y.at, k);
    }
  }
}

template <bool kAdds, bool kDots, typename T, int kParts>
inline void wgmma(T, float (&sums)[kParts][4], const uint (&a)[4], const Bits128* b,
                         uint panel_chunks) {
  Bits128 left[32];
  from_lanes(left, Bits128{{a[0], a[1], a[2], a[3]}});
  const uint lane = runner::member() % 32;
  for (uint part = 0; part < kParts; part++) {
    for (uint k = 0; k < 16; k++) {
      for (uint n = 0; n < 4; n++) {
        const uint column = lane % 4 * 2 + n % 2;
        const Bits128 y = swizzled(kDots ? b + (part * 8 + column) * 8 + k / 8
                                         : b + part / 8 * panel_chunks + k * 8 + part % 8);
        if (!kAdds && !k) sums[part][n] = 0.0f;
        const uint* x = left[lane / 4 * 4 + k % 8 / 2].at + k / 8 * 2 + n / 2;
        sums[part][n] += element(T(), x, k % 2) * element(T(), y.at, kDots ? k % 8 : column);
      }
    }
  }
}
