// How stored numbers become vectors of floats. Included once per target.
//
// A format is a policy of two functions: bytes(n), the size of a row's first n elements, and load(row, i), the vector
// at element i of a row of any alignment. Every kernel that reads weights or pages is a template over it.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

constexpr hn::Rebind<uint16_t, Floats> kHalfWords;
constexpr hn::Rebind<hwy::float16_t, Floats> kHalfFloats;

struct Float32 {
  static constexpr ptrdiff_t bytes(ptrdiff_t count) { return count * 4; }
  static HWY_INLINE Vec load(const std::byte* row, ptrdiff_t index) {
    return hn::LoadU(kFloats, reinterpret_cast<const float*>(row + bytes(index)));
  }
};

struct Float16 {
  static constexpr ptrdiff_t bytes(ptrdiff_t count) { return count * 2; }
  static HWY_INLINE Vec load(const std::byte* row, ptrdiff_t index) {
    return hn::PromoteTo(kFloats, hn::LoadU(kHalfFloats, reinterpret_cast<const hwy::float16_t*>(row + bytes(index))));
  }
};

struct BFloat16 {
  static constexpr ptrdiff_t bytes(ptrdiff_t count) { return count * 2; }
  static HWY_INLINE Vec load(const std::byte* row, ptrdiff_t index) {
    const auto bits = hn::LoadU(kHalfWords, reinterpret_cast<const uint16_t*>(row + bytes(index)));
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
  }
};

template <typename Function>
HWY_INLINE void with_format(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::f16: return function(Float16{});
    case DType::bf16: return function(BFloat16{});
    default: return function(Float32{});
  }
}

/// Loads the last `count` elements of a row, fewer than kLanes, and zeros after them.
template <typename Format>
HWY_NOINLINE Vec load_last(const std::byte* row, int index, int count) {
  std::array<std::byte, Format::bytes(kLanes)> copy{};
  std::memcpy(copy.data(), row + Format::bytes(index), Format::bytes(count));
  return Format::load(copy.data(), 0);
}

template <typename Format>
HWY_INLINE void decode_plain(const std::byte* row, int first, int count, float* out) {
  ptrdiff_t i = 0;
  IMPASTO_UNROLL_BY_4
  for (; i + kLanes <= count; i += kLanes) store(Format::load(row, first + i), out + i);
  if (const int rest = count % kLanes; rest != 0) {
    store_first(load_last<Format>(row, first + count - rest, rest), rest, out + i);
  }
}

HWY_INLINE void store_float16(Vec value, std::byte* to) {
  const Vec largest = splat(65504.0F);
  value = hn::IfThenElse(hn::Gt(hn::Abs(value), largest), hn::CopySign(largest, value), value);
  if constexpr (kPortable) {  // Highway's portable conversion truncates.
    std::array<float, kLanes> lanes;
    store(value, lanes.data());
    write_floats(lanes, DType::f16, to);
  } else {
    hn::StoreU(hn::DemoteTo(kHalfFloats, value), kHalfFloats, reinterpret_cast<hwy::float16_t*>(to));
  }
}

HWY_INLINE void store_bfloat16(Vec value, std::byte* to) {
  // A NaN is replaced by one whose low bits cannot carry into its sign.
  const Vec quiet = splat(std::numeric_limits<float>::quiet_NaN());
  const auto bits = hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(value), quiet, value));
  const auto nudge = hn::Add(hn::Set(kWords, 0x7FFF), hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1)));
  const auto rounded = hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(hn::Add(bits, nudge)));
  hn::StoreU(hn::DemoteTo(kHalfWords, rounded), kHalfWords, reinterpret_cast<uint16_t*>(to));
}

inline void encode(const float* in, int count, DType dtype, std::byte* out) {
  for (int i = 0; i < count; i += kLanes) {
    std::byte* to = out + i * size_of(dtype);
    switch (dtype) {
      case DType::f16: store_float16(load(in + i), to); break;
      case DType::bf16: store_bfloat16(load(in + i), to); break;
      default: store(load(in + i), reinterpret_cast<float*>(to));
    }
  }
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
