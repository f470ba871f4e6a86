// im2col: the patches of a convolution, as the rows of a matrix. Channels count bytes here.
#include "common.h"

namespace nuvec::im2col_kernels {
namespace {

// Buffers: input, output.
const char* im2col(const Command* command) {
  const auto& p = command->as<Im2colParams>();
  const long taps = p.taps[0] * p.taps[1] * p.taps[2], width = p.group_width;
  // Neighbouring taps then read neighbouring pixels, and a line of them moves at once.
  const bool adjacent = width == p.channels && p.dilation[2] == 1 && p.spacing[2] == 1;
  // A thread gathers one stretch, and so mostly the one that it goes on to multiply.
  const long grain = std::max(32768 / (taps * p.channels), divide_up(p.rows, thread_count()));
  parallel_for(p.rows, grain, [&](long first, long last) {
    const char* x = command->buffer(0);
    for (long row = first; row < last; row++) {
      const Patch<long> patch(p, p.first + row);
      char* out = command->buffer(1) + row * taps * p.channels;
      for (long i = 0; i < p.taps[0]; i++) {
        for (long j = 0; j < p.taps[1]; j++) {
          const long line = patch.step(p, patch.step(p, patch.image, 0, i), 1, j);
          if (adjacent && patch.step(p, line, 2, 0) >= 0 &&
              patch.step(p, line, 2, p.taps[2] - 1) >= 0) {
            memcpy(out, x + patch.step(p, line, 2, 0) * width, p.taps[2] * width);
            out += p.taps[2] * width;
            continue;
          }
          for (long k = 0; k < p.taps[2]; k++, out += width) {
            const long pixel = patch.step(p, line, 2, k);
            for (long c = 0; c < p.channels; c += width) {
              pixel < 0 ? memset(out + c * taps, 0, width)
                        : memcpy(out + c * taps, x + pixel * p.channels + c, width);
            }
          }
        }
      }
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() { publish("im2col", im2col); }

}  // namespace
}  // namespace nuvec::im2col_kernels
