// The gradient of attention. Buffers: queries, keys, values, mask, sinks, the cotangent, the
// result, the statistics, the gradients by queries, keys, values and each query's sink, and the
// parts' sums.
//
// Keys, values and their sums lie in transposed panels, so that all five matmuls run along rows.
#include "attention.h"

namespace nuvec::attention_kernels {
namespace {

// The floats of one key head's panels of keys and values.
long panel_floats(const AttentionParams& p) {
  return divide_up(p.keys, kKeys) * (p.width + p.value_width) * kPanelStep;
}

// Stores one panel of sums as rows of the gradients by the keys and the values.
template <typename T>
void store_panel(const Command* command, long batch, long key_head, long key, const float* panel,
                 float* rows) {
  const auto& p = command->as<AttentionParams>();
  const long count = std::min(kKeys, p.keys - key), both = p.width + p.value_width;
  transpose(rows, both, reinterpret_cast<const char*>(panel), 4 * kPanelStep, count, both);
  for (long j = 0; j < count; j++, rows += both) {
    const long place = (batch * p.keys + key + j) * (p.heads / p.group) + key_head;
    convert_floats(command->buffer<T>(9) + place * p.width, rows, p.width);
    convert_floats(command->buffer<T>(10) + place * p.value_width, rows + p.width, p.value_width);
  }
}

// Every `parts`-th block of the queries of one key head.
template <typename T>
class Part : Queries<T> {
  NUVEC_USING_QUERIES(T);

 public:
  // Without memory for its `sums` it is the only part, and stores them itself.
  Part(const Command* command, long batch, long key_head, float* sums)
      : Base(command, batch, key_head), both_(p_.width + p_.value_width), alone_(!sums) {
    const long panels = panel_floats(p_);
    panels_ = work_space<float>((1 + alone_) * panels + 2 * kRows * kKeys +
                                both_ * (kPanelStep + kKeys + kRows) + kRows * p_.width);
    sums_ = alone_ ? panels_ + panels : sums;
    weights_ = panels_ + (1 + alone_) * panels;
    slopes_ = weights_ + kRows * kKeys;
    columns_ = slopes_ + kRows * kKeys;
    spare_ = columns_ + both_ * kPanelStep;
    given_ = spare_ + both_ * kKeys;
    by_queries_ = given_ + both_ * kRows;
  }

  void run(long number, long parts) {
    std::fill_n(sums_, panel_floats(p_), 0.0f);
    by_panels(p_.keys, [&](long key, long count, long at) {
      to_panel(panels_ + at, part(1, p_.k, key_head_, key), p_.k[2], count, p_.width, spare_);
      to_panel(panels_ + at + p_.width * kPanelStep, part(2, p_.v, key_head_, key), p_.v[2], count,
               p_.value_width, spare_);
    });
    for (first_ = number * kRows; first_ < p_.queries * p_.group; first_ += parts * kRows) {
      rows_ = std::min(kRows, p_.queries * p_.group - first_);
      start();
      // A row that sees no key averages them all.
      const bool skips = !std::count(most_, most_ + rows_, kMasked);
      by_panels(end(), [&](long key, long count, long at) {
        if (!(skips && hides(key, count))) weigh(key, count, at), differentiate(key, count, at);
      });
      finish();
    }
    by_panels(alone_ ? p_.keys : 0, [&](long key, long, long at) {
      store_panel<T>(command_, batch_, key_head_, key, sums_ + at, spare_);
    });
  }

 private:
  template <typename Visit>
  void by_panels(long keys, Visit visit) const {
    for (long key = 0; key < keys; key += kKeys)
      visit(key, std::min(kKeys, keys - key), key / kKeys * both_ * kPanelStep);
  }

  // A row of `given_` is a scaled query, and then the cotangent of its result.
  void start() {
    const auto& params = command_->template as<GradientParams>();
    for (long row = 0; row < rows_; row++) {
      float *q = given_ + row * both_, *g = q + p_.width;
      convert_floats(q, part(0, p_.q, head(row), query(row)), p_.width);
      convert_floats(g, part(5, params.g, head(row), query(row)), p_.value_width);
      scale(q, p_.width, p_.scale.value);
      const T* result = part(6, p_.out, head(row), query(row));
      Floats mean = 0.0f;
      for (long d = 0, n = p_.value_width; d < n; d += kLanes)
        mean = multiply_add(load(g + d, n - d), load(result + d, n - d), mean);
      const float* statistics = command_->template buffer<float>(7) + place(row);
      mean_[row] = sum_lanes(mean), most_[row] = statistics[0], inverse_[row] = 1 / statistics[1];
    }
    to_panel(columns_, given_, both_, rows_, both_, nullptr);
    std::fill_n(by_queries_, rows_ * p_.width, 0.0f);
  }

