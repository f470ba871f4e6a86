// The gated delta rule over row-major arrays: queries and keys [batch, length, key_heads,
// key_width], values [batch, length, heads, width], gates [batch, length, heads, gates] with one
// gate or one per column of the state, shares [batch, length, heads], and states [batch, heads,
// width, key_width].
struct DeltaParams {
  long batch, length, key_heads, heads, key_width, width, gates;
};
