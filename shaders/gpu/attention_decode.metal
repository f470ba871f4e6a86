// Attention for a few queries, which is bound by reading the keys and values.
//
// A threadgroup takes a span of keys, and one position of kHeads heads that share them. A key is
// spread over a team of kTeam lanes, each with kPieces chunks of kChunk elements. Every team keeps
// a softmax of its own, and they meet at the end.

template <typename T, int kChunk, int kTeam, int kPieces, int kHeads>
struct Decoder {
  typedef Chunk<T, kChunk> Piece;
  enum { kTeams = kThreads / kTeam, kHeld = kChunk * kPieces, kWidest = kTeam * kHeld };
  // The keys that a team reads at once: up to 64 bytes in a lane, and as many of values.
  enum { kAhead = kHeld * sizeof(T) > 32 ? 1 : 64 / (kHeld * sizeof(T)) };
  float queries[kHeads][kHeld], sums[kHeads][kHeld], most[kHeads], total[kHeads];
  long mask_rows[kHeads];
  int lane, visible;

  int column(int i) const { return (i / kChunk * kTeam + lane % kTeam) * kChunk + i % kChunk; }

  void fetch(thread Piece (&row)[kPieces], device const T* x, long width) const {
    NUVEC_UNROLL for (int i = 0; i < kPieces; i++) {
      const int first = column(i * kChunk);
      row[i] = load<kChunk, true>(x + first, 1, first < width ? kChunk : 0);
    }
  }

  // Takes the keys `first`, `first` + kTeams and so on, as far as they come before `end`.
  void attend(device const T* k, device const T* v, device const uchar* mask, int first, int end,
              constant AttentionParams& p) {
    Piece keys[kAhead][kPieces], values[kAhead][kPieces];
    NUVEC_UNROLL for (int n = 0; n < kAhead; n++) {
      const int key = first + n * kTeams;
      fetch(keys[n], k + key * p.k[2], key < end ? p.width : 0);
      fetch(values[n], v + key * p.v[2], key < end ? p.value_width : 0);
    }
    float scores[kHeads][kAhead];
    NUVEC_UNROLL for (int m = 0; m < kHeads * kAhead; m++) {
      const int h = m % kHeads, n = m / kHeads;
      float dot = 0.0f;
      NUVEC_UNROLL for (int i = 0; i < kHeld; i++)
        dot = multiply_add(widen(keys[n][i / kChunk].at[i % kChunk]), queries[h][i], dot);
      NUVEC_UNROLL for (int gap = kTeam / 2; gap; gap /= 2)
        dot += shuffle(dot, lane ^ gap);
      scores[h][n] = dot * p.scale.value;
    }
    if (p.masking || first + (kAhead - 1) * kTeams >= lesser(end, visible)) {
      NUVEC_UNROLL for (int m = 0; m < kHeads * kAhead; m++) {
        const int h = m % kHeads, key = first + m / kHeads * kTeams;
        thread float& score = scores[h][m / kHeads];
        if (p.masking == 1)
          score =
              MaskLine<T, 1>(mask, mask_rows[h], p.mask[3]).applied(score, lesser(key, end - 1));
        if (p.masking == 2)
          score =
              MaskLine<T, 2>(mask, mask_rows[h], p.mask[3]).applied(score, lesser(key, end - 1));
        score = key >= end ? -infinity() : key >= visible ? masked() : score;
      }
    }
    NUVEC_UNROLL for (int h = 0; h < kHeads; h++) {
      float top = most[h];
      NUVEC_UNROLL for (int n = 0; n < kAhead; n++)
        top = fmax(top, scores[h][n]);
      if (top != most[h]) raise(h, top);
    }
    NUVEC_UNROLL for (int m = 0; m < kHeads * kAhead; m++) {
      const int h = m % kHeads, n = m / kHeads;
      const float weight = quick_exp(scores[h][n] - most[h]);
      total[h] += weight;
      NUVEC_UNROLL for (int i = 0; i < kHeld; i++)
        sums[h][i] = multiply_add(widen(values[n][i / kChunk].at[i % kChunk]), weight, sums[h][i]);
    }
  }

  void raise(int h, float top) {
    const float shrink = quick_exp(most[h] - top);
    most[h] = top, total[h] *= shrink;
    NUVEC_UNROLL for (int i = 0; i < kHeld; i++)
      sums[h][i] *= shrink;
  }

