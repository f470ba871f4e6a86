// Attention for many queries in 16-bit floats, on NVIDIA's tensor cores. Scores stay in registers.
//
// A threadgroup is four SIMD groups, each with kTiles tiles of 16 queries, and takes 64 keys at a
// time. Four neighbouring lanes share two queries of a tile. Exponents are to base 2.

enum { kTensorThreads = 128, kTensorKeys = 64 };

// Starts to copy kRows rows, with zeros beyond `rows` and `width`. A row has a chunk of padding, so
// that the rows of a matrix lie in different banks.
template <int kRows, int kChunks, typename T>
inline void stage_rows(Bits128* target, const T* source, int step, int rows, int width,
                       Position at) {
  constexpr int kAtOnce = kTensorThreads / kChunks;
  const int row = at.member / kChunks, chunk = at.member % kChunks;
  source += row * step + 8 * chunk;
  target += row * (kChunks + 1) + chunk;
  rows = 8 * chunk < width ? rows - row : 0;
  NUVEC_UNROLL for (int i = 0; i < kRows; i += kAtOnce)
    copy_later(target + i * (kChunks + 1), source + i * step, i < rows);
}

template <typename T, int kWidth, int kTiles, bool kMasked>
inline void tensor_attention(const T* q, const T* k, const T* v, const uchar* mask,
                             const float* sinks, T* out, const AttentionParams& p, Bits128* scratch,
                             Position at) {
  constexpr int kChunks = kWidth / 8, kStep = kChunks + 1, kQueries = 64 * kTiles;
  constexpr float kLog2e = 1.44269504f;
  Bits128 *const held_q = scratch, *const held_k = held_q + kQueries * kStep,
                 *const held_v = held_k + kTensorKeys * kStep;
  const int queries = int(p.queries), keys = int(p.keys), blocks = divide_up(queries, kQueries);
  // Under a causal mask the last queries have the most to do, so they start first.
  const int first = (blocks - 1 - int(at.group % blocks)) * kQueries;
  const uint head = at.group / blocks % uint(p.heads), batch = at.group / blocks / uint(p.heads);
  const int lane = at.member % kSimd, tile = at.member / kSimd * kTiles;
  const int query = first + 16 * tile + lane / 4, column = lane % 4 * 2;
  // Query i sees the keys up to i + shift.
  const int shift = p.causal ? keys - queries : keys;
  const int end = first + shift >= 0 ? lesser(keys, first + kQueries + shift) : keys;
  const float scale = p.scale.value * kLog2e;
  k += batch * p.k[0] + head / uint(p.group) * p.k[1];
  v += batch * p.v[0] + head / uint(p.group) * p.v[1];
  stage_rows<kQueries, kChunks>(held_q, q + batch * p.q[0] + head * p.q[1] + first * p.q[2],
                                int(p.q[2]), queries - first, int(p.width), at);
  stage_rows<kTensorKeys, kChunks>(held_k, k, int(p.k[2]), keys, int(p.width), at);

  float sums[kTiles][kChunks][4] = {}, most[2 * kTiles], total[2 * kTiles];
  NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
    most[r] = p.has_sinks ? larger(sinks[head] * kLog2e, masked()) : masked();
    total[r] = p.has_sinks && column == 0 ? 1.0f : 0.0f;
  }
  const Bits128 *const my_q = held_q + (16 * tile + lane % 16) * kStep + lane / 16,
                       *const my_k = held_k + (lane / 16 * 8 + lane % 8) * kStep + lane / 8 % 2,
                       *const my_v = held_v + lane % 16 * kStep + lane / 16;

  for (int key = 0; key < end; key += kTensorKeys) {
    await_copies();
    barrier();
    stage_rows<kTensorKeys, kChunks>(held_v, v + key * p.v[2], int(p.v[2]), keys - key,
                                     int(p.value_width), at);
    float scores[kTiles][kTensorKeys / 8][4] = {};
    NUVEC_UNROLL for (int d = 0; d < kChunks; d += 2) {
      uint a[kTiles][4], b[4];
      NUVEC_UNROLL for (int t = 0; t < kTiles; t++)
        load_matrices<false>(a[t], my_q + 16 * t * kStep + d);
      NUVEC_UNROLL for (int n = 0; n < kTensorKeys / 8; n += 2) {
        load_matrices<false>(b, my_k + 8 * n * kStep + d);
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
          add_product(T(), scores[t][n], a[t], b[0], b[1]);
          add_product(T(), scores[t][n + 1], a[t], b[2], b[3]);
        }
      }
    }
    await_copies();
    barrier();
    const int next = key + kTensorKeys;
    if (next < end)
      stage_rows<kTensorKeys, kChunks>(held_k, k + next * p.k[2], int(p.k[2]), keys - next,
                                       int(p.width), at);

    // Where every key is seen, the scale waits for the subtraction that it can share.
    float factor = scale;
    if (kMasked || next > keys || next - 1 > first + 16 * tile + shift || !(scale > 0.0f)) {
      factor = 1.0f;
      NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
        const int row = query + 8 * r;
        const long place = batch * p.mask[0] + head * p.mask[1] +
                           lesser(row, queries - 1) * p.mask[2] + (key + column) * p.mask[3];
        NUVEC_UNROLL for (int j = 0; j < kTensorKeys / 4; j++) {
          const int ahead = j / 2 * 8 + j % 2, position = key + column + ahead;
          float& score = scores[r / 2][j / 2][r % 2 * 2 + j % 2];
          score *= scale;
          if (kMasked && position < keys) {
            const long i = place + ahead * p.mask[3];
            if (p.masking == 1)
              score = mask[i] ? score : masked();
            else
              score = larger(score + kLog2e * get(reinterpret_cast<const T*>(mask) + i), masked());
          }
          score = position >= keys ? -infinity() : position > row + shift ? masked() : score;
        }
      }
    }
    NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
      const int t = r / 2, h = r % 2 * 2;
      float top = -infinity();
      NUVEC_UNROLL for (int j = 0; j < kTensorKeys / 4; j++)
        top = ::fmaxf(top, scores[t][j / 2][h + j % 2]);
      top = ::fmaxf(top, shuffle(top, lane ^ 1));
      top = ::fmaxf(most[r], factor * ::fmaxf(top, shuffle(top, lane ^ 2)));
      const float shrink = quick_exp2(most[r] - top);
      most[r] = top;
      total[r] *= shrink;
      NUVEC_UNROLL for (int j = 0; j < kTensorKeys / 4; j++) {
        float& score = scores[t][j / 2][h + j % 2];
        total[r] += score = quick_exp2(multiply_add(score, factor, -top));
      }
      NUVEC_UNROLL for (int j = 0; j < 2 * kChunks; j++)
        sums[t][j / 2][h + j % 2] *= shrink;
    }
    NUVEC_UNROLL for (int n = 0; n < kTensorKeys / 8; n += 2) {
      uint a[kTiles][4], b[4];
      NUVEC_UNROLL for (int i = 0; i < 4 * kTiles; i++) {
        const float (&part)[4] = scores[i / 4][n + i % 4 / 2];
        a[i / 4][i % 4] = paired(T(), part[i % 2 * 2], part[i % 2 * 2 + 1]);
      }
      NUVEC_UNROLL for (int d = 0; d < kChunks; d += 2) {
        load_matrices<true>(b, my_v + 8 * n * kStep + d);
        NUVEC_UNROLL for (int t = 0; t < kTiles; t++) {
          add_product(T(), sums[t][d], a[t], b[0], b[1]);
          add_product(T(), sums[t][d + 1], a[t], b[2], b[3]);
        }
      }
    }
  }

  out += ((batch * p.heads + head) * p.queries + query) * p.value_width + column;
  NUVEC_UNROLL for (int r = 0; r < 2 * kTiles; r++) {
    float all = total[r] + shuffle(total[r], lane ^ 1);
    all = 1.0f / (all + shuffle(all, lane ^ 2));
    NUVEC_UNROLL for (int d = 0; d < kChunks; d++) {
      const float (&part)[4] = sums[r / 2][d];
      if (query + 8 * r < queries && 8 * d < int(p.value_width))
        *reinterpret_cast<uint*>(out + 8 * (r * int(p.value_width) + d)) =
            paired(T(), part[r % 2 * 2] * all, part[r % 2 * 2 + 1] * all);
    }
  }
}
