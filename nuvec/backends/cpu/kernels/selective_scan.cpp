// Mamba-1's recurrence. A task keeps the states of some channels for the whole sequence.
// Buffers: x, steps, into, out_of, rates, the first states, the output, the last states.
#include "common.h"

namespace nuvec::selective_scan_kernels {
namespace {

#include "selective_params.metal"

constexpr long kChannels = 64;

void run_channels(const Command* c, const SelectiveParams p, long sequence, long first) {
  const long n = p.states, count = std::min(kChannels, p.channels - first);
  const long start = (sequence * p.channels + first) * n;
  float *state = work_space<float>(2 * n * kChannels), *rates = state + n * kChannels;
  float x[kChannels] = {}, steps[kChannels] = {}, out[kChannels];
  memset(state, 0, 2 * n * kChannels * sizeof(float));
  for (long i = 0; i < count * n; i++) {
    rates[i % n * kChannels + i / n] = c->buffer<float>(4)[first * n + i];
    state[i % n * kChannels + i / n] = c->buffer<float>(5)[start + i];
  }
  for (long t = sequence * p.length; t < (sequence + 1) * p.length; t++) {
    const float *into = c->buffer<float>(2) + t * n, *out_of = c->buffer<float>(3) + t * n;
    convert_floats(x, c->buffer<float>(0) + t * p.channels + first, count);
    convert_floats(steps, c->buffer<float>(1) + t * p.channels + first, count);
    for (long i = 0; i < count; i += kLanes) {
      const Floats step = load(steps + i), inflow = step * load(x + i);
      Floats sum = 0.0f;
      for (long j = 0, at = i; j < n; j++, at += kChannels) {
        const Floats moved =
            multiply_add(precise::exp(step * load(rates + at)), load(state + at), inflow * into[j]);
        store(state + at, moved);
        sum = multiply_add(moved, Floats(out_of[j]), sum);
      }
      store(out + i, sum);
    }
    convert_floats(c->buffer<float>(6) + t * p.channels + first, out, count);
  }
  for (long i = 0; i < count * n; i++)
    c->buffer<float>(7)[start + i] = state[i % n * kChannels + i / n];
}

const char* selective_scan(const Command* command) {
  const auto& p = command->as<SelectiveParams>();
  const long pieces = divide_up(p.channels, kChannels);
  parallel_for(p.batch * pieces, 256 / (p.length * p.states), [&](long first, long last) {
    for (long task = first; task < last; task++)
      run_channels(command, p, task / pieces, task % pieces * kChannels);
  });
  return nullptr;
}

NUVEC_ON_LOAD() { publish("selective_scan.float32", selective_scan); }

}  // namespace
}  // namespace nuvec::selective_scan_kernels
