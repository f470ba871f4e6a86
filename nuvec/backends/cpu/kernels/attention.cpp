// Attention with FlashAttention-style tiling: an online softmax over one block of scores at a time.
// Buffers: queries, keys, values, mask, sinks, output, statistics.
#include "attention.h"

namespace nuvec::attention_kernels {
namespace {

template <typename T>
class Block : Queries<T> {
  NUVEC_USING_QUERIES(T);

 public:
  Block(const Command* command, long batch, long key_head, long first, long rows)
      : Base(command, batch, key_head, first, rows) {
    scores_ = work_space<float>(kRows * (kKeys + p_.width + p_.value_width) +
                                (kKeys + kPanelStep) * p_.width);
    queries_ = scores_ + kRows * kKeys;
    sums_ = queries_ + kRows * p_.width;
    panel_ = sums_ + kRows * p_.value_width;
  }

  void run() {
    start();
    walk(false);
    // A row that has seen no key averages them all.
    if (p_.masking && std::count(most_, most_ + rows_, kMasked)) walk(true);
    for (long row = 0; row < rows_; row++) {
      scale(sums_ + row * p_.value_width, p_.value_width, 1.0f / total_[row]);
      convert_floats(const_cast<T*>(part(5, p_.out, head(row), query(row))),
                     sums_ + row * p_.value_width, p_.value_width);
      if (!p_.has_statistics) continue;
      float* statistics = command_->template buffer<float>(6) + place(row);
      statistics[0] = most_[row], statistics[1] = total_[row];
    }
  }

 private:
  // Adds the blocks of keys that the mask hides whole, or else the others.
  void walk(bool hidden) {
    for (long key = 0, keys = end(); key < keys; key += kKeys) {
      const long count = std::min(kKeys, keys - key);
      if (hides(key, count) != hidden) continue;
      score(key, count);
      for (long row = 0; row < rows_; row++) {
        mask(scores_ + row * kKeys, row, key, count);
        weigh(row, count);
      }
      add_rows(sums_, p_.value_width, scores_, kKeys, rows_, part(2, p_.v, key_head_, key), p_.v[2],
               p_.value_width, count);
    }
  }

  void start() {
    for (long row = 0; row < rows_; row++) {
      convert_floats(queries_ + row * p_.width, part(0, p_.q, head(row), query(row)), p_.width);
      most_[row] = sink(row);
      total_[row] = p_.has_sinks ? 1.0f : 0.0f;
    }
    scale(queries_, rows_ * p_.width, p_.scale.value);
    std::fill_n(sums_, rows_ * p_.value_width, 0.0f);
  }

  void score(long key, long count) {
    const T* keys = part(1, p_.k, key_head_, key);
    if (rows_ <= 8)
      return dot_rows(scores_, kKeys, queries_, p_.width, rows_, keys, p_.k[2], count, p_.width);
    // Many rows repay transposing the keys, which saves a sum across lanes per score.
    to_panel(panel_, keys, p_.k[2], count, p_.width, panel_ + kPanelStep * p_.width);
    std::fill_n(scores_, rows_ * kKeys, 0.0f);
    add_rows(scores_, kKeys, queries_, p_.width, rows_, panel_, kPanelStep, count, p_.width);
  }

  // Turns a row's scores into weights, and rescales what was summed under a smaller maximum.
  void weigh(long row, long count) {
    float* scores = scores_ + row * kKeys;
    Floats most = most_[row], total = 0.0f;
    for (long j = 0; j < count; j += kLanes) most = maximum(load(scores + j), most);
    float largest = max_lanes(most);
    for (long j = 0; j < count; j += kLanes) {
      Floats weights = weights_of(load(scores + j) - largest);
      store(scores + j, weights);
      total = total + weights;
    }
    if (largest != most_[row]) {
      float shrink = precise::exp(most_[row] - largest);
      scale(sums_ + row * p_.value_width, p_.value_width, shrink);
      total_[row] *= shrink;
      most_[row] = largest;
    }
    total_[row] += sum_lanes(total);
  }

  float *scores_, *queries_, *sums_, *panel_;
  float most_[kRows], total_[kRows];
};

template <typename T>
const char* attention(const Command* command) {
  const auto& p = command->as<AttentionParams>();
  const long rows = p.queries * p.group, blocks = divide_up(rows, kRows),
             key_heads = p.heads / p.group;
  const long tasks = p.batch * key_heads * blocks;
  parallel_for(tasks, 32768 / (std::min(rows, kRows) * p.keys * p.width),
               [&](long first, long last) {
                 for (long task = first; task < last; task++) {
                   long start = task % blocks * kRows, head = task / blocks;
                   Block<T>(command, head / key_heads, head % key_heads, start,
                            std::min(kRows, rows - start))
                       .run();
                 }
               });
  return nullptr;
}

NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    publish({"attention.", name}, attention<typename decltype(type)::type>);
  });
}

}  // namespace
}  // namespace nuvec::attention_kernels
