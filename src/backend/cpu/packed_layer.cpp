#include "backend/cpu/packed_layer.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/kv_affine.hpp"

namespace impasto::cpu {
namespace {

constexpr int kWordBits = 32;

PackedSide side_of(KvSide side, const KvFormat& format, int head_size, DType cache_dtype) {
  const int bits = side == KvSide::keys ? format.key_bits : format.value_bits;
  const DType dtype = format.factor_dtype(cache_dtype);
  if (format.scheme == KvScheme::uniform) return {bits, format.group, nullptr, dtype};
  return {bits, head_size, &TurboQuant::of(side, head_size, bits), dtype};
}

void encode_group(std::span<const float> elements, const PackedSide& side, uint8_t* codes, std::byte* factors) {
  float least = elements.front();
  float greatest = least;
  for (const float element : elements) {
    least = std::min(least, element);
    greatest = std::max(greatest, element);
  }
  const AffineFit fit = AffineFit::of(least, greatest, side.bits);
  std::ranges::transform(elements, codes, [&](float element) { return static_cast<uint8_t>(fit.code_of(element)); });
  write_floats(std::array{fit.scale, fit.bias}, side.factor_dtype, factors);
}

/// Fills one stream, whose words are kPageSlots apart.
void write_stream(std::span<const uint8_t> codes, int bits, uint32_t* words) {
  uint64_t pending = 0;
  int held = 0;
  for (const uint8_t code : codes) {
    pending |= uint64_t{code} << held;
    held += bits;
    if (held < kWordBits) continue;
    *words = static_cast<uint32_t>(pending);
    words += kPageSlots;
    pending >>= kWordBits;
    held -= kWordBits;
  }
  if (held > 0) *words = static_cast<uint32_t>(pending);
}

/// Sets code `index` of as many neighbouring streams as there are codes.
void write_across_streams(std::span<const uint8_t> codes, int bits, int index, uint32_t* words) {
  const int shift = index * bits % kWordBits;
  const uint32_t mask = (1U << bits) - 1;
  words += index * bits / kWordBits * codes.size();
  for (size_t i = 0; i < codes.size(); ++i) words[i] = (words[i] & ~(mask << shift)) | uint32_t{codes[i]} << shift;
  const int written = kWordBits - shift;
  if (written >= bits) return;
  words += codes.size();
  for (size_t i = 0; i < codes.size(); ++i) words[i] = (words[i] & ~(mask >> written)) | codes[i] >> written;
}

}  // namespace

PackedLayer::PackedLayer(const AttentionOp& op, const KvPacking& packing, DType cache_dtype)
    : head_size_(op.head_size),
      factors_(packing.format.factors(head_size_)),
      first_{side_of(KvSide::values, packing.format, head_size_, cache_dtype),
             side_of(KvSide::keys, packing.format, head_size_, cache_dtype),
             kPageSlots * packing.format.head_bytes(head_size_, cache_dtype)} {
  const auto code_bytes = [&](int bits) {
    return sizeof(uint32_t) * kPageSlots * KvFormat::code_words(head_size_, bits);
  };
  first_.values.codes = packed_page_bytes(packing, op.layer, op.kv_heads, head_size_, cache_dtype);
  first_.keys.codes = first_.values.codes + code_bytes(first_.values.bits);
  first_.keys.factors = first_.keys.codes + code_bytes(first_.keys.bits);
  first_.values.factors = first_.keys.factors + size_of(first_.keys.factor_dtype) * kPageSlots * factors_;
}

PackedHead PackedLayer::head(int kv_head) const {
  PackedHead head = first_;
  for (PackedSide* side : {&head.keys, &head.values}) {
    side->codes += kv_head * head.bytes;
    side->factors += kv_head * head.bytes;
  }
  return head;
}

void PackedLayer::encode(KvSide side, float* elements, std::byte* encoded) const {
  const PackedSide& packed = side == KvSide::keys ? first_.keys : first_.values;
  auto* codes = reinterpret_cast<uint8_t*>(encoded);
  std::byte* factors = encoded + head_size_;
  for (float& element : std::span(elements, head_size_)) {
    element = std::clamp(element, -kLargestPackedElement, kLargestPackedElement);
  }
  if (packed.turboquant != nullptr) {
    const uint16_t length = packed.turboquant->encode(elements, codes);
    std::memcpy(factors, &length, sizeof length);
    return;
  }
  for (int first = 0; first < head_size_; first += packed.group, factors += 2 * size_of(packed.factor_dtype)) {
    encode_group({elements + first, static_cast<size_t>(packed.group)}, packed, codes + first, factors);
  }
}

void PackedLayer::store(KvSide side, const std::byte* encoded, int kv_head, std::byte* page, int slot) const {
  const PackedSide& packed = side == KvSide::keys ? first_.keys : first_.values;
  page += kv_head * first_.bytes;
  const std::span codes(reinterpret_cast<const uint8_t*>(encoded), head_size_);
  auto* words = reinterpret_cast<uint32_t*>(page + packed.codes);
  if (side == KvSide::keys) {
    write_stream(codes, packed.bits, words + slot);
  } else {
    write_across_streams(codes, packed.bits, slot, words);
  }
  const size_t bytes = size_of(packed.factor_dtype);
  for (ptrdiff_t i = 0; i < factors_; ++i) {
    std::memcpy(page + packed.factors + (i * kPageSlots + slot) * bytes, encoded + head_size_ + i * bytes, bytes);
  }
}

void PackedLayer::rotate_query(float* query) const {
  if (first_.keys.turboquant != nullptr) first_.keys.turboquant->rotate(query);
}

void PackedLayer::rotate_result_back(float* result) const {
  if (first_.values.turboquant != nullptr) first_.values.turboquant->rotate_back(result);
}

}  // namespace impasto::cpu
