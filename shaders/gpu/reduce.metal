// Reductions of a program's value: [outer, length, inner] to [outer, pieces, inner], where a piece
// is `piece` steps of the middle axis. The order of combination follows from the parameters, the
// team and the chunk's length, none of which depends on what was fused. All chunks are whole.

struct ReduceParams {
  long outer, length, inner, piece, pieces;
  long down;  // columns: the threads that share one chunk of outputs
  ulong identity;
};

// A reducer says what is kept per output (its State), and how values and states combine.
template <typename Op, typename T>
struct Folding {
  typedef T State;
  static State start(ulong identity) { return Bits<T>::value(identity); }
  static State lift(T value, uint step) { return value; }
  static State apply(State a, State b) { return Op::apply(a, b); }
  template <typename Out>
  static void finish(device Out* out, long place, State state) {
    put(out + place, state);
  }
};

// Every piece goes to the one result.
struct Adding {
  typedef float State;
  static State start(ulong identity) { return Bits<float>::value(identity); }
  static State lift(float value, uint step) { return value; }
  static State apply(State a, State b) { return a + b; }
  static void finish(device float* out, long place, float state) { atomic_add(out, state); }
};

template <typename T>
struct Found {
  T value;
  uint step;
};

template <typename T>
inline Found<T> shuffle(Found<T> x, uint lane) {
  return Found<T>{shuffle(x.value, lane), shuffle(x.step, lane)};
}

// The first NaN wins, as does the first of a tie.
template <bool kLargest, typename T>
struct Finding {
  typedef Found<T> State;
  static State start(ulong identity) { return State{Bits<T>::value(identity), ~0u}; }
  static State lift(T value, uint step) { return State{value, step}; }
  static State lift(State partial, uint step) { return partial; }
  static bool beats(T a, T b) { return (b == b) & ((kLargest ? b < a : a < b) | !(a == a)); }
  static State apply(State a, State b) {
    return beats(b.value, a.value) | ((b.step < a.step) & !beats(a.value, b.value)) ? b : a;
  }
  static void finish(device State* out, long place, State state) { write(out + place, state); }
  static void finish(device uint* out, long place, State state) { out[place] = state.step; }
};

// The program of a later pass, which reads the states of the pieces.
template <typename State, typename I>
struct Partials {
  typedef I Index;
  enum { kChunk = 1, kAhead = 4, kResults = 1 };
  struct Inputs {
    State at[1];
  };
  device const State* states;
  I seek(I position) const { return position; }
  I moved(I position, I steps, I distance) const { return position + steps * distance; }
  Inputs fetch(I position, int) const { return Inputs{{read(states + position)}}; }
  Inputs fetch_again(Inputs, I position) const { return fetch(position, 1); }
  Inputs run(Inputs given, I, int) const { return given; }
};

template <typename Out, int kCount>
struct Targets {
  device Out* at[kCount];
};

// Each thread's states: for each of the program's results, one per element of a chunk. Those lie
// kSpread steps apart.
template <typename Reducer, typename Program, int kSpread>
struct Accumulator {
  enum { kChunk = Program::kChunk, kStates = Program::kResults * kChunk };
  typename Reducer::State at[kStates];

  void start(ulong identity) {
    NUVEC_UNROLL for (int j = 0; j < kStates; j++)
      at[j] = Reducer::start(identity);
  }
  template <typename Here, typename I>
  void visit(Program program, typename Program::Inputs given, Here here, I step) {
    const auto values = program.run(given, here, kChunk);
    NUVEC_UNROLL for (int j = 0; j < kStates; j++) {
      const uint place = uint(step) + j % kChunk * kSpread;
      at[j] = Reducer::apply(at[j], Reducer::lift(widen(values.at[j]), place));
    }
  }
};

// Combines `x` over the threadgroup without shuffles. Member 0 gets the result.
template <typename Op, typename T>
inline T through_memory(T x, threadgroup T* scratch, Position at) {
  for (uint rest = kThreads / 2; rest; rest /= 2) {
    if (at.member / rest == 1) write(scratch + at.member, x);
    barrier();
    if (at.member < rest) x = Op::apply(x, read(scratch + at.member + rest));
  }
  return x;
}

