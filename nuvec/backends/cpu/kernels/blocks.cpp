// Runs several steps over one block of rows after another, so that each finds the block in cache.
#include <memory>

#include "common.h"

namespace nuvec::blocks_kernels {
namespace {

void run_block(const Command* command, long block, Block* scratch) {
  char* next = command->params + sizeof(BlocksParams);
  for (long i = 0; i < command->as<BlocksParams>().steps; i++) {
    const auto* step = reinterpret_cast<const BlockStepParams*>(next);
    const auto* uses = reinterpret_cast<const BlockUseParams*>(step + 1);
    Binding bindings[kMaxBindings];
    for (long j = 0; j < step->buffers; j++) {
      bindings[j] = uses[j].binding < 0 ? Binding{scratch, 0} : command->bindings[uses[j].binding];
      bindings[j].offset += uses[j].offset + block * uses[j].stride;
    }
    next += sizeof *step + step->buffers * sizeof *uses;
    Command inner{};
    inner.count = step->buffers, inner.bindings = bindings, inner.params = next;
    reinterpret_cast<Run>(step->run)(&inner);
    next += step->bytes;
  }
}

const char* in_blocks(const Command* command) {
  const auto& p = command->as<BlocksParams>();
  parallel_for(p.blocks, p.blocks / (8 * thread_count()), [&](long first, long last) {
    const Alone alone;
    const std::unique_ptr<char[]> memory(new char[p.scratch + 64]);
    Block scratch{};
    scratch.address = memory.get() + (-ulong(memory.get()) & 63);
    for (long block = first; block < last; block++) run_block(command, block, &scratch);
  });
  return nullptr;
}

NUVEC_ON_LOAD() { publish("in_blocks", in_blocks); }

}  // namespace
}  // namespace nuvec::blocks_kernels
