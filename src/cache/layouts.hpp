#pragma once

#include <vector>

#include "backend/kv_layout.hpp"

// The layouts of a program: one of floats for each cache group, then some for the network's own use, and then those of
// packed pages, each in the chain of its group.

namespace impasto {

inline constexpr int kNetworkLayouts = 3;

/// Empties them all for the next pass, and keeps their memory.
void clear_layouts(std::vector<KvLayout>& layouts);

/// Adds it to the group's chain, if it is not there.
KvLayout& layout_for(std::vector<KvLayout>& layouts, int groups, int group, const KvPacking& packing);

/// Fills a layout up to `rows` with rows that it has nothing to do with.
void pad_layout(KvLayout& layout, int rows);
/// The same for all in the groups' chains.
void pad_layouts(std::vector<KvLayout>& layouts, int groups, int rows);

}  // namespace impasto
