// What attention and its gradient share: blocks of queries, and their masks.
// The buffers start with queries, keys, values, mask and sinks.
#pragma once
#include "few_rows.h"
#include "transpose.h"

namespace nuvec::attention_kernels {

// The queries of one block. The heads that share a key head count as rows too.
constexpr long kRows = 96;
constexpr long kKeys = 128, kPanelStep = kKeys + 16;
// A masked score. It is finite, so that a row without any key averages all and gives no NaN.
constexpr float kMasked = -3.0e38f;

inline void scale(float* x, long n, float factor) {
#pragma omp simd
  for (long i = 0; i < n; i++) x[i] *= factor;
}

// Weights too small to count become zero at once: subnormal floats are slow to compute with.
inline Floats weights_of(Floats exponent) {
  return pick(exponent < -80.0f, 0.0f, precise::exp(maximum(-80.0f, exponent)));
}

// Writes `count` rows as the columns of a panel. Those in 16 bits pass through `widened`.
template <typename T>
void to_panel(float* panel, const T* rows, long step, long count, long width, float* widened) {
  if constexpr (std::is_same_v<T, float>) {
    transpose(panel, kPanelStep, reinterpret_cast<const char*>(rows), 4 * step, width, count);
  } else {
    for (long j = 0; j < count; j++) convert_floats(widened + j * width, rows + j * step, width);
    to_panel(panel, widened, width, count, width, nullptr);
  }
}

template <typename T>
class Queries {
 protected:
  Queries(const Command* command, long batch, long key_head, long first = 0, long rows = 0)
      : command_(command),
        p_(command->as<AttentionParams>()),
        batch_(batch),
        key_head_(key_head),
        first_(first),
        rows_(rows) {}

  long head(long row) const { return key_head_ * p_.group + (first_ + row) % p_.group; }
  long query(long row) const { return (first_ + row) / p_.group; }
  // How many keys a causal query sees: the last query sees all.
  long visible(long row) const { return query(row) + p_.keys - p_.queries + 1; }
  // No row of the block gives weight to a key from this one on.
  long end() const { return p_.causal && visible(0) > 0 ? visible(rows_ - 1) : p_.keys; }
  float sink(long row) const {
    return p_.has_sinks ? larger(command_->buffer<float>(4)[head(row)], kMasked) : kMasked;
  }

  template <typename E = T>
  const E* part(int binding, const long* strides, long head, long position) const {
    return command_->buffer<E>(binding) + batch_ * strides[0] + head * strides[1] +
           position * strides[2];
  }

  // Whether the mask hides `count` keys from `key` on from a row.
  bool hides(long row, long key, long count) const {
    const long step = p_.mask[3];
    if (p_.masking == 1) {
      const uchar* keep = part<uchar>(3, p_.mask, head(row), query(row)) + key * step;
      for (long j = 0; j < count; j++)
        if (keep[j * step]) return false;
    } else if (p_.masking == 2) {
      const T* bias = part(3, p_.mask, head(row), query(row)) + key * step;
      for (long j = 0; j < count; j++)
        if (!(widen(bias[j * step]) <= kMasked)) return false;
    }
    return p_.masking != 0;
  }

  // Whether it hides them from the whole block.
  bool hides(long key, long count) const {
    for (long row = 0; row < (p_.mask[2] ? rows_ : std::min(rows_, p_.group)); row++)
      if (!hides(row, key, count)) return false;
    return true;
  }

  // Where a row's statistics are.
  long place(long row) const {
    return 2 * ((batch_ * p_.heads + head(row)) * p_.queries + query(row));
  }

  // Masks a row's scores of `count` keys from `key` on, and fills up their last vector.
  void mask(float* scores, long row, long key, long count) const {
    const long step = p_.mask[3];
    if (p_.masking == 1) {
      const uchar* keep = part<uchar>(3, p_.mask, head(row), query(row)) + key * step;
      if (step == 1) {
#pragma omp simd
        for (long j = 0; j < count; j++) scores[j] = keep[j] ? scores[j] : kMasked;
      } else {
        for (long j = 0; j < count; j++) scores[j] = keep[j * step] ? scores[j] : kMasked;
      }
    } else if (p_.masking == 2) {
      const T* bias = part(3, p_.mask, head(row), query(row)) + key * step;
      long j = 0;
      for (; step == 1 && j + kLanes <= count; j += kLanes)
        store(scores + j, maximum(kMasked, load(scores + j) + load(bias + j)));
      for (; j < count; j++) scores[j] = larger(scores[j] + widen(bias[j * step]), kMasked);
    }
    if (p_.causal)
      std::fill(scores + std::clamp(visible(row) - key, 0l, count), scores + count, kMasked);
    std::fill(scores + count, scores + divide_up(count, kLanes) * kLanes, -infinity());
  }

  const Command* command_;
  const AttentionParams& p_;
  const long batch_, key_head_;
  long first_, rows_;
};

// A template's bases are not searched for names.
#define NUVEC_USING_QUERIES(T)                                                               \
  typedef Queries<T> Base;                                                                   \
  using Base::command_, Base::p_, Base::batch_, Base::key_head_, Base::first_, Base::rows_, \
      Base::head, Base::query, Base::end, Base::sink, Base::part, Base::mask, Base::hides, \
      Base::place

}  // namespace nuvec::attention_kernels
