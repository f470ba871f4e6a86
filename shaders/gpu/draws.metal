// A thread makes one of the draws of `sampling.metal`.

template <typename Draw, typename F, typename T>
inline void draws(device const uint* keys, device const F* parameters, device T* out,
                  device int* status, constant SamplingParams& p, Position at) {
  const long i = thread_number<long>(at);
  if (i < p.keys * p.count && !draw_at<Draw>(i, keys, parameters, out, p)) report(status, p.cell);
}
