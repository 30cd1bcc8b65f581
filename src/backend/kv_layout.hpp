#pragma once

#include <cstddef>
#include <vector>

#include "backend/kv_format.hpp"
#include "core/dtype.hpp"

namespace impasto {

inline constexpr int kPageSlots = 64;

/// A page holds the keys and values of kPageSlots tokens for several layers, one layer after another, each of this
/// size. The order inside a layer is the back end's own. Unused slots hold zeros or stale values, never NaNs.
constexpr size_t page_layer_bytes(int kv_heads, int head_size, DType cache_dtype) {
  return size_t{2} * kPageSlots * static_cast<size_t>(kv_heads) * static_cast<size_t>(head_size) * size_of(cache_dtype);
}

/// The size of a page of this many layers, and so also where the layer of that index starts in a page with more.
/// A page must be all zeros before it holds another packing.
constexpr size_t packed_page_bytes(const KvPacking& packing, int layers, int kv_heads, int head_size,
                                   DType cache_dtype) {
  const int packed = layers < packing.packed_layers ? layers : packing.packed_layers;
  return packing.format.head_bytes(head_size, cache_dtype) * kPageSlots * kv_heads * packed +
         page_layer_bytes(kv_heads, head_size, cache_dtype) * (layers - packed);
}

/// Slots [first, end).
struct SlotRange {
  int first = 0;
  int end = 0;

  bool operator==(const SlotRange&) const = default;
};

/// Consecutive query rows of one sequence.
struct Segment {
  int first_row = 0;
  int rows = 0;
  /// Slots of one page, or none. Each row also sees those of them that come before its own range.
  SlotRange sinks;

  /// The sinks that a row with this range sees besides it. There may be none.
  constexpr SlotRange sinks_before(SlotRange range) const {
    if (range.first <= sinks.first) return {sinks.first, sinks.first};
    return {sinks.first, range.first < sinks.end ? range.first : sinks.end};
  }
};

/// Where one pass stores keys and values, and which of them each query sees.
///
/// Slot s is slot s % kPageSlots of pages[s / kPageSlots]. The pages of a sequence stand together and in order, so
/// every attention pattern (causal, windowed, block-causal, bidirectional) is one range of slots per row.
///
/// The pages of a layout are packed alike. Sequences with another packing are in a further layout, and an operation
/// serves the whole chain. A key row may have a slot in several of them, but a query row is in the segments of one at
/// most, and only the rows that are in none become zeros. A layout may have no segments, or no pages either.
struct KvLayout {
  std::vector<void*> pages;
  std::vector<int> slots;          ///< Per key row; negative for a row that is not stored.
  std::vector<SlotRange> visible;  ///< Per query row, never empty. Within a segment, neither end ever falls.
  std::vector<Segment> segments;   ///< By rising row. A segment may see what another one stores.
  KvPacking packing;
  int next = -1;  ///< The next of the chain, as an index into Program::layouts.
  /// Allows a back end to leave the pages alone. No later operation reads what one stores; key row r has slot r; every
  /// query row is in a segment, whose rows all see the same; and the operations have a positive scale and nothing else.
  bool is_plain_groups = false;
};

}  // namespace impasto