template <typename Reducer, int kChunk>
inline typename Reducer::State folded(thread const typename Reducer::State* states) {
  typename Reducer::State state = states[0];
  NUVEC_UNROLL for (int j = 1; j < kChunk; j++)
    state = Reducer::apply(state, states[j]);
  return state;
}

// What `reduce_rows` would give for a team's states, in each of its members.
template <typename Reducer, int kTeam, int kChunk>
inline typename Reducer::State row_result(thread const typename Reducer::State* states,
                                          threadgroup Bits128* scratch, Position at) {
  typedef typename Reducer::State State;
  const State state = across_team<Reducer, kTeam>(
      folded<Reducer, kChunk>(states), reinterpret_cast<threadgroup State*>(scratch), at);
  // Lanes combine in orders of their own, which can change the sign of a zero.
  return kTeam == kSimd ? shuffle(state, 0) : state;
}

// inner is 1. A team of threads reduces one piece of a row.
template <typename Reducer, int kTeam, bool kShuffles, typename Program, typename Outs>
inline void reduce_rows(Program program, Outs outs, constant ReduceParams& p,
                        threadgroup typename Reducer::State* scratch, Position at) {
  typedef typename Program::Index I;
  const I chunk = Program::kChunk, task = I(at.group) * (kThreads / kTeam) + I(at.member / kTeam);
  const bool live = task < I(p.outer * p.pieces);
  const I row = live ? task / I(p.pieces) : 0, first = task % I(p.pieces) * I(p.piece);
  const I end = live ? lesser(first + I(p.piece), I(p.length)) : 0;
  Accumulator<Reducer, Program, 1> sums;
  sums.start(p.identity);
  walk(program, sums, row * I(p.length), I(1), first + I(at.member % kTeam) * chunk, end,
       kTeam * chunk);
  NUVEC_UNROLL for (int k = 0; k < Program::kResults; k++) {
    typename Reducer::State state = folded<Reducer, Program::kChunk>(sums.at + k * chunk);
    if (!kShuffles && k) barrier();
    state = kShuffles ? across_team<Reducer, kTeam>(state, scratch, at)
                      : through_memory<Reducer>(state, scratch, at);
    if (live && at.member % kTeam == 0) Reducer::finish(outs.at[k], task, state);
  }
}

// Neighbouring threads take neighbouring chunks of the inner axis, and `down` threads share a
// piece.
template <typename Reducer, typename Program, typename Outs>
inline void reduce_columns(Program program, Outs outs, constant ReduceParams& p,
                           threadgroup typename Reducer::State* scratch, Position at) {
  typedef typename Program::Index I;
  const uint down = uint(p.down), across = kThreads / down, level = at.member / across;
  const I chunk = Program::kChunk, inner = I(p.inner), chunks = inner / chunk;
  const I task = I(at.group) * I(across) + I(at.member % across), piece = task / chunks;
  const bool live = piece < I(p.outer * p.pieces);
  const I column = task % chunks * chunk, first = piece % I(p.pieces) * I(p.piece);
  const I end = live ? lesser(first + I(p.piece), I(p.length)) : 0;
  const I top = live ? piece / I(p.pieces) * I(p.length) : 0;
  Accumulator<Reducer, Program, 0> sums;
  sums.start(p.identity);
  walk(program, sums, top * inner + column, inner, first + I(level), end, I(down));
  NUVEC_UNROLL for (int k = 0; k < Program::kResults; k++) {
    thread typename Reducer::State* states = sums.at + k * Program::kChunk;
    for (uint rest = down / 2; rest; rest /= 2) {
      // The upper half of the levels that are left hands its states to the lower half.
      barrier();
      NUVEC_UNROLL for (int j = 0; j < Program::kChunk; j++) {
        if (level / rest == 1)
          write(scratch + j * (kThreads / 2) + at.member - rest * across, states[j]);
      }
      barrier();
      NUVEC_UNROLL for (int j = 0; j < Program::kChunk; j++) {
        if (level < rest)
          states[j] = Reducer::apply(states[j], read(scratch + j * (kThreads / 2) + at.member));
      }
    }
    NUVEC_UNROLL for (int j = 0; j < Program::kChunk; j++) {
      if (live && level == 0) Reducer::finish(outs.at[k], piece * inner + column + j, states[j]);
    }
  }
}
