// The sum of split-K's pieces, in their order.

struct PiecesParams {
  long pieces, size;
};

template <typename V, typename Out>
inline void join_pieces(device const V* partial, Out out, constant PiecesParams& p, Position at) {
  const long position = thread_number<long>(at);
  if (position >= p.size) return;
  V sum = read(partial + position);
  NUVEC_BY_FOURS for (int piece = 1; piece < int(p.pieces); piece++)
    sum = sum + read(partial + piece * p.size + position);
  put(out + position, sum);
}
