// Rows of keys are ordered by key, then by position. The one of rank `kth` goes to that place, and
// those before and after it keep the order of their positions. The result starts at place `first`.
struct PartitionParams {
  long rows, length, bits, kth, first;
};

// A float's key, as `ops/sorting.py` makes it: -0 equals 0, and NaN comes last.
inline uint float_key(uint word, uint sign, uint infinite) {
  const uint size = word & (sign - 1);
  return size > infinite ? sign | (sign - 1) : word & sign ? sign - size : sign + size;
}
inline uint key_of(float x) { return float_key(as_type<uint>(x), 0x80000000u, 0x7f800000u); }
inline uint key_of(Float16 x) { return float_key(x.bits, 0x8000u, 0x7c00u); }
inline uint key_of(BFloat16 x) { return float_key(x.bits, 0x8000u, 0x7f80u); }
inline uint key_of(uint x) { return x; }
inline ulong key_of(ulong x) { return x; }
