// Kernels over single rows, and transposition. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

inline void scale(const float* in, float factor, int count, float* out) {
  map(count, out, [factor](Vec x) HWY_ATTR { return hn::Mul(x, splat(factor)); }, in);
}

inline void add_scaled(const float* a, const float* b, float factor, int count, float* out) {
  map(count, out, [factor](Vec x, Vec y) HWY_ATTR { return hn::MulAdd(y, splat(factor), x); }, a, b);
}

HWY_INLINE float sum_of_squares_about(const float* in, int count, float centre) {
  return sum_over(in, count, centre, [centre](Vec x) HWY_ATTR {
    const Vec distance = hn::Sub(x, splat(centre));
    return hn::Mul(distance, distance);
  });
}

inline float sum_of_squares(const float* in, int count) { return sum_of_squares_about(in, count, 0); }

inline void normalize(const float* in, int count, const Norm& norm, float* out) {
  if (!norm.enabled) {
    if (in != out) std::copy_n(in, count, out);
    return;
  }
  const auto size = static_cast<float>(count);
  const float mean = norm.centered ? sum_over(in, count, 0, [](Vec x) HWY_ATTR { return x; }) / size : 0;
  const float factor = 1 / std::sqrt(sum_of_squares_about(in, count, mean) / size + norm.epsilon);
  const auto standard = [=](Vec x) HWY_ATTR { return hn::Mul(hn::Sub(x, splat(mean)), splat(factor)); };
  if (norm.weight) {
    const auto weighted = [=](Vec x, Vec weight) HWY_ATTR { return hn::Mul(standard(x), weight); };
    map(count, out, weighted, in, norm.weight.row<float>(0));
  } else {
    map(count, out, standard, in);
  }
  if (norm.bias) add_scaled(out, norm.bias.row<float>(0), 1, count, out);
}

HWY_INLINE Vec activated(Activation activation, Vec x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::silu) return times_sigmoid(x, x);
  // (1 + tanh(u)) / 2 = sigmoid(2 u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
  constexpr float kSlope = 1.5957691216F;
  return times_sigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kSlope * 0.044715F), splat(kSlope))));
}

inline void activate(Activation activation, const float* in, const float* factors, int count, float* out) {
  if (factors == nullptr) {
    map(count, out, [=](Vec x) HWY_ATTR { return activated(activation, x); }, in);
  } else {
    map(count, out, [=](Vec x, Vec factor) HWY_ATTR { return hn::Mul(activated(activation, x), factor); }, in, factors);
  }
}

inline void gated_update(const float* old, const float* gates, const float* candidates, int count, float* out) {
  const auto update = [](Vec kept, Vec gate, Vec candidate) HWY_ATTR {
    return hn::Add(times_sigmoid(kept, gate), times_sigmoid(times_sigmoid(candidate, candidate), hn::Neg(gate)));
  };
  map(count, out, update, old, gates, candidates);
}

inline void rotate(float* first, float* second, const float* cosines, const float* sines, int count) {
  std::array<float, kMostHeadSize / 2> turned;
  const auto minus = [](Vec x, Vec y, Vec c, Vec s) HWY_ATTR { return hn::NegMulAdd(y, s, hn::Mul(x, c)); };
  const auto plus = [](Vec x, Vec y, Vec c, Vec s) HWY_ATTR { return hn::MulAdd(x, s, hn::Mul(y, c)); };
  map(count, turned.data(), minus, first, second, cosines, sines);
  map(count, second, plus, first, second, cosines, sines);
  std::copy_n(turned.begin(), count, first);
}

HWY_INLINE void transpose_plainly(ConstRows in, int rows, int cols, Rows out) {
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < cols; ++col) out[col][row] = in[row][col];
  }
}

HWY_INLINE void transpose_4x4(ConstRows in, Rows out) {
#if HWY_TARGET == HWY_SCALAR
  transpose_plainly(in, 4, 4, out);
#else
  const hn::FixedTag<float, 4> four;
  const auto a = hn::LoadU(four, in[0]);
  const auto b = hn::LoadU(four, in[1]);
  const auto c = hn::LoadU(four, in[2]);
  const auto d = hn::LoadU(four, in[3]);
  const auto ac_low = hn::InterleaveLower(four, a, c);
  const auto bd_low = hn::InterleaveLower(four, b, d);
  const auto ac_high = hn::InterleaveUpper(four, a, c);
  const auto bd_high = hn::InterleaveUpper(four, b, d);
  hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out[0]);
  hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, out[1]);
  hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, out[2]);
  hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, out[3]);
#endif
}

inline void transpose(ConstRows in, int rows, int cols, Rows out) {
  const int whole_rows = rows / 4 * 4;
  const int whole_cols = cols / 4 * 4;
  for (int j = 0; j < whole_cols; j += 4) {
    for (int i = 0; i < whole_rows; i += 4) transpose_4x4(in.from(i, j), out.from(j, i));
  }
  transpose_plainly(in.from(whole_rows, 0), rows - whole_rows, whole_cols, out.from(0, whole_rows));
  transpose_plainly(in.from(0, whole_cols), rows, cols - whole_cols, out.from(whole_cols, 0));
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