  void weigh(long key, long count, long at) {
    std::fill_n(weights_, rows_ * kKeys, 0.0f);
    add_rows(weights_, kKeys, given_, both_, rows_, panels_ + at, kPanelStep, count, p_.width);
    for (long row = 0; row < rows_; row++) {
      float* scores = weights_ + row * kKeys;
      mask(scores, row, key, count);
      // The forward pass may have rounded a large score another way.
      const Floats most = most_[row], inverse = inverse_[row];
      for (long j = 0; j < count; j += kLanes)
        store(scores + j, weights_of(minimum(0.0f, load(scores + j) - most)) * inverse);
    }
  }

  void differentiate(long key, long count, long at) {
    const long values = p_.width * kPanelStep;  // where they start in a panel
    for (long row = 0; row < rows_; row++) std::fill_n(slopes_ + row * kKeys, kKeys, -mean_[row]);
    add_rows(slopes_, kKeys, given_ + p_.width, both_, rows_, panels_ + at + values, kPanelStep,
             count, p_.value_width);
    for (long row = 0; row < rows_; row++) {
      float *slopes = slopes_ + row * kKeys, *weights = weights_ + row * kKeys;
      // The weights of a row without any key are constants.
      const float moves = most_[row] != kMasked;
      for (long j = 0; j < count; j += kLanes)
        store(slopes + j, load(slopes + j) * load(weights + j) * moves);
    }
    add_rows(sums_ + at, kPanelStep, columns_, kPanelStep, p_.width, slopes_, kKeys, count, rows_);
    add_rows(sums_ + at + values, kPanelStep, columns_ + values, kPanelStep, p_.value_width,
             weights_, kKeys, count, rows_);
    // The keys themselves may lie so far apart that they share cache sets.
    for (long j = 0; j < count; j++)
      convert_floats(spare_ + j * p_.width, part(1, p_.k, key_head_, key + j), p_.width);
    add_rows(by_queries_, p_.width, slopes_, kKeys, rows_, spare_, p_.width, p_.width, count);
  }

  void finish() {
    scale(by_queries_, rows_ * p_.width, p_.scale.value);
    for (long row = 0; row < rows_; row++) {
      const long position = (batch_ * p_.queries + query(row)) * p_.heads + head(row);
      convert_floats(command_->template buffer<T>(8) + position * p_.width,
                     by_queries_ + row * p_.width, p_.width);
      if (p_.has_sinks) {
        command_->template buffer<float>(11)[position] =
            -mean_[row] * precise::exp(sink(row) - most_[row]) * inverse_[row];
      }
    }
  }

  const long both_;
  const bool alone_;
  float *panels_, *sums_, *weights_, *slopes_, *columns_, *spare_, *given_, *by_queries_;
  float most_[kRows], inverse_[kRows], mean_[kRows];
};

// The number of parts follows the parameters.
template <typename T>
const char* attention_gradient(const Command* command) {
  const auto& params = command->as<GradientParams>();
  const AttentionParams& p = params.attention;
  const long parts = *reinterpret_cast<const long*>(&params + 1), key_heads = p.heads / p.group;
  const long size = panel_floats(p), panels = divide_up(p.keys, kKeys), each = size / panels;
  float* const sums = command->buffer<float>(12);
  const long grain = 16384 / (p.queries * p.group * p.keys * p.width);
  parallel_for(p.batch * key_heads * parts, grain, [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const long head = task / parts;
      Part<T>(command, head / key_heads, head % key_heads, parts > 1 ? sums + task * size : nullptr)
          .run(task % parts, parts);
    }
  });
  parallel_for(parts > 1 ? p.batch * key_heads * panels : 0, 1, [&](long first, long last) {
    for (long task = first; task < last; task++) {
      const long head = task / panels;
      float* panel = sums + head * parts * size + task % panels * each;
      for (long other = size; other < parts * size; other += size) {
        for (long i = 0; i < each; i += kLanes)
          store(panel + i, load(panel + i) + load(panel + other + i));
      }
      store_panel<T>(command, head / key_heads, head % key_heads, task % panels * kKeys, panel,
                     work_space<float>(each));
    }
  });
  return nullptr;
}

}  // namespace

namespace gradient {
NUVEC_ON_LOAD() {
  for_floats([](auto type, const char* name) {
    publish({"attention_gradient.", name}, attention_gradient<typename decltype(type)::type>);
  });
}
}  // namespace gradient

}  // namespace nuvec::attention_kernels
