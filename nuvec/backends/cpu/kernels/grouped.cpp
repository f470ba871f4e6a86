// Grouped GEMMs, as one call of an ordinary matmul's kernel for each group.
//
// The parameters are followed by that kernel's, which end in a `Blas`. The buffers are that
// kernel's too: the left operand first, and the choices and the output last.
#include <memory>

#include "blas.h"

namespace nuvec::grouped_kernels {
namespace {

// One such call, with parameters and bindings that can be changed.
class Call {
 public:
  Call(const Command* command, long skipped)
      : params_((command->param_bytes - skipped) / 8), count_(command->count) {
    memcpy(params_.data(), command->params + skipped, 8 * params_.size());
    std::copy_n(command->bindings, count_, bindings);
  }

  // The parameters of dense and of quantized matmuls start alike.
  void set(size_t offset, long value) { params_[offset / 8] = value; }

  void bind(int i, void* memory) {
    blocks_[i].address = static_cast<char*>(memory);
    bindings[i] = {blocks_ + i, 0};
  }

  void run(long kernel) {
    Command inner{};
    inner.count = count_, inner.bindings = bindings;
    inner.params = reinterpret_cast<char*>(params_.data());
    reinterpret_cast<Run>(kernel)(&inner);
  }

  Binding bindings[8];

 private:
  std::vector<long> params_;
  int count_;
  Block blocks_[8] = {};
};
static_assert(offsetof(GemmParams, m) == offsetof(QuantizedParams, m));

// With enough groups each takes one thread, and otherwise each takes them all.
template <typename Body>
void for_groups(const Command* command, long count, double work, Body body) {
  const char* end = command->params + command->param_bytes;
  const OneThread one_thread(reinterpret_cast<const Blas*>(end)[-1]);
  if (count < 4 * thread_count() && work > 1e6 * count) return body(0, count);
  parallel_for(count, long(2e5 * count / (work + 1)), [&](long first, long last) {
    const Alone alone;
    body(first, last);
  });
}

struct Group {
  uint matrix;
  long first, rows;
};

// Sorts the batch by its choices into `order`, and cuts each matrix's rows into groups.
std::vector<Group> sorted_groups(const GroupedParams& p, const uint* chosen, uint* order) {
  constexpr long kMostRows = 512;
  std::vector<long> starts(p.matrices + 1);
  for (long i = 0; i < p.batch; i++) starts[chosen[i] + 1]++;
  std::vector<Group> groups;
  for (long matrix = 0; matrix < p.matrices; matrix++) {
    const long rows = starts[matrix + 1] * p.m, parts = divide_up(rows, kMostRows);
    for (long part = 0; part < parts; part++) {
      const long first = rows * part / parts, end = rows * (part + 1) / parts;
      groups.push_back({uint(matrix), starts[matrix] * p.m + first, end - first});
    }
    starts[matrix + 1] += starts[matrix];
  }
  for (long i = 0; i < p.batch; i++) order[starts[chosen[i]]++] = i;
  std::stable_sort(groups.begin(), groups.end(), [](Group a, Group b) { return a.rows > b.rows; });
  return groups;
}

const char* grouped(const Command* command) {
  const auto& p = command->as<GroupedParams>();
  const int last = command->count - 1;
  std::vector<uint> order(p.batch);
  std::vector<Group> groups = sorted_groups(p, command->buffer<uint>(last - 1), order.data());
  const long given = p.k * p.item, made = p.n * p.item;
  for_groups(command, groups.size(), double(p.batch) * p.m * p.n * p.k, [&](long first, long end) {
    Call call(command, sizeof p);
    const std::unique_ptr<char[]> memory(new char[groups[first].rows * (given + made)]);
    char *const left = memory.get(), *const out = left + groups[first].rows * given;
    call.bind(0, left);
    call.bind(last, out);
    for (Group* group = &groups[first]; group < groups.data() + end; group++) {
      for (long i = 0, row = group->first; i < group->rows; i++, row++) {
        const long offset = locate(p.offsets, long(order[row / p.m])) + row % p.m * p.step;
        memcpy(left + i * given, command->buffer(0) + offset * p.item, given);
      }
      call.set(offsetof(GemmParams, m), group->rows);
      call.bind(last - 1, &group->matrix);
      call.run(group->rows <= p.few_rows ? p.gemv : p.gemm);
      for (long i = 0, row = group->first; i < group->rows; i++, row++)
        memcpy(command->buffer(last) + (order[row / p.m] * p.m + row % p.m) * made, out + i * made,
               made);
    }
  });
  return nullptr;
}

// The depth runs across both operands. The choices are the bounds of the segments.
const char* segmented(const Command* command) {
  const auto& p = command->as<SegmentedParams>();
  const auto& whole = *reinterpret_cast<const GemmParams*>(&p + 1);
  const uint* bounds = command->buffer<uint>(2);
  const long size = whole.m * whole.n * p.item;
  for_groups(command, p.segments, double(whole.m) * whole.n * whole.k, [&](long first, long last) {
    Call call(command, sizeof p);
    for (long i = first; i < last; i++) {
      const long start = bounds[2 * i], depth = std::min(long(bounds[2 * i + 1]), whole.k) - start;
      if (depth <= 0) {
        memset(command->buffer(3) + i * size, 0, size);
        continue;
      }
      call.set(offsetof(GemmParams, k), depth);
      call.bind(0, command->buffer(0) + start * whole.a_step * p.item);
      call.bind(1, command->buffer(1) + start * whole.b_step * p.item);
      call.bind(3, command->buffer(3) + i * size);
      call.run(p.gemm);
    }
  });
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("grouped_gemm", grouped);
  publish("segmented_gemm", segmented);
}

}  // namespace
}  // namespace nuvec::grouped_kernels
