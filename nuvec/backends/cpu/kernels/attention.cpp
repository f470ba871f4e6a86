// Attention with FlashAttention-style tiling: an online softmax over one block of scores at a time.
// Buffers: queries, keys, values, mask, sinks, output.
#include "few_rows.h"
#include "transpose.h"

namespace nuvec::attention_kernels {
namespace {

// The queries of one task. The heads that share a key head count as rows too.
constexpr long kRows = 96;
constexpr long kKeys = 128, kPanelStep = kKeys + 16;
// A masked score. It is finite, so that a row without any key averages all and gives no NaN.
constexpr float kMasked = -3.0e38f;

template <typename T>
class Block {
 public:
  Block(const Command* command, long batch, long key_head, long first, long rows)
      : command_(command),
        p_(command->as<AttentionParams>()),
        batch_(batch),
        key_head_(key_head),
        first_(first),
        rows_(rows) {
    scores_ = work_space<float>(kRows * (kKeys + p_.width + p_.value_width) +
                                (kKeys + kPanelStep) * p_.width);
    queries_ = scores_ + kRows * kKeys;
    sums_ = queries_ + kRows * p_.width;
    panel_ = sums_ + kRows * p_.value_width;
  }

  void run() {
    start();
    long keys = p_.keys;
    if (p_.causal && visible(0) > 0) keys = visible(rows_ - 1);
    for (long key = 0; key < keys; key += kKeys) {
      long count = std::min(kKeys, keys - key);
      score(key, count);
      for (long row = 0; row < rows_; row++) {
        mask(row, key, count);
        weigh(row, count);
      }
      add_rows(sums_, p_.value_width, scores_, kKeys, rows_, part(2, p_.v, key_head_, key), p_.v[2],
               p_.value_width, count);
    }
    for (long row = 0; row < rows_; row++) {
      scale(sums_ + row * p_.value_width, p_.value_width, 1.0f / total_[row]);
      long place = (batch_ * p_.heads + head(row)) * p_.queries + query(row);
      convert_floats(command_->buffer<T>(5) + place * p_.value_width, sums_ + row * p_.value_width,
                     p_.value_width);
    }
  }

 private:
  long head(long row) const { return key_head_ * p_.group + (first_ + row) % p_.group; }
  long query(long row) const { return (first_ + row) / p_.group; }
  // How many keys a causal query sees: the last query sees all.
  long visible(long row) const { return query(row) + p_.keys - p_.queries + 1; }

  template <typename E = T>
  const E* part(int binding, const long* strides, long head, long position) const {
    return command_->buffer<E>(binding) + batch_ * strides[0] + head * strides[1] +
           position * strides[2];
  }

  static void scale(float* x, long n, float factor) {
#pragma omp simd
    for (long i = 0; i < n; i++) x[i] *= factor;
  }

  void start() {
    for (long row = 0; row < rows_; row++) {
      convert_floats(queries_ + row * p_.width, part(0, p_.q, head(row), query(row)), p_.width);
      most_[row] = p_.has_sinks ? larger(command_->buffer<float>(4)[head(row)], kMasked) : kMasked;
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
    if constexpr (std::is_same_v<T, float>) {
      transpose(panel_, kPanelStep, reinterpret_cast<const char*>(keys), 4 * p_.k[2], p_.width,
                count);
    } else {
      float* rows = panel_ + kPanelStep * p_.width;
      for (long j = 0; j < count; j++)
        convert_floats(rows + j * p_.width, keys + j * p_.k[2], p_.width);
      transpose(panel_, kPanelStep, reinterpret_cast<const char*>(rows), 4 * p_.width, p_.width,
                count);
    }
    std::fill_n(scores_, rows_ * kKeys, 0.0f);
    add_rows(scores_, kKeys, queries_, p_.width, rows_, panel_, kPanelStep, count, p_.width);
  }

  void mask(long row, long key, long count) {
    float* scores = scores_ + row * kKeys;
    const long step = p_.mask[3];
    if (p_.masking == 1) {
      const uchar* keep = part<uchar>(3, p_.mask, head(row), query(row)) + key * step;
      for (long j = 0; j < count; j++) scores[j] = keep[j * step] ? scores[j] : kMasked;
    } else if (p_.masking == 2) {
      const T* bias = part(3, p_.mask, head(row), query(row)) + key * step;
      for (long j = 0; j < count; j++)
        scores[j] = larger(scores[j] + widen(bias[j * step]), kMasked);
    }
    if (p_.causal)
      std::fill(scores + std::clamp(visible(row) - key, 0l, count), scores + count, kMasked);
    std::fill(scores + count, scores + divide_up(count, kLanes) * kLanes, -infinity());
  }

  // Turns a row's scores into weights, and rescales what was summed under a smaller maximum.
  void weigh(long row, long count) {
    float* scores = scores_ + row * kKeys;
    Floats most = most_[row], total = 0.0f;
    for (long j = 0; j < count; j += kLanes) most = maximum(load(scores + j), most);
    float largest = max_lanes(most);
    for (long j = 0; j < count; j += kLanes) {
      // Weights too small to count become zero at once: subnormal floats are slow to compute with.
      Floats exponent = load(scores + j) - largest;
      Floats weights = pick(exponent < -80.0f, 0.0f, precise::exp(maximum(-80.0f, exponent)));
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

  const Command* command_;
  const AttentionParams& p_;
  const long batch_, key_head_, first_, rows_;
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
