#pragma once

#include <cstddef>

#include "backend/cpu/kernels.hpp"
#include "backend/kv_turboquant.hpp"

namespace impasto::cpu {

/// Where the keys, or the values, of one head lie in each packed page, and what their codes mean.
///
/// Codes form streams of bits, whose words are interleaved so that a vector takes the same word of neighbouring streams
/// and needs no shuffle. The keys have a stream for each slot, and the values one for each element: they decode to the
/// order of a plain page. Factors are [group][scale or bias][slot], or one length for each slot.
struct PackedSide {
  int bits = 0;
  int group = 0;                           ///< For TurboQuant, the whole head.
  const TurboQuant* turboquant = nullptr;  ///< Null in the uniform scheme.
  DType factor_dtype = DType::f16;
  size_t codes = 0;
  size_t factors = 0;
};

struct PackedHead {
  PackedSide values;  ///< Their codes come first, and so their last row can be read in whole vectors.
  PackedSide keys;
  size_t bytes = 0;
};

/// One layer of packed pages.
class PackedLayer {
 public:
  PackedLayer(const AttentionOp& op, const KvPacking& packing, DType cache_dtype);

  PackedHead head(int kv_head) const;

  /// A key or a value between encode() and store() is a byte for each code, and then its factors.
  static constexpr int encoded_bytes(int head_size) { return 2 * padded(head_size); }
  /// Overwrites the elements.
  void encode(KvSide side, float* elements, std::byte* encoded) const;
  /// Neighbouring slots share words, so one thread must store all of a head's values.
  void store(KvSide side, const std::byte* encoded, int kv_head, std::byte* page, int slot) const;

  void rotate_query(float* query) const;
  void rotate_result_back(float* result) const;

 private:
  int head_size_;
  int factors_;
  PackedHead first_;
};

/// Kernels::attend for packed pages, which it decodes tile by tile into the first-level cache. The block's `dtype`,
/// `place` and `next_values` go unused.
void attend_packed(const Kernels& kernels, const QueryBlock& block, const PackedHead& head);

}  // namespace impasto::cpu
