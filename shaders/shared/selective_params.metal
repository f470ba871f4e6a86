// Mamba-1's recurrence over row-major floats: x and its steps [batch, length, channels], `into` and
// `out_of` [batch, length, states], rates [channels, states], and a batch of such states.
struct SelectiveParams {
  long batch, length, channels, states;
};
