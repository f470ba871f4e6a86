// Mamba-1's recurrence. A team of kTeam threads takes a channel, and each member one of its states.

template <int kTeam>
inline void selective_scan(device const float* x, device const float* steps,
                           device const float* into, device const float* out_of,
                           device const float* rates, device const float* initial,
                           device float* out, device float* last, constant SelectiveParams& p,
                           threadgroup float* scratch, Position at) {
  enum { kAhead = 8 };
  // Threads beyond the channels or the states still take part in the shuffles.
  const long team = thread_number<long>(at) / kTeam, row = lesser(team, p.batch * p.channels - 1);
  const long own = lesser(long(at.member % kTeam), p.states - 1), channel = row % p.channels;
  const bool is_state = own == long(at.member % kTeam) && row == team;
  const float rate = rates[channel * p.states + own];
  float state = initial[row * p.states + own];
  NUVEC_ROLLED for (long done = 0; done < p.length; done += kAhead) {
    const int valid = int(lesser(long(kAhead), p.length - done));
    const long position = row / p.channels * p.length + done;
    const long wide = position * p.channels + channel, narrow = position * p.states + own;
    const Chunk<float, kAhead> given = load<kAhead, false>(x + wide, p.channels, valid),
                               step = load<kAhead, false>(steps + wide, p.channels, valid),
                               before = load<kAhead, false>(into + narrow, p.states, valid),
                               after = load<kAhead, false>(out_of + narrow, p.states, valid);
    Chunk<float, kAhead> sums;
    NUVEC_UNROLL for (int t = 0; t < kAhead; t++) {
      const float inflow = step.at[t] * given.at[t] * before.at[t];
      if (t < valid) state = multiply_add(precise::exp(step.at[t] * rate), state, inflow);
      sums.at[t] = across_team<Sum, kTeam>(is_state ? state * after.at[t] : 0.0f, scratch, at);
    }
    if (is_state && !own) store<false>(out + wide, p.channels, valid, sums);
  }
  if (is_state) last[row * p.states + own] = state;
}
