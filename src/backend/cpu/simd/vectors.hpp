// The vector type of the current target, and arithmetic that all kernels share. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
constexpr bool kPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
constexpr int kRegisters = HWY_TARGET == HWY_AVX2 || kPortable ? 16 : 32;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// How many bytes ahead a stream from memory is fetched.
constexpr int kStreamLookahead = 640;
static_assert(kMostLanes % kLanes == 0);

HWY_INLINE Vec zeros() { return hn::Zero(kFloats); }
HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }
HWY_INLINE float max_of_lanes(Vec value) { return hn::GetLane(hn::MaxOfLanes(kFloats, value)); }
HWY_INLINE void prefetch(const std::byte* address) { __builtin_prefetch(address); }

/// Loads fewer than kLanes floats, touching nothing after them.
HWY_INLINE Vec load_first(const float* from, int count, float fill = 0) {
  std::array<float, kLanes> lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from[lane] : fill;
  return load(lanes.data());
}

HWY_INLINE void store_first(Vec value, int count, float* to) {
  std::array<float, kLanes> lanes;
  store(value, lanes.data());
  std::copy_n(lanes.begin(), count, to);
}

/// out[i] = function(in[i]...). The last elements take the same path, so a result does not depend on its place.
template <typename Function, typename... Inputs>
HWY_INLINE void map(int count, float* out, const Function& function, const Inputs*... in) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(function(load(in + i)...), out + i);
  if (i < count) store_first(function(load_first(in + i, count - i)...), count - i, out + i);
}

/// The sum of term(in[i]), where term(neutral) is 0.
template <typename Term>
HWY_INLINE float sum_over(const float* in, int count, float neutral, const Term& term) {
  Vec even = zeros();
  Vec odd = zeros();
  int i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::Add(even, term(load(in + i)));
    odd = hn::Add(odd, term(load(in + i + kLanes)));
  }
  for (; i < count; i += kLanes) even = hn::Add(even, term(load_first(in + i, count - i, neutral)));
  return sum_of_lanes(hn::Add(even, odd));
}

/// e^x for x up to 88. Unlike Highway's it keeps NaNs, and it gives 0 for results near the subnormal numbers, which
/// would slow the products that follow.
HWY_INLINE Vec exponential(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer n and leaves n + 127, the exponent field of 2^n, in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vec n = hn::Sub(shifted, rounder);
  const Vec power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  // ln 2 in two parts, of which the first multiplies exactly.
  constexpr float kCoarse = 355.0F / 512;
  constexpr auto kFine = static_cast<float>(std::numbers::ln2 - kCoarse);
  const Vec rest = hn::NegMulAdd(n, splat(kFine), hn::NegMulAdd(n, splat(kCoarse), x));
  Vec series = splat(1.0F / 5040);
  IMPASTO_UNROLL
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(coefficient));
  }
  return hn::IfThenZeroElse(hn::Lt(x, splat(-86.0F)), hn::Mul(series, power));
}

/// factor * sigmoid(x).
HWY_INLINE Vec times_sigmoid(Vec factor, Vec x) {
  const Vec value = hn::Div(factor, hn::Add(splat(1), exponential(hn::Neg(x))));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80.0F)), value);
}

inline float read_memory(const std::byte* data, size_t bytes, int streams) {
  const size_t length = bytes / streams;
  Vec seen = zeros();
  for (size_t offset = 0; offset < length; offset += kCacheLine) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* line = data + stream * length + offset;
      prefetch(line + kStreamLookahead);
      IMPASTO_UNROLL
      for (int i = 0; i < kMostLanes; i += kLanes) seen = hn::Or(seen, load(reinterpret_cast<const float*>(line) + i));
    }
  }
  return sum_of_lanes(seen);
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
