// Rows of keys are ordered by key, then by position. The one of rank `kth` goes to that place, and
// those before and after it keep the order of their positions. The result starts at place `first`.
struct PartitionParams {
  long rows, length, bits, kth, first;
};
