// Draws by rejection, over `statistics.metal`. An attempt's random words follow from the key, the
// position and the attempt's number, so a draw depends on no other, and on no number of threads.

struct SamplingParams {
  long cell;         // as in IndexParams
  long keys, count;  // `count` draws for each key
};

// Each is accepted with a probability above 0.6.
enum { kAttempts = 64 };

struct Attempts {
  Words key;
  uint position;

  Words operator()(int attempt) const { return threefry(key, Words{position, uint(attempt)}); }
};

// Between 0 and 1, and neither.
inline float open_unit(uint word) { return (float(word >> 9) + 0.5f) * (1.0f / 8388608); }

// log(1 + w) - w + w^2 / 2 - w^3 / 3, whose terms cancel near 0.
inline float log_beyond_cubic(float w) {
  if (fabs(w) < 0.2f)
    return w * w * w * w *
           statistics::series(w, 1.0f / 9, -0.125f, 1.0f / 7, -1.0f / 6, 0.2f, -0.25f);
  return log_one_plus(w) - w * statistics::series(w, 1.0f / 3, -0.5f, 1.0f);
}

// Marsaglia and Tsang, "A simple method for generating gamma variables", for a shape from 1 on.
struct GammaDraw {
  template <typename F>
  static bool into(device F* out, F shape, Attempts attempts) {
    *out = statistics::not_a_number<F>();
    if (!(shape >= F(1.0f) && shape < F(infinity()))) return true;
    const F d = shape - F(1.0f) / F(3.0f), c = F(1.0f) / (F(3.0f) * precise::sqrt(d));
    for (int attempt = 0; attempt < kAttempts; attempt++) {
      const Words words = attempts(attempt);
      const float normal =
          1.41421356f * inverse_error_function(2.0f * open_unit(words.first) - 1.0f);
      const F w = c * F(normal), root = F(1.0f) + w;
      const float unit = open_unit(words.second), square = normal * normal;
      if (root <= F(0.0f)) continue;
      if (unit >= 1.0f - 0.0331f * square * square &&
          F(precise::log(unit)) >= d * F(3.0f * log_beyond_cubic(float(w))))
        continue;
      *out = w < F(-0.1f) ? d * root * root * root : d + d * (w * (F(3.0f) + w * (F(3.0f) + w)));
      break;
    }
    return true;
  }
};

// The logarithm of the probability of `rate + excess` events, without terms that grow with the
// rate.
inline float log_poisson(float count, float excess, float rate) {
  if (count < 8.0f)
    return count * precise::log(rate) - rate - statistics::log_gamma_of_size(count + 1.0f);
  const float w = excess / rate;
  const float deviance =
      excess * w * statistics::series(w, 1.0f / 3, -1.0f / 6, 0.5f) + count * log_beyond_cubic(w);
  return -deviance - 0.5f * precise::log(6.28318531f * count) - statistics::stirling(1.0f / count);
}

// By inversion below a rate of 10. Beyond, by Hörmann's "The transformed rejection method for
// generating Poisson random variables", around the rate's whole part so that every count can occur.
struct PoissonDraw {
  static bool into(device int* out, float rate, Attempts attempts) {
    *out = 0;
    if (!(rate >= 0.0f && rate <= 2e9f)) return false;
    if (rate < 10.0f) {
      // From 1 on, so that the chance of any event keeps its digits where it is small. An attempt
      // fails only by rounding.
      for (int attempt = 0; attempt < kAttempts && !*out; attempt++) {
        float left = (float(attempts(attempt).first) + 0.5f) * (1.0f / 4294967296.0f);
        if (left > -exp_minus_one(-rate)) break;
        float share = precise::exp(-rate);
        int count = 0;
        while (left > 0.0f && count < 48) left -= share *= rate / float(++count);
        *out = left > 0.0f ? 0 : count;
      }
      return true;
    }
    const float whole = floor(rate), part = rate - whole;
    const float b = 0.931f + 2.53f * precise::sqrt(rate), a = 0.02483f * b - 0.059f;
    for (int attempt = 0; attempt < kAttempts; attempt++) {
      const Words words = attempts(attempt);
      const float u = open_unit(words.first) - 0.5f, v = open_unit(words.second),
                  edge = 0.5f - fabs(u);
      const float offset = floor((2.0f * a / edge + b) * u + part + 0.43f), count = whole + offset;
      if (edge < 0.07f || v > 0.9277f - 3.6224f / (b - 2.0f)) {
        const float height = v * (1.1239f + 1.1328f / (b - 3.4f)) / (a / (edge * edge) + b);
        if (count < 0.0f || !(precise::log(height) <= log_poisson(count, offset - part, rate)))
          continue;
      }
      *out = int(whole) + int(offset);
      break;
    }
    return true;
  }
};

// Returns whether the parameter is valid, or else the result says that it is not.
template <typename Draw, typename F, typename T>
inline bool draw_at(long i, device const uint* keys, device const F* parameters, device T* out,
                    constant SamplingParams& p) {
  const long row = p.keys == 1 ? 0 : i / p.count;
  const Attempts attempts = {Words{keys[2 * row], keys[2 * row + 1]}, uint(i - row * p.count)};
  return Draw::into(out + i, parameters[i], attempts);
}