  // Writes the SIMD group's sums, largest score and total weight.
  void leave(int h, threadgroup float* row) {
    float top = most[h];
    NUVEC_UNROLL for (int gap = kTeam; gap < kSimd; gap *= 2)
      top = fmax(top, shuffle(top, lane ^ gap));
    raise(h, top);
    NUVEC_UNROLL for (int gap = kTeam; gap < kSimd; gap *= 2) {
      total[h] += shuffle(total[h], lane ^ gap);
      NUVEC_UNROLL for (int i = 0; i < kHeld; i++)
        sums[h][i] += shuffle(sums[h][i], lane ^ gap);
    }
    NUVEC_UNROLL for (int i = 0; i < kHeld; i++) {
      if (lane < kTeam) row[column(i)] = sums[h][i];
    }
    if (lane == 0) row[kWidest] = top, row[kWidest + 1] = total[h];
  }
};

template <typename T, int kChunk, int kTeam, int kPieces, int kHeads>
inline void attention_decode(device const T* q, device const T* k, device const T* v,
                             device const uchar* mask, device const float* sinks, device T* out,
                             device Statistics* statistics, device float* partials,
                             constant AttentionParams& p, threadgroup float* scratch, Position at) {
  typedef Decoder<T, kChunk, kTeam, kPieces, kHeads> Team;
  enum { kStep = Team::kWidest + 2, kGroups = kThreads / kSimd };
  // Threadgroups that read the same keys are neighbours, for the cache's sake.
  const uint sets = divide_up(uint(p.group), uint(kHeads)),
             key_heads = uint(p.heads) / uint(p.group);
  const uint set = at.group % sets, position = at.group / sets % uint(p.queries),
             rest = at.group / sets / uint(p.queries), span = rest % uint(p.spans),
             key_head = rest / uint(p.spans) % key_heads, batch = rest / uint(p.spans) / key_heads;
  const int head = int(key_head * uint(p.group) + set * kHeads),
            heads = lesser(int(p.group) - int(set) * kHeads, int(kHeads));
  const int begin = int(span * p.span), end = lesser(int(p.keys), begin + int(p.span));
  k += offset_of(p.k, batch, key_head, 0);
  v += offset_of(p.v, batch, key_head, 0);
  const int ahead = begin + int(at.member);
  for (int d = 0; d < lesser(int(p.width), int(p.value_width)) && ahead < end && p.spans == 1;
       d += 128 / sizeof(T)) {
    prefetch(k + ahead * p.k[2] + d);
    prefetch(v + ahead * p.v[2] + d);
  }
  await_predecessor(at.beside);

  Team team;
  team.lane = int(at.member % kSimd);
  team.visible = int(p.causal ? position + p.keys - p.queries + 1 : p.keys);
  NUVEC_UNROLL for (int h = 0; h < kHeads; h++) {
    const int own = head + lesser(h, heads - 1);
    typename Team::Piece query[kPieces];
    team.fetch(query, q + offset_of(p.q, batch, own, position), p.width);
    NUVEC_UNROLL for (int i = 0; i < Team::kHeld; i++)
      team.queries[h][i] = widen(query[i / kChunk].at[i % kChunk]), team.sums[h][i] = 0.0f;
    team.most[h] = sink_of(sinks, p, own, position);
    team.total[h] = p.has_sinks && span == 0 && at.member < kTeam ? 1.0f : 0.0f;
    team.mask_rows[h] = offset_of(p.mask, batch, own, position);
  }
  NUVEC_ROLLED for (int key = begin; key < end; key += Team::kAhead * Team::kTeams)
    team.attend(k, v, mask, key + int(at.member / kTeam), end, p);

  const Attended<T> results = {out, statistics, partials};
  NUVEC_UNROLL for (int h = 0; h < kHeads; h++) {
    if (h >= heads) continue;
    if (h) barrier();
    team.leave(h, scratch + at.member / kSimd * kStep);
    barrier();
    float most = masked(), total = 0.0f, shares[kGroups];
    NUVEC_UNROLL for (int i = 0; i < kGroups; i++)
      most = fmax(most, scratch[i * kStep + Team::kWidest]);
    NUVEC_UNROLL for (int i = 0; i < kGroups; i++) {
      shares[i] = quick_exp(scratch[i * kStep + Team::kWidest] - most);
      total = multiply_add(scratch[i * kStep + Team::kWidest + 1], shares[i], total);
    }
    const long number = Attended<T>::number(p, batch, head + h, position);
    if (at.member == 0) results.keep(p, number, span, most, total);
    NUVEC_ROLLED for (int column = int(at.member); column < p.value_width; column += kThreads) {
      float sum = 0.0f;
      NUVEC_UNROLL for (int i = 0; i < kGroups; i++)
        sum = multiply_add(scratch[i * kStep + column], shares[i], sum);
      if (p.spans == 1)
        put(out + offset_of(p.out, batch, head + h, position) + column, sum / total);
      else
        results.partial(p, number, span)[column] = sum;
    }
  }
}
