// The passes over a whole row of logits. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

inline void soft_cap(float* logits, int count, float cap) {
  const auto capped = [cap](Vec x) HWY_ATTR {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Mul(splat(cap), hn::Tanh(kFloats, hn::Div(x, splat(cap)))));
  };
  map(count, logits, capped, logits);
}

inline void temper(const float* logits, int count, float temperature, float* z, float* run_peaks) {
  for (int first = 0; first < count; first += kRunTokens) {
    const float* run = logits + first;
    if (count - first < kRunTokens) {
      std::fill(std::copy(run, logits + count, z + first), z + first + kRunTokens, -kInfinity);
      run = z + first;
    }
    Vec peaks = splat(-kInfinity);
    for (int i = 0; i < kRunTokens; i += kLanes) {
      const Vec tempered = hn::Div(load(run + i), splat(temperature));
      store(tempered, z + first + i);
      peaks = hn::Max(peaks, tempered);
    }
    run_peaks[first / kRunTokens] = max_of_lanes(peaks);
  }
}

inline ExponentialSums exponentiate(const float* z, int runs, float peak, float* out) {
  // Runs are added in double precision: a float sum that holds the peak would lose the long tail of small terms.
  ExponentialSums sums;
  for (int run = 0; run < runs; ++run, z += kRunTokens, out += kRunTokens) {
    Vec total = zeros();
    Vec weighted = zeros();
    for (int i = 0; i < kRunTokens; i += kLanes) {
      const Vec distance = hn::Sub(load(z + i), splat(peak));
      const Vec weight = exponential(distance);
      store(weight, out + i);
      total = hn::Add(total, weight);
      weighted = hn::MulAdd(weight, hn::Max(distance, splat(std::numeric_limits<float>::lowest())), weighted);
    }
    sums.total += sum_of_lanes(total);
    sums.weighted += sum_of_lanes(weighted);
  }
  return sums;
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
