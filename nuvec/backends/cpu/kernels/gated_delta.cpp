// The gated delta rule. A task keeps some rows of one state in the cache for the whole sequence.
// Buffers: queries, keys, values, gates, shares, the first states, the output, the last states.
#include "common.h"

namespace nuvec::gated_delta_kernels {
namespace {

#include "delta_params.metal"

constexpr long kRows = 32, kTogether = 4;

// Neighbouring rows, whose sums overlap in time. Each has `width` floats, in whole vectors.
inline void advance(float* rows, long width, const float* q, const float* k, const float* gates,
                    const float* v, float share, float* out) {
  Floats sums[kTogether] = {}, changes[kTogether];
  for (long j = 0; j < width; j += kLanes) {
    const Floats gated = load(gates + j) * load(k + j);
    for (long i = 0; i < kTogether; i++)
      sums[i] = multiply_add(load(rows + i * width + j), gated, sums[i]);
  }
  for (long i = 0; i < kTogether; i++)
    changes[i] = (v[i] - sum_lanes(sums[i])) * share, sums[i] = 0.0f;
  for (long j = 0; j < width; j += kLanes) {
    const Floats gate = load(gates + j), key = load(k + j), query = load(q + j);
    for (long i = 0; i < kTogether; i++) {
      const Floats moved = multiply_add(changes[i], key, load(rows + i * width + j) * gate);
      store(rows + i * width + j, moved);
      sums[i] = multiply_add(moved, query, sums[i]);
    }
  }
  for (long i = 0; i < kTogether; i++) out[i] = sum_lanes(sums[i]);
}

template <typename T>
void run_rows(const Command* c, const DeltaParams p, long sequence, long h, long first) {
  const long n = p.key_width, width = kLanes * divide_up(n, kLanes),
             count = std::min(kRows, p.width - first);
  float *state = work_space<float>((kRows + 3) * width), v[kRows] = {}, out[kRows];
  float *q = state + kRows * width, *k = q + width, *gates = k + width;
  memset(state, 0, (kRows + 3) * width * sizeof(float));
  const long start = ((sequence * p.heads + h) * p.width + first) * n;
  for (long i = 0; i < count; i++)
    convert_floats(state + i * width, c->buffer<float>(5) + start + i * n, n);
  for (long t = sequence * p.length; t < (sequence + 1) * p.length; t++) {
    const long head = t * p.heads + h, key_head = t * p.key_heads + h / (p.heads / p.key_heads);
    convert_floats(q, c->buffer<T>(0) + key_head * n, n);
    convert_floats(k, c->buffer<T>(1) + key_head * n, n);
    convert_floats(v, c->buffer<T>(2) + head * p.width + first, count);
    const float* given = c->buffer<float>(3) + head * p.gates;
    p.gates == 1 ? std::fill(gates, gates + n, *given) : convert_floats(gates, given, n);
    for (long i = 0; i < count; i += kTogether)
      advance(state + i * width, width, q, k, gates, v + i, c->buffer<float>(4)[head], out + i);
    convert_floats(c->buffer<T>(6) + head * p.width + first, out, count);
  }
  for (long i = 0; i < count; i++)
    convert_floats(c->buffer<float>(7) + start + i * n, state + i * width, n);
}

template <typename T>
const char* gated_delta(const Command* command) {
  const auto& p = command->as<DeltaParams>();
  const long pieces = divide_up(p.width, kRows);
  parallel_for(p.batch * p.heads * pieces, 1024 / (p.length * p.key_width),
               [&](long first, long last) {
                 for (long task = first; task < last; task++)
                   run_rows<T>(command, p, task / pieces / p.heads, task / pieces % p.heads,
                               task % pieces * kRows);
               });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    publish({"gated_delta.", name}, gated_delta<typename decltype(type)::type>);
  });
}

}  // namespace
}  // namespace nuvec::gated_delta_kernels
