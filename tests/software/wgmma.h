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
inline void signal_copies(Signal* signal) { give_signal(signal); }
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
__attribute__((noinline)) inline Bits128 swizzled(const Bits128* plain) {
  const ulong address = reinterpret_cast<ulong>(plain);
  return read(reinterpret_cast<const Bits128*>(address ^ (address >> 7 & 7) << 4));
}

template <typename T>
__attribute__((always_inline)) inline float element(T, const uint* words, uint i) {
  return widen(T{ushort(words[i / 2] >> i % 2 * 16)});
}

// The 16 depths of one position on an operand's side.
template <bool kAcross, typename T>
IN_REGISTERS void depths_of(float (&values)[16], const Bits128* x, uint side, uint panel_chunks) {
  Bits128 chunk;
  for (uint k = 0; k < 16; k++) {
    if (kAcross) chunk = swizzled(x + side / 64 * panel_chunks + k * 8 + side % 64 / 8);
    if (!kAcross && k % 8 == 0) chunk = swizzled(x + side * 8 + k / 8);
    values[k] = element(T(), chunk.at, (kAcross ? side : k) % 8);
  }
}

template <bool kAdds, bool kLeftAcross = false, bool kRightAcross = false, typename T, int kParts>
IN_REGISTERS void wgmma_staged(T, float (&sums)[kParts][4], const Bits128* a, const Bits128* b,
                         uint panel_chunks = 1) {
  const uint lane = runner::member() % 32, row = runner::member() % 128 / 32 * 16 + lane / 4;
  float left[2][16], right[16];
  for (uint i = 0; i < 2; i++) depths_of<kLeftAcross, T>(left[i], a, row + 8 * i, panel_chunks);
  for (uint n = 0; n < 2 * kParts; n++) {
    depths_of<kRightAcross, T>(right, b, n / 2 * 8 + lane % 4 * 2 + n % 2, panel_chunks);
    for (uint i = 0; i < 2; i++) {
      float sum = kAdds ? sums[n / 2][2 * i + n % 2] : 0.0f;
      for (uint k = 0; k < 16; k++) sum += left[i][k] * right[k];
      sums[n / 2][2 * i + n % 2] = sum;
    }
  }
}

template <bool kAdds, bool kDots, typename T, int kParts>
IN_REGISTERS void wgmma(T, float (&sums)[kParts][4], const uint (&a)[4], const Bits128* b,
                         uint panel_chunks, uint later = 0) {
  b += later;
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
