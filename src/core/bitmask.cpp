#include "core/bitmask.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.hpp"

namespace impasto {
namespace {

constexpr int kWordBits = 32;

// A table rather than a shift by the index, which SSE2 and NEON's 16-bit lanes could not vectorize.
constexpr std::array<uint32_t, kWordBits> kBits = [] {
  std::array<uint32_t, kWordBits> bits{};
  for (int i = 0; i < kWordBits; ++i) bits[i] = 1U << i;
  return bits;
}();

template <typename Logit>
void apply(std::span<const uint32_t> words, Logit* logits, int count, Logit forbidden) {
  const auto blend = [forbidden](uint32_t word, Logit* block, int size) {
    for (int i = 0; i < size; ++i) block[i] = (word & kBits[i]) != 0 ? block[i] : forbidden;
  };
  for (int first = 0; first < count; first += kWordBits) {
    const size_t index = first / kWordBits;
    const uint32_t word = index < words.size() ? words[index] : 0;
    if (count - first < kWordBits) {
      blend(word, logits + first, count - first);
    } else if (word == 0) {
      std::fill_n(logits + first, kWordBits, forbidden);
    } else if (~word != 0) {
      blend(word, logits + first, kWordBits);
    }
  }
}

}  // namespace

void apply_bitmask(std::span<const uint32_t> words, void* logits, DType dtype, int count) {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  switch (dtype) {
    case DType::f32: apply(words, static_cast<float*>(logits), count, kForbidden); break;
    case DType::f16: apply(words, static_cast<uint16_t*>(logits), count, float_to_f16(kForbidden)); break;
    case DType::bf16: apply(words, static_cast<uint16_t*>(logits), count, float_to_bf16(kForbidden)); break;
    default: fail(ErrorKind::invalid_argument, "logits must be float32, float16 or bfloat16, not {}", name_of(dtype));
  }
}

}  // namespace impasto
