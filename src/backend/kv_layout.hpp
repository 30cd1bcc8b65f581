#pragma once

#include <cstddef>
#include <vector>

#include "core/dtype.hpp"

namespace impasto {

inline constexpr int kPageSlots = 64;

/// A page holds the keys and values of kPageSlots tokens for several layers, one layer after another, each of this
/// size. The order inside a layer is the back end's own. Unused slots hold zeros or stale values, never NaNs.
constexpr size_t page_layer_bytes(int kv_heads, int head_size, DType cache_dtype) {
  return size_t{2} * kPageSlots * static_cast<size_t>(kv_heads) * static_cast<size_t>(head_size) * size_of(cache_dtype);
}

/// Slots [first, end), never empty.
struct SlotRange {
  int first = 0;
  int end = 0;

  bool operator==(const SlotRange&) const = default;
};

/// Consecutive query rows of one sequence.
struct Segment {
  int first_row = 0;
  int rows = 0;
};

/// Where one pass stores keys and values, and which of them each query sees.
///
/// Slot s is slot s % kPageSlots of pages[s / kPageSlots]. The pages of a sequence stand together and in order, so
/// every attention pattern (causal, windowed, block-causal, bidirectional) is one range of slots per row.
struct KvLayout {
  std::vector<void*> pages;
  std::vector<int> slots;          ///< Per key row; negative for a row that is not stored.
  std::vector<SlotRange> visible;  ///< Per query row. Within a segment, neither end ever falls.
  std::vector<Segment> segments;   ///< By rising row. A segment may see what another one stores.
};

}  // namespace impasto
