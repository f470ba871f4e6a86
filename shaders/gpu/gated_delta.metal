// The gated delta rule. The rows of a state do not depend on each other, so kDeltaTeam threads keep
// one in their registers for the whole sequence, each in kChunks chunks.

enum { kDeltaTeam = 16, kDeltaChunk = 4 };

template <typename T, int kChunks>
struct DeltaStep {
  Chunk<T, kDeltaChunk> q[kChunks], k[kChunks];
  Chunk<float, kDeltaChunk> gates[kChunks];
  float gate, share;
  T v;
};

// Beyond the row's end it is zeros.
template <typename T>
inline Chunk<T, kDeltaChunk> delta_chunk(device const T* row, int column, int width) {
  return load<kDeltaChunk, true>(row + column, 1, column < width ? int(kDeltaChunk) : 0);
}

// `head` and `key_head` count through the batch and the positions too.
template <typename T, int kChunks, bool kPerColumn>
inline DeltaStep<T, kChunks> delta_step(device const T* q, device const T* k, device const T* v,
                                        device const float* gates, device const float* shares,
                                        long head, long key_head, int width, int first) {
  DeltaStep<T, kChunks> step;
  NUVEC_UNROLL for (int j = 0; j < kChunks; j++) {
    const int column = first + j * kDeltaTeam * kDeltaChunk;
    step.q[j] = delta_chunk(q + key_head * width, column, width);
    step.k[j] = delta_chunk(k + key_head * width, column, width);
    if (kPerColumn) step.gates[j] = delta_chunk(gates + head * width, column, width);
  }
  step.gate = kPerColumn ? 1.0f : gates[head];
  step.share = shares[head];
  step.v = read(v);
  return step;
}

inline float across_delta_team(float x, Position at) {
  NUVEC_UNROLL for (uint gap = kDeltaTeam / 2; gap; gap /= 2)
    x += shuffle(x, at.member % kSimd ^ gap);
  return x;
}

template <typename T, int kChunks, bool kPerColumn, int kMembers>
inline void gated_delta(device const T* q, device const T* k, device const T* v,
                        device const float* gates, device const float* shares,
                        device const float* initial, device T* out, device float* last,
                        constant DeltaParams& p, Position at) {
  const long rows = p.batch * p.heads * p.width;
  const long team = long(at.group) * (kMembers / kDeltaTeam) + at.member / kDeltaTeam;
  // A team beyond the rows still takes part in the shuffles.
  const long row = lesser(team, rows - 1), sequence = row / p.width / p.heads,
             h = row / p.width % p.heads;
  const int width = int(p.key_width), first = int(at.member % kDeltaTeam) * kDeltaChunk;
  long head = sequence * p.length * p.heads + h, place = head * p.width + row % p.width;
  long key_head = sequence * p.length * p.key_heads + h / (p.heads / p.key_heads);
  Chunk<float, kDeltaChunk> state[kChunks];
  NUVEC_UNROLL for (int j = 0; j < kChunks; j++)
    state[j] = delta_chunk(initial + row * width, first + j * kDeltaTeam * kDeltaChunk, width);
  DeltaStep<T, kChunks> next = delta_step<T, kChunks, kPerColumn>(q, k, v + place, gates, shares,
                                                                  head, key_head, width, first);
  for (long left = p.length; left > 0; left--) {
    const DeltaStep<T, kChunks> step = next;
    device T* result = out + place;
    // The next step's inputs are on their way during this one.
    if (left > 1) head += p.heads, key_head += p.key_heads, place += p.heads * p.width;
    next = delta_step<T, kChunks, kPerColumn>(q, k, v + place, gates, shares, head, key_head, width,
                                              first);
    float recalled = 0.0f, answer = 0.0f;
    NUVEC_UNROLL for (int j = 0; j < kChunks; j++) {
      NUVEC_UNROLL for (int i = 0; i < kDeltaChunk; i++) {
        state[j].at[i] *= kPerColumn ? step.gates[j].at[i] : step.gate;
        recalled = multiply_add(state[j].at[i], widen(step.k[j].at[i]), recalled);
      }
    }
    const float change = (widen(step.v) - across_delta_team(recalled, at)) * step.share;
    NUVEC_UNROLL for (int j = 0; j < kChunks; j++) {
      NUVEC_UNROLL for (int i = 0; i < kDeltaChunk; i++) {
        state[j].at[i] = multiply_add(change, widen(step.k[j].at[i]), state[j].at[i]);
        answer = multiply_add(state[j].at[i], widen(step.q[j].at[i]), answer);
      }
    }
    answer = across_delta_team(answer, at);
    if (!first && team < rows) put(result, answer);
  }
  NUVEC_UNROLL for (int j = 0; j < kChunks; j++) {
    const int column = first + j * kDeltaTeam * kDeltaChunk;
    if (column < width && team < rows)
      store<true>(last + row * width + column, 1, int(kDeltaChunk), state[j]);
  }
}
