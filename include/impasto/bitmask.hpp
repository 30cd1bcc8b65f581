#pragma once

#include <cstdint>
#include <vector>

#include "impasto/constraint.hpp"

// The token bitmask of outlines-core: int32 [batch, ceil(vocabulary / 32)], in which token t is allowed when bit
// t % 32 of word t / 32 is set.

namespace impasto {

enum class ElementType : uint8_t { int32, float32, float16, bfloat16, other };

/// Someone else's array, as NumPy or DLPack describes one.
struct ArrayView {
  void* data = nullptr;
  ElementType type = ElementType::other;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< In elements. Empty for a dense array.
  bool is_on_gpu = false;
};

struct TokenBitmask {
  int64_t rows = 0;
  std::vector<int32_t> words;

  ArrayView view();
  ArrayView row(int64_t index);
};

/// A mask that allows every token.
TokenBitmask allocate_token_bitmask(int vocabulary_size, int rows = 1);

/// Writes the tokens that may come next into a mask of one row in host memory. The guide does not advance.
void fill_next_token_bitmask(const Guide& guide, const ArrayView& mask);

/// Sets the logits of forbidden tokens to -infinity, in place. Tokens past the end of the mask are forbidden.
/// An array of one dimension counts as one row. Both arrays must be on the host or both on the current GPU; there the
/// work is queued on `cuda_stream`, a cudaStream_t, and with none it is done on return.
void apply_token_bitmask(const ArrayView& logits, const ArrayView& mask, void* cuda_stream = nullptr);

}  // namespace impasto
