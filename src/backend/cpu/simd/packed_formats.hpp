// How rows of packed weights become floats, exactly as decode_row defines them. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

/// No vector of codes takes more bytes than this.
constexpr int kCodeBytes = 16;

/// Spreads a stream of codes of any width over the lanes.
class CodeSpreader {
 public:
  using Words = hn::Vec<decltype(kWords)>;

  HWY_INLINE explicit CodeSpreader(int bits) : mask_(hn::Set(kWords, (1U << bits) - 1)) {
    const Words starts = hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, bits));
    const Words four_bytes = hn::Mul(hn::ShiftRight<3>(starts), hn::Set(kWords, 0x01010101));
    sources_ = hn::And(hn::Add(four_bytes, hn::Set(kWords, 0x03020100)), hn::Set(kWords, 0x0F0F0F0F));
    shifts_ = hn::And(starts, hn::Set(kWords, 7));
  }

  HWY_INLINE Words operator()(const std::byte* from, int first_bit) const {
#if HWY_TARGET == HWY_SCALAR
    Words words = hn::Set(kWords, static_cast<uint32_t>(from[0]) | static_cast<uint32_t>(from[1]) << 8);
#else
    const hn::Repartition<uint8_t, Floats> bytes;
    const auto stream = hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(from));
    Words words = hn::BitCast(kWords, hn::TableLookupBytes(stream, hn::BitCast(bytes, sources_)));
#endif
    if constexpr (kLanes < 8) words = hn::ShiftRightSame(words, first_bit);
    return hn::And(hn::Shr(words, shifts_), mask_);
  }

 private:
  Words mask_;
  Words sources_;
  Words shifts_;
};

// Each kind of code has a function from a place in the stream, and its group's scale and bias, to a vector of weights.

struct AffineCodes {
  CodeSpreader spread;

  HWY_INLINE Vec operator()(const std::byte* from, int first_bit, Vec scale, Vec bias) const {
    const auto codes = hn::BitCast(hn::RebindToSigned<Floats>(), spread(from, first_bit));
    return hn::Add(hn::Mul(hn::ConvertTo(kFloats, codes), scale), bias);
  }
};

struct E2m1Codes {
  CodeSpreader spread;

  HWY_INLINE Vec operator()(const std::byte* from, int first_bit, Vec scale, Vec /*bias*/) const {
    const auto codes = spread(from, first_bit);
    const auto fields = hn::ShiftLeft<22>(hn::And(codes, hn::Set(kWords, 7)));
    const Vec as_normal = hn::BitCast(kFloats, hn::Add(fields, hn::BitCast(kWords, splat(0.5F))));
    // The two subnormal codes came out as 0.5 and 0.75.
    const Vec magnitude = hn::Min(as_normal, hn::MulAdd(as_normal, splat(2), splat(-1)));
    return hn::Mul(hn::CopySignToAbs(magnitude, hn::BitCast(kFloats, hn::ShiftLeft<28>(codes))), scale);
  }
};

/// A format, as in formats.hpp. It reads an E4M3 code as the float16 with the same fields, which is smaller.
struct Float8 {
  static constexpr float kShrinkage = 256;

  static constexpr ptrdiff_t bytes(ptrdiff_t count) { return count; }
  static HWY_INLINE Vec load(const std::byte* row, ptrdiff_t index) {
    if constexpr (kPortable) {  // Highway's portable conversion knows no NaN.
      std::array<float, kLanes> lanes;
      for (int i = 0; i < kLanes; ++i) lanes[i] = e4m3_values()[static_cast<uint8_t>(row[index + i])] / kShrinkage;
      return hn::LoadU(kFloats, lanes.data());
    } else {
      const hn::Rebind<int16_t, Floats> shorts;
      const auto codes = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(row + index));
      const auto fields = hn::ShiftLeft<7>(hn::PromoteTo(shorts, codes));
      // The exponent's top bit holds a copy of the sign. This clears it, but sets it for a NaN, whose ones carry.
      const auto half = hn::Xor(fields, hn::And(hn::Add(fields, hn::Set(shorts, 0x80)), hn::Set(shorts, 0x4000)));
      return hn::PromoteTo(kFloats, hn::BitCast(kHalfFloats, half));
    }
  }
};

struct E4m3Codes {
  HWY_INLINE Vec operator()(const std::byte* from, int /*first_bit*/, Vec scale, Vec /*bias*/) const {
    return hn::Mul(Float8::load(from, 0), hn::Mul(scale, splat(Float8::kShrinkage)));
  }
};

template <typename Codes>
HWY_INLINE void decode_groups(const Codes& codes, const WeightRows& weights, int row, int first, int count,
                              float* out) {
  const WeightFormat format = weights.format;
  const int size = format.group_size(weights.cols);
  const ptrdiff_t bits = format.bits;
  const std::byte* stream = codes_of(weights, row);
  const ptrdiff_t bytes_left = codes_of(weights, weights.rows) - stream;
  const ptrdiff_t last_loadable = (bytes_left - kCodeBytes) * 8 / bits;
  const size_t first_group = static_cast<size_t>(row) * (weights.cols / size);
  const ptrdiff_t end = first + count;
  for (ptrdiff_t i = first, group = first / size; i < end; ++group) {
    const Vec scale = splat(scale_at(format, weights.scales, first_group + group) * weights.factor);
    const Vec bias = splat(format.scheme == Scheme::affine ? scale_at(format, weights.biases, first_group + group) : 0);
    const ptrdiff_t group_end = std::min(end, (group + 1) * size);
    for (const ptrdiff_t last = std::min(group_end - kLanes, last_loadable); i <= last; i += kLanes) {
      store(codes(stream + (i * bits >> 3), i * bits & 7, scale, bias), out + (i - first));
    }
    while (i < group_end) {
      const auto lanes = static_cast<int>(std::min<ptrdiff_t>(kLanes, group_end - i));
      alignas(kCodeBytes) std::array<std::byte, kCodeBytes> copy{};
      std::memcpy(copy.data(), stream + i * bits / 8, std::min<ptrdiff_t>(kCodeBytes, bytes_left - i * bits / 8));
      store_first(codes(copy.data(), i * bits & 7, scale, bias), lanes, out + (i - first));
      i += lanes;
    }
  }
}

HWY_NOINLINE inline void decode(const WeightRows& weights, int row, int first, int count, float* out) {
  const WeightFormat& format = weights.format;
  if (!format.is_packed()) {
    with_format(format.dtype,
                [&](auto plain) HWY_ATTR { decode_plain<decltype(plain)>(codes_of(weights, row), first, count, out); });
  } else if (format.scheme == Scheme::affine) {
    decode_groups(AffineCodes{CodeSpreader(format.bits)}, weights, row, first, count, out);
  } else if (format.bits == 4) {
    decode_groups(E2m1Codes{CodeSpreader(4)}, weights, row, first, count, out);
  } else {
    decode_groups(E4m3Codes{}, weights, row, first, count, out);
  }
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
