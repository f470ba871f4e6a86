// The gamma and Poisson distributions.
#include "common.h"

namespace nuvec::sampling_kernels {
namespace {

#define constant const
#define device
#include "sampling.metal"
#undef device
#undef constant

// Buffers: keys, parameters, output, and the status if a parameter can be refused.
template <typename Draw, typename F, typename T>
const char* draws(const Command* c) {
  const auto& p = c->as<SamplingParams>();
  parallel_for(p.keys * p.count, 1024, [&](long first, long last) {
    for (long i = first; i < last; i++) {
      if (!draw_at<Draw>(i, c->buffer<uint>(0), c->buffer<F>(1), c->buffer<T>(2), p))
        __atomic_store_n(c->buffer<int>(3) + p.cell, 1, __ATOMIC_RELAXED);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("random_gamma.float32", draws<GammaDraw, float, float>);
  publish("random_gamma.float64", draws<GammaDraw, double, double>);
  publish("random_poisson.float32", draws<PoissonDraw, float, int>);
}

}  // namespace
}  // namespace nuvec::sampling_kernels
